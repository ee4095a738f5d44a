"""How fast a machine really is, from runs that were far from their estimates.

Each such run is compared with other machines' runs of the same type since the odd runs began. An
older run proves nothing, since the type may have changed meanwhile, as when a cache starts to hit.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core.learning.evidence import (
    CLEARLY_OFF,
    FIRST_PAUSE,
    LIFETIME,
    RUNS_NEEDED,
    contradicts,
    followed,
    is_off,
)

_VERY_SLOW = 5.0  # two runs this many times too long are evidence enough
_ALIKE = 4.0  # a slow machine is about as slow at one task as at another
_TOO_FAST = 8.0  # a run that is so much faster than elsewhere has probably skipped its work
_MOST_DOUBLINGS = 4


class OddRun(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    type: str
    ratio: float  # of its time to its estimate at the declared speed
    usual: float  # the ratio that was expected of its type, on any machine
    started_at: float


class SpeedRecord(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    runs: tuple[OddRun, ...] = ()  # the latest, while all are off in the same direction
    slowness: float = 1.0  # the declared speed over the measured one
    used_at: float = 0.0  # when it last began or finished a task, while it counts as slow
    trials: int = 0

    @property
    def since(self) -> float:
        return self.runs[0].started_at

    @property
    def backoff(self) -> float:
        """How many times longer than at first the machine waits for a trial."""
        return 2.0 ** min(self.trials, _MOST_DOUBLINGS)

    @property
    def trial_at(self) -> float:
        """The earliest time at which a slow machine gets a task again, to test its speed."""
        return self.used_at + FIRST_PAUSE * self.backoff

    def after_assignment(self, now: float) -> "SpeedRecord":
        return replace(self, used_at=now, trials=self.trials + (now >= self.trial_at))

    def after_run(self, run: OddRun, now: float) -> "SpeedRecord":
        own = run.ratio / run.usual  # how many times longer it took than such runs usually do
        if self.slowness == 1:
            if not is_off(own):
                return AS_DECLARED
            earlier = [one for one in self.runs if (one.ratio > one.usual) == (own > 1)]
        elif contradicts(own, self.slowness):
            return AS_DECLARED
        else:
            earlier = list(self.runs)
        recent = [one for one in earlier if run.started_at - one.started_at <= LIFETIME]
        runs = (*recent, run)[-RUNS_NEEDED:]
        if self.slowness == 1:
            return SpeedRecord(runs)
        slowness = followed(self.slowness, [one.ratio / one.usual for one in runs])
        slowness = max(slowness, 1 / _TOO_FAST)
        return SpeedRecord(runs, slowness, now, self.trials) if is_off(slowness) else AS_DECLARED

    @property
    def needs_comparison(self) -> bool:
        """Whether the machine would count as slow, if others ran the same types on time."""
        return self.slowness == 1 and _slowness([r.ratio / r.usual for r in self.runs]) > 1

    def compared(
        self, elsewhere: Callable[[str, float], float | None], now: float
    ) -> "SpeedRecord":
        """Judge the runs. `elsewhere` gives a type's ratio on other machines since a time."""
        if self.slowness != 1 or len(self.runs) < 2:
            return self
        others = [elsewhere(run.type, self.since) for run in self.runs]
        if all(ratio is None for ratio in others):
            return self
        runs = [
            run if other is None or not is_off(other / run.usual) else replace(run, usual=other)
            for run, other in zip(self.runs, others, strict=True)
        ]
        slowness = _slowness([run.ratio / run.usual for run in runs])
        # A comparison may confirm or dismiss a suspicion, but never turn "slow" into "fast".
        if slowness == 1 or (slowness > 1) != (self.runs[0].ratio > self.runs[0].usual):
            return self
        return SpeedRecord(tuple(runs), slowness, now)


AS_DECLARED = SpeedRecord()


def _slowness(ratios: Sequence[float]) -> float:
    """What these runs show of a machine, or 1 if they are too few or disagree."""
    if len(ratios) < 2 or max(ratios) > _ALIKE * min(ratios):
        return 1.0
    is_enough = len(ratios) >= RUNS_NEEDED
    is_slow = min(ratios) > (CLEARLY_OFF if is_enough else _VERY_SLOW)
    is_fast = is_enough and min(ratios) >= 1 / _TOO_FAST and max(ratios) < 1 / CLEARLY_OFF
    return followed(1.0, ratios) if is_slow or is_fast else 1.0
