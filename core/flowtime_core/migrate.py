"""Converts what earlier releases stored to today's format, once, as it is read.

Each function changes plain decoded MessagePack in place. Records are arrays, so their fields are
named here by position. A record that only gained fields with defaults needs no conversion.
"""

from typing import Any

from flowtime_core.learning.health import ANY, Failure, Health, failing_traits
from flowtime_core.learning.runtimes import NO_TYPE, RUNS_KEPT, TypeRecord
from flowtime_core.learning.speed import OddRun, SpeedRecord

Record = list[Any]

_ASSIGNED = 7  # the event's tag
_SAMPLE = 11  # its field for how the first release's actor drew a machine
_NOW, _MACHINES, _RUNTIMES = 3, 4, 9  # a checkpoint's fields


def events(stored: list[Record]) -> None:
    for event in stored:
        if event[0] == _ASSIGNED:
            del event[_SAMPLE]


def checkpoint(stored: Record) -> None:
    stored[_MACHINES] = [_machine(machine, stored[_NOW]) for machine in stored[_MACHINES]]
    stored[_RUNTIMES] = _runtimes(*stored[_RUNTIMES])


def workflow(stored: Record) -> None:
    """An ended workflow has only gained fields."""


def _machine(stored: Record, now: float) -> Record:
    # Format 1 also kept a forecast, and ended with three of the four sums of usage.
    spec, state, number, last_seen, idle_since, _forecast, usage, *later = stored
    first_assignment, health, speed = later + [0, None, [[], 1.0]][len(later) :]
    return [
        *(spec, state, number, last_seen, idle_since, [*usage, 0.0][:4], first_assignment),
        health and _health(now, *health),
        _speed(now, *speed),
        first_assignment,
    ]


def _health(
    now: float, _since: float, pending: list[str], confirmed: int, pauses: int, trial_at: Any
) -> Health | None:
    """Format 2 kept no traits or times, so its failures concern all tasks and count from now."""
    proven = [Failure("", now, (ANY,), "confirmed")] * min(confirmed, 1000)
    failures = (*proven, *(Failure(task, now, (ANY,)) for task in pending))
    health = Health(failures, failing_traits(failures), trial_at, max(pauses - 1, 0))
    return health if failures else None


def _speed(now: float, runs: list[Record], slowness: float) -> SpeedRecord:
    """A measured speed stays until its first trial. Runs that proved nothing yet are kept too."""
    odd = tuple(OddRun(task_type or NO_TYPE, ratio, 1.0, now) for task_type, ratio in runs)
    return SpeedRecord(odd, slowness, 0.0 if slowness == 1 else now)


def _runtimes(overall: Record, by_type: dict[str, Record], *later: Any) -> Record:
    """Format 1 kept a count and a sum for each mean, and format 2 its latest runs."""

    def as_runs(count: int, total: float) -> tuple[float, ...]:
        return (total / (count or 1),) * min(count, RUNS_KEPT)

    runs, types, *rest = later or ([], {})
    # Format 2 kept no time with each machine's last ratio, so those cannot be compared any more.
    records = {
        name: TypeRecord(own, by_kind, ratios, (), factor)
        for name, (own, by_kind, ratios, _by_machine, factor) in types.items()
    }
    records |= {name: TypeRecord(as_runs(*sums)) for name, sums in by_type.items()}
    return [runs or as_runs(*overall), records, *rest]
