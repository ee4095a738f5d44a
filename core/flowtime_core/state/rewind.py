"""Takes a pool back to the right time, after a wall clock that ran ahead has been set right."""

from msgspec.structs import replace

from flowtime_core.state.journal import Journal
from flowtime_core.state.pool import Pool

# If the clock is behind the pool by less than this many seconds, the pool waits for it.
TOLERANCE = 60.0

_ATTEMPT_TIMES = (
    "assigned_at",
    "expected_start",
    "expected_finish",
    "started_at",
    "due",
    "ended_at",
    "stopping_since",
)


def rewind(pool: Pool, to: float, undo: Journal) -> None:
    """Clamp past times to `to`, and shift future times by the clock's jump."""
    wrong_now = pool.now

    def back(time: float) -> float:
        return time if time <= to else to + max(0.0, time - wrong_now)

    def move(owner: object, *names: str) -> None:
        for name in names:
            if (time := getattr(owner, name)) is not None and time > to:
                undo.set(owner, name, back(time))

    undo.on_undo(pool.forget_indexes)
    for machine in pool.machines.values():
        move(machine, "last_seen", "idle_since", "billed_from")
        if machine.usage[2] > to:
            undo.set(machine, "usage", (0.0, 0.0, to, 0.0))
        if health := machine.health:
            trial_at = None if health.trial_at is None else back(health.trial_at)
            failures = tuple(replace(one, at=back(one.at)) for one in health.failures)
            undo.set(machine, "health", replace(health, failures=failures, trial_at=trial_at))
        speed = machine.speed_record
        runs = tuple(replace(run, started_at=back(run.started_at)) for run in speed.runs)
        undo.set(machine, "speed_record", replace(speed, runs=runs, used_at=back(speed.used_at)))
        for withdrawn in (a for a in machine.occupants if a.is_withdrawn):
            move(withdrawn, *_ATTEMPT_TIMES)
    periods = [replace(period, until=min(period.until, to)) for period in pool.uptime.periods]
    undo.set(pool.uptime, "periods", periods)
    move(pool.uptime, "known_from")
    types = pool.runtimes.types
    for name in [name for name, record in types.items() if record.by_machine]:
        last_runs = tuple(replace(r, ended_at=back(r.ended_at)) for r in types[name].by_machine)
        undo.put(types, name, replace(types[name], by_machine=last_runs))
    for workflow in pool.workflows.values():
        move(workflow, "submitted_at", "bound", "last_report_at")
        for task, due in workflow.timers.items():
            wait = workflow.task(task).wait
            undo.put(workflow.timers, task, min(due, to + wait))
        released = {task: tuple(map(back, times)) for task, times in workflow.released_at.items()}
        undo.set(workflow, "released_at", released)
        for attempt in (one for attempts in workflow.attempts.values() for one in attempts):
            move(attempt, *_ATTEMPT_TIMES)
    for key, caller in list(pool.callers.items()):
        asked_at, renewed_at = back(caller.asked_at), back(caller.renewed_at)
        waits = tuple(replace(wait, until=back(wait.until)) for wait in caller.waits)
        moved = replace(caller, asked_at=asked_at, renewed_at=renewed_at, waits=waits)
        undo.put(pool.callers, key, moved)
    for assignment in pool.assignments.values():
        if assignment.started_at is not None:
            undo.set(assignment, "due", assignment.started_at + assignment.duration)
    for group in [group for group, use in pool.group_use.items() if use.at > to]:
        undo.put(pool.group_use, group, replace(pool.group_use[group], at=to))
    if pool.traffic.last_arrival > to:  # The mean gap includes the jump, so start it again.
        undo.set(pool, "traffic", replace(pool.traffic, count=1, gap=0.0, last_arrival=to))
    undo.set(pool, "now", to)
    pool.forget_indexes()
