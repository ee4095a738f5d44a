"""What each type of task requests and uses, from a pool's records or from a trace's tasks."""

from collections import defaultdict

from flowtime_client.api.task_types import Hours, TaskType
from flowtime_core.learning.sizes import UseKey, UseRecord, use_key
from flowtime_core.records.amounts import ONE
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.task import Task
from flowtime_core.records.use import Use
from flowtime_formats.traces.arrivals import Trace

_GIB = 2**30
# A general-purpose machine has this much memory for each core. The pool's own ratio would change
# with its machines, and move every entry past a cursor.
_BYTES_PER_CORE = 4 * _GIB


def types_of(trace: Trace) -> list[TaskType]:
    """What a pool would list once it had run these tasks as requested, most wasteful first."""
    records: defaultdict[UseKey, UseRecord] = defaultdict(UseRecord)
    runtimes: defaultdict[str, list[float]] = defaultdict(list)
    for _, workflow in sorted(trace, key=lambda arrival: arrival.at):
        for task in workflow.tasks:
            if task.noop or not (task.type or task.used):
                continue
            key = use_key(task.type, task.resources)
            record = records[key]
            if task.used:
                records[key] = record.after(_as_finished(task), key[1:])
            if task.nominal_runtime is not None:
                runtimes[key[0]].append(task.nominal_runtime)
    means = {name: sum(seconds) / len(seconds) for name, seconds in runtimes.items()}
    keys = sorted(records, key=lambda key: waste_rank(key, records[key]))
    return [type_view(key, records[key], means.get(key[0])) for key in keys]


def waste_rank(key: UseKey, record: UseRecord) -> tuple[float, UseKey]:
    tally = record.tally
    return -(tally.unused_core_hours + tally.unused_byte_hours / _BYTES_PER_CORE), key


def type_view(key: UseKey, record: UseRecord, runtime: float | None) -> TaskType:
    name, cores, memory = key
    requested = Use(cores or None, memory or None).to_spec()
    most = record.size._asdict() if name else {}
    tally = record.tally
    return TaskType(
        type=name or None,
        runs=tally.runs,
        kills=tally.kills,
        runtime=runtime,
        requested=requested,
        used=Use(record.busy_cores, record.peak).to_spec(),
        size={r: min(asked, most[r] / ONE) for r, asked in requested.items() if most.get(r)},
        core_hours=_hours(
            tally.requested_core_seconds, tally.booked_core_seconds, tally.used_core_seconds, 1
        ),
        memory_gib_hours=_hours(
            tally.requested_byte_seconds, tally.booked_byte_seconds, tally.used_byte_seconds, _GIB
        ),
    )


def _hours(requested: float, booked: float, used: float, unit: int) -> Hours:
    return Hours(*(seconds / unit / 3600 for seconds in (requested, booked, used, booked - used)))


def _as_finished(task: Task) -> Assignment:
    """An attempt with only what sizes are learnt from: its length, its request and its use."""
    runtime = task.nominal_runtime or 0.0
    return Assignment(
        *("", 0, "", task.id, 0, 1, "", 1.0, runtime, "given", 0.0, 0.0, runtime, "", None),
        state="finished",
        started_at=0.0,
        ended_at=runtime,
        resources=task.resources,
        used=task.used,
    )
