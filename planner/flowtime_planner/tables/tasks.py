"""Adds and removes workflows, changes a task's status, and updates the counts that depend on it."""

from math import ceil, inf, isnan, nan

from flowtime_planner.schedule import limits, order
from flowtime_planner.schedule.cost import area, booked_weight
from flowtime_planner.tables import occupancy, ranking
from flowtime_planner.tables.bits import set_bit
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import (
    ASSIGNED,
    BLOCK_SIZES,
    BLOCKED,
    ENDED,
    NONE,
    READY,
    ArrivalRow,
    State,
    StaticTask,
    TaskRow,
    WorkflowRow,
)

_LONGEST_COUNTED = 1e9  # seconds; so that no sum of milliseconds overflows


@compiled
def move(s: State, task: TaskRow, status: int) -> None:
    profile, workflow, before = s.profiles[task.profile], s.workflows[task.workflow], task.status
    task.status, task.claim, task.is_stopping, task.is_preempted = status, NONE, False, False
    readied = (status == READY) - (before == READY)
    if readied:
        profile.ready += readied
        workflow.ready += readied
        set_bit(s.ready, workflow.first + task.position, readied > 0)
        if workflow.is_reranked and readied > 0:
            ranking.add(s, workflow, ranking.row_of(s, task))
        elif workflow.is_reranked:
            ranking.remove(s, workflow, ranking.row_of(s, task))
        order.mark_dirty(s, task.workflow)
    if before == ASSIGNED:
        s.groups[workflow.group].allocated -= task.weight
    if status == ASSIGNED:
        task.weight = booked_weight(s, task.profile, task.cpu, task.memory)
        s.groups[workflow.group].allocated += task.weight
    assigned = (status == ASSIGNED) - (before == ASSIGNED)
    if assigned:
        workflow.assigned += assigned
        limits.count_held(s, profile, assigned)
    if s.pool.has_capacities and (status < ASSIGNED) != (before < ASSIGNED):
        workflow.area += area(s, task) if status < ASSIGNED else -area(s, task)
    unended = (status != ENDED) - (before != ENDED)
    if unended:
        workflow.remaining += unended
        profile.work += unended * ceil(1000 * min(task.runtime, _LONGEST_COUNTED))


@compiled
def set_sizable(s: State, task: TaskRow, is_sizable: bool) -> None:
    """Give a task its type's profile, or else the one that always books its request."""
    profile = task.first_profile if is_sizable else s.profiles[task.first_profile].as_requested
    if profile != task.profile:
        status = task.status
        move(s, task, ENDED)
        task.profile = profile
        move(s, task, status)


@compiled
def admit(s: State, arrival: ArrivalRow) -> int:
    """Add a workflow with every task blocked. Return its row, or NONE if the tables must grow."""
    row = _take_block(s, arrival.task_count, arrival.link_count)
    if row == NONE:
        return NONE
    workflow = s.workflows[row]
    workflow.is_live, workflow.number = True, arrival.number
    workflow.task_count = arrival.task_count
    workflow.group, workflow.priority = arrival.group, arrival.priority
    workflow.max_running, workflow.has_holds = arrival.max_running, False
    workflow.submitted_at = workflow.bound = arrival.at
    workflow.total_work = workflow.unassigned_work = arrival.total_work
    workflow.ready_work = workflow.unknown_work = 0.0
    workflow.critical_path = arrival.critical_path
    workflow.is_reranked, workflow.ranking = False, NONE
    workflow.outcome, workflow.first_span = arrival.outcome, arrival.first_span
    s.groups[workflow.group].live += 1
    workflow.due, workflow.is_urgent = arrival.at + arrival.deadline, False
    workflow.is_preemptible = arrival.is_preemptible
    _count_controls(s, workflow, 1)
    for link in range(arrival.link_count):
        s.links[workflow.links + link] = s.static_links[arrival.links + link]
    workflow.links_end = workflow.links
    for index in range(arrival.task_count):
        static = s.static_tasks[arrival.static_tasks + index]
        s.tasks[workflow.first + static.by_position].position = index
        append(s, row, s.tasks[workflow.first + index], static)
    if workflow.has_holds:
        limits.mark_runs(s, workflow)
    return row


@compiled
def append(s: State, row: int, task: TaskRow, static: StaticTask) -> None:
    """Fill a new task's row. Its links are the next ones in its workflow's block."""
    workflow = s.workflows[row]
    task.workflow, task.by_position, task.signal = row, static.by_position, nan
    task.links, task.spare_links, task.kind_count = workflow.links_end, 0, static.kind_count
    task.child_count, task.parent_count = static.child_count, static.parent_count
    workflow.links_end += task.child_count + task.parent_count + 2 * task.kind_count
    task.status, task.machine, task.open_parents = ENDED, NONE, static.parent_count
    task.attempts, task.avoided_count, task.output_bytes, task.not_before = 0, 0, 0.0, -inf
    task.preemptions = 0
    if isnan(static.given) and s.pool.by_rank and not s.pool.by_arrival:
        workflow.is_reranked = True
    describe(s, task, static)


@compiled
def describe(s: State, task: TaskRow, static: StaticTask) -> None:
    """Set what is known of a task before it runs, and take it from ended to blocked."""
    task.profile = task.first_profile = static.profile
    task.type, task.given = static.type, static.given
    task.runtime, task.true_runtime = static.runtime, static.true_runtime
    task.tail, task.shortest_tail = static.tail, static.shortest_tail
    task.rank = static.runtime + static.tail
    task.is_skipped, task.is_noop, task.wait = static.is_skipped, static.is_noop, static.wait
    task.true_cores, task.true_peak = static.true_cores, static.true_peak
    task.is_tight = False
    s.workflows[task.workflow].has_holds |= s.profiles[task.profile].hold_count > 0
    move(s, task, BLOCKED)


@compiled
def recount_area(s: State, workflow: WorkflowRow) -> None:
    workflow.area = 0
    for row in range(workflow.first, workflow.first + workflow.task_count * s.pool.has_capacities):
        if s.tasks[row].status < ASSIGNED:
            workflow.area += area(s, s.tasks[row])


@compiled
def retire(s: State, row: int) -> None:
    workflow = s.workflows[row]
    at = workflow.first
    while workflow.remaining:
        if s.tasks[at].status == ASSIGNED:
            occupancy.leave(s, at)
        move(s, s.tasks[at], ENDED)
        at += 1
    order.dequeue(s, workflow)
    s.groups[workflow.group].live -= 1
    _count_controls(s, workflow, -1)
    workflow.is_live, workflow.next_free = False, s.free_blocks[workflow.block]
    s.free_blocks[workflow.block] = row


@compiled
def _count_controls(s: State, workflow: WorkflowRow, sign: int) -> None:
    pool = s.pool
    pool.deadlines += sign * (workflow.due < inf)
    if workflow.is_preemptible:
        if not pool.preemptible or workflow.priority < pool.lowest_preemptible:
            pool.lowest_preemptible = workflow.priority
        pool.preemptible += sign


@compiled
def _take_block(s: State, tasks: int, links: int) -> int:
    """Return a free workflow row, reusing one with blocks of the same size class if possible."""
    pool, task_bits, link_bits = s.pool, 0, 0
    while 1 << task_bits < tasks:
        task_bits += 1
    while 1 << link_bits <= links:
        link_bits += 1
    block = task_bits * BLOCK_SIZES + link_bits
    row = s.free_blocks[block]
    if row != NONE:
        s.free_blocks[block] = s.workflows[row].next_free
    elif (
        pool.workflows < pool.workflow_room
        and pool.tasks + (1 << task_bits) <= pool.task_room
        and pool.links + (1 << link_bits) <= pool.link_room
    ):
        row, workflow = pool.workflows, s.workflows[pool.workflows]
        workflow.block, workflow.first, workflow.links = block, pool.tasks, pool.links
        pool.workflows += 1
        pool.tasks += 1 << task_bits
        pool.links += 1 << link_bits
    return row
