"""The compiled functions through which `mirror` writes a pool's facts into a state."""

from math import inf

from flowtime_planner.schedule import claims, cost, order, victims
from flowtime_planner.tables import occupancy, ranking, tasks
from flowtime_planner.tables.compiler import quick_entry
from flowtime_planner.tables.state import ASSIGNED, CPU, MEMORY, NONE, READY, State


@quick_entry
def add_workflow(s: State) -> int:
    """Admit the first of `s.arrivals`, and give its row, or NONE if the tables must grow."""
    return tasks.admit(s, s.arrivals[0])


@quick_entry
def remove_workflow(s: State, row: int, served: int) -> None:
    tasks.retire(s, row)
    s.groups[s.workflows[row].group].served = served


@quick_entry
def set_workflow(
    s: State, row: int, unassigned: float, ready: float, unknown: float, bound: float, served: int
) -> None:
    workflow = s.workflows[row]
    workflow.unassigned_work, workflow.ready_work = unassigned, ready
    workflow.unknown_work, workflow.bound = unknown, bound
    s.groups[workflow.group].served = served
    order.mark_dirty(s, row)


@quick_entry
def set_task(
    s: State, workflow: int, index: int, status: int, attempts: int, machine: int, output: float
) -> None:
    """Update a task that is not assigned. If it has finished, `machine` is where it ran."""
    row = s.workflows[workflow].first + index
    task = s.tasks[row]
    if task.status == ASSIGNED:
        occupancy.leave(s, row)
    tasks.move(s, task, status)
    task.attempts, task.machine, task.output_bytes = attempts, machine, output
    task.avoided_count, task.not_before = 0, -inf


@quick_entry
def set_sizable(s: State, workflow: int, index: int, is_sizable: bool) -> None:
    tasks.set_sizable(s, s.tasks[s.workflows[workflow].first + index], is_sizable)


@quick_entry
def set_signal(s: State, at: int, index: int, signal: float, rank: float, tail: float) -> None:
    workflow = s.workflows[at]
    row = workflow.first + index
    task = s.tasks[row]
    is_ranked = workflow.is_reranked and task.status == READY
    if is_ranked:
        ranking.remove(s, workflow, row)
    task.signal, task.rank, task.tail = signal, rank, tail
    if is_ranked:
        ranking.add(s, workflow, row)


@quick_entry
def set_assigned(
    s: State,
    workflow: int,
    index: int,
    machine: int,
    number: int,
    attempts: int,
    is_running: bool,
    first_amount: int,
    cpu: int,
    memory: int,
    estimate: float,
    kind_run: float,
    fetch: float,
    speed: float,
    due: float,
    expected_finish: float,
    charged: int,
) -> bool:
    """Put a task on a machine, and return whether the tables must grow before the next one.

    `first_amount` is the amount of the assignment's first resource. If the task names no resources,
    that is the cpu that it was booked. `cpu` and `memory` are NONE unless it was sized.
    """
    row = s.workflows[workflow].first + index
    task = s.tasks[row]
    if task.status == ASSIGNED:
        occupancy.leave(s, row)
    request = s.needs[s.profiles[task.profile].as_requested * s.pool.resources :]
    task.cpu = request[CPU] if cpu == NONE else cpu
    task.memory = request[MEMORY] if memory == NONE else memory
    tasks.move(s, task, ASSIGNED)
    task.machine, task.number, task.is_running = machine, number, is_running
    task.attempts, task.charged = attempts, charged
    task.default_cpu = first_amount if s.profiles[task.profile].names_nothing else 0
    task.estimate, task.kind_run, task.fetch, task.speed = estimate, kind_run, fetch, speed
    task.due, task.expected_finish, task.output_bytes = due, expected_finish, 0.0
    occupancy.join(s, row)
    return occupancy.is_short_of_room(s)


@quick_entry
def set_stopping(s: State, workflow: int, index: int, is_preempted: bool, since: float) -> None:
    task = s.tasks[s.workflows[workflow].first + index]
    task.is_stopping = True
    if is_preempted:
        victims.expect_gone(s, task, since)


@quick_entry
def set_claim(s: State, workflow: int, index: int, machine: int) -> None:
    claims.put(s, s.workflows[workflow].first + index, machine)


@quick_entry
def set_group_use(
    s: State, row: int, used: float, used_when_served: float, held: int, at: float
) -> None:
    group = s.groups[row]
    group.used, group.used_when_served, group.held, group.used_at = used, used_when_served, held, at


@quick_entry
def set_history(
    s: State,
    row: int,
    trial_at: float,
    has_failed: bool,
    idle_since: float,
    work: float,
    span: float,
    busy_until: float,
    constrained_work: float,
) -> None:
    machine = s.machines[row]
    machine.idle_since, machine.work, machine.span = idle_since, work, span
    machine.busy_until, machine.constrained_work = busy_until, constrained_work
    machine.trial_at, machine.has_failed = trial_at, has_failed
    s.pool.has_scarce |= constrained_work > 0
    s.pool.has_failures |= has_failed


@quick_entry
def set_pool(
    s: State,
    now: float,
    unassigned_work: float,
    typical_path: float,
    work_rate: float,
    arrivals_seen: int,
    arrivals_span: float,
    live: int,
    assignments: int,
    error: float,
) -> None:
    pool = s.pool
    pool.now, pool.unassigned_work, pool.live = now, unassigned_work, live
    pool.typical_path, pool.work_rate, pool.assignments = typical_path, work_rate, assignments
    pool.arrivals_seen, pool.arrivals_span, pool.error = arrivals_seen, arrivals_span, error


@quick_entry
def recount_weights(s: State, groups: int, has_areas: bool) -> None:
    """Recompute groups' allocations and workflows' areas after the profiles' weights change."""
    for group in range(groups):
        s.groups[group].allocated = 0
    for at in range(s.pool.workflows):
        workflow = s.workflows[at]
        if workflow.is_live and workflow.assigned:
            for row in range(workflow.first, workflow.first + workflow.task_count):
                task = s.tasks[row]
                if task.status == ASSIGNED:
                    task.weight = cost.booked_weight(s, task.profile, task.cpu, task.memory)
                    s.groups[workflow.group].allocated += task.weight
        if workflow.is_live and has_areas:
            tasks.recount_area(s, workflow)
            order.mark_dirty(s, at)
