"""The thresholds that runtimes, speeds and health share."""

from collections.abc import Sequence
from statistics import median

LIFETIME = 86_400.0  # seconds for which an observation of a machine counts
FIRST_PAUSE = 60.0  # before a machine's first trial

CLEARLY_OFF = 2.001  # times the estimate, or as many times less
RUNS_NEEDED = 5  # in a row that are clearly off, to correct a runtime or a speed

_STEADY = 1.1


def is_off(ratio: float) -> bool:
    return not 1 / CLEARLY_OFF <= ratio <= CLEARLY_OFF


def contradicts(ratio: float, correction: float) -> bool:
    """Whether a run fits no correction better than it fits this one."""
    return correction != 1 and (ratio * ratio < correction) == (correction > 1)


def followed(correction: float, ratios: Sequence[float]) -> float:
    """Move a correction to the runs' median. Small moves are skipped, as each costs a new plan."""
    middle = median(ratios)
    return correction if 1 / _STEADY < middle / correction < _STEADY else middle
