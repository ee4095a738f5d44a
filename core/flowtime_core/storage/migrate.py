"""Converts what earlier releases stored to today's format, once, as it is read.

Each function changes plain decoded MessagePack in place. Records are arrays, so their fields are
named here by position. A record that only gained fields with defaults needs no conversion.
"""

from itertools import repeat
from typing import Any

from flowtime_core.learning.health import ANY, Failure, Health, failing_traits
from flowtime_core.learning.runtimes import NO_TYPE, RUNS_KEPT, TypeRecord
from flowtime_core.learning.speed import OddRun, SpeedRecord
from flowtime_core.records.attempt import OBSERVED, Assignment
from flowtime_core.records.task import Task
from flowtime_core.records.workflow import AddedTask

Record = list[Any]

_SUBMITTED, _ASSIGNED, _EXTENDED, _REOPENED = 6, 7, 15, 20  # events' tags
_SAMPLE = 11  # a field of `Assigned` that only format 1 used
_NOW, _MACHINES, _WORKFLOWS, _WITHDRAWN, _RUNTIMES = 3, 4, 5, 6, 9  # a checkpoint's fields
_SPEC, _ATTEMPTS, _ADDED = 3, 7, 17  # a workflow's fields
_STATE = 15  # an attempt's field
_NO_NEEDS: Record = [(), (), (), (), None]


def events(stored: list[Record]) -> None:
    for event in stored:
        if event[0] == _SUBMITTED:
            event[3] = _workflow_spec(*event[3])
        elif event[0] == _ASSIGNED:
            del event[_SAMPLE]
        elif event[0] == _EXTENDED:
            event[2] = _added_tasks(event[2])
        elif event[0] == _REOPENED:
            workflow(event[1])


def checkpoint(stored: Record) -> None:
    stored[_MACHINES] = [_machine(machine, stored[_NOW]) for machine in stored[_MACHINES]]
    stored[_RUNTIMES] = _runtimes(*stored[_RUNTIMES])
    stored[_WITHDRAWN] = list(map(_attempt, stored[_WITHDRAWN]))
    for live in stored[_WORKFLOWS]:
        workflow(live)


def workflow(stored: Record) -> None:
    stored[_SPEC] = _workflow_spec(*stored[_SPEC])
    for attempts in stored[_ATTEMPTS].values():
        attempts[:] = map(_attempt, attempts)
    if len(stored) > _ADDED:
        stored[_ADDED] = _added_tasks(stored[_ADDED])


def _attempt(stored: Record) -> Assignment:
    """Formats 1 and 2 said `cancelled` for `stopping`, and did not record how a start was known.

    The state shows that for an open attempt, and an observed start was always reported. Any other
    start counts as assumed.
    """
    attempt = Assignment(*stored)
    if stored[_STATE] == "cancelled":
        attempt.state = "stopping"
    was_observed = attempt.policy == OBSERVED and attempt.started_at is not None
    attempt.is_start_reported = was_observed or attempt.state in ("running", "stopping")
    return attempt


def _workflow_spec(*stored: Any) -> Record:
    """Formats 1 and 2 kept a column for each field of a task. Format 1 had the first five."""
    ids, runtimes, types, parents, requires, on_failure, *later = stored
    needs, sizes, *settings = later or ((), ())
    columns = (needs or repeat(_NO_NEEDS, len(ids)), sizes or repeat((), len(ids)))
    rows = zip(ids, runtimes, types, parents, requires, *columns, strict=True)
    return [[_task(*row) for row in rows], on_failure, *settings]


def _added_tasks(stored: dict[int, Record]) -> dict[int, AddedTask]:
    return {place: AddedTask(_task(*row), estimate) for place, (*row, estimate) in stored.items()}


def _task(*stored: Any) -> Task:
    id, runtime, task_type, parents, requires, needs, sizes = stored
    resources, avoids, tolerates, runtimes, max_attempts = needs
    return Task(
        id=id,
        runtime=runtime,
        type=task_type,
        parents=parents,
        requires=requires,
        resources=resources,
        input_bytes=sizes if any(size is not None for size in sizes) else (),
        runtimes=runtimes,
        avoids=avoids,
        tolerates=tolerates,
        max_attempts=max_attempts,
    )


def _machine(stored: Record, now: float) -> Record:
    # Format 1 also kept a forecast, and ended with three of the four sums of usage.
    spec, state, number, last_seen, idle_since, _forecast, usage, *later = stored
    first_assignment, health, speed = later + [0, None, [[], 1.0]][len(later) :]
    return [
        *(spec, state, number, last_seen, idle_since, [*usage, 0.0][:4], first_assignment),
        health and _health(now, *health),
        _speed(now, *speed),
        first_assignment,
        now,  # Formats 1 and 2 kept no bill, so it starts here.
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
