"""Changes the states of a workflow's tasks, and keeps the counts and sums that depend on them.

    blocked -> ready -> assigned -> running -> finished
                 ^---------+-----------+       failed, lost, declined or revoked: waiting again
    ready -> failed, when it is abandoned
    blocked -> cancelled or skipped, when a parent's end rules it out (see `conditions`)

A report by name may take a task from blocked or ready straight to running, finished or skipped.
A `noop` task goes from blocked to finished when its timer runs out (see `timers`).
A task stays running while its attempt is stopping.
A workflow's end cancels every task that has not ended.
"""

from collections.abc import Iterable

from flowtime_core.learning import ancestors
from flowtime_core.records.workflow import ENDED, AddedTask, TaskState, Workflow
from flowtime_core.state import ranks, timers
from flowtime_core.state.conditions import ruled_out_by
from flowtime_core.state.journal import FINAL, Journal
from flowtime_core.state.pool import Pool


def admit(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    """Index a workflow that is new to this pool, or read from a checkpoint."""
    undo.put(pool.workflows, workflow.id, workflow)
    undo.put(pool.workflows_by_key, workflow.key, workflow)
    _count_workflow(pool, workflow, 1)
    undo.on_undo(_count_workflow, pool, workflow, -1)
    _ = workflow.unmet, workflow.has_conditions, workflow.has_noops  # Cache before any change.


def dismiss(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    undo.pop(pool.workflows, workflow.id)
    undo.pop(pool.workflows_by_key, workflow.key)
    _count_workflow(pool, workflow, -1)
    undo.on_undo(_count_workflow, pool, workflow, 1)
    if workflow.group in pool.served and workflow.group not in pool.group_sizes:
        undo.pop(pool.served, workflow.group)
    # An empty pool starts again from 0, so that rounding errors do not pile up.
    left = pool.unassigned_work - workflow.unassigned_work if pool.workflows else 0.0
    undo.set(pool, "unassigned_work", left)


def move(pool: Pool, workflow: Workflow, task: int, state: TaskState, undo: Journal) -> None:
    before, counts = workflow.states[task], pool.task_counts
    undo.add((move, pool, workflow, task, before, FINAL))
    workflow.states[task] = state
    counts[before] -= 1
    counts[state] += 1
    pool.touch_task(workflow.key, task)
    if (state == "ready") != (before == "ready") and (
        workflow.submitted.is_choosy or workflow.added or task in workflow.attempts
    ):
        _count_ready(pool, workflow, task, 1 if state == "ready" else -1)


def make_ready(pool: Pool, workflow: Workflow, tasks: list[int], at: float, undo: Journal) -> None:
    """The parents of these tasks ended by the time `at`. A `noop` task starts its timer then."""
    if workflow.signals and tasks:
        ancestors.inherit(pool, workflow, tasks, undo)
    if workflow.has_noops:
        for task in (task for task in tasks if workflow.task(task).noop):
            timers.start(pool, workflow, task, at, undo)
        tasks = [task for task in tasks if not workflow.task(task).noop]
    if tasks:
        work = workflow.ready_work
        for task in tasks:
            move(pool, workflow, task, "ready", undo)
            work += workflow.estimate_of(task)
        undo.set(workflow, "ready_work", work)


def take(pool: Pool, workflow: Workflow, task: int, state: TaskState, undo: Journal) -> None:
    """Move a blocked or ready task to `state`, and subtract it from the waiting work."""
    runtime = workflow.estimate_of(task)
    sums = workflow.ready_work, workflow.unassigned_work, pool.unassigned_work
    undo.add((_set_sums, pool, workflow, *sums))
    workflow.unassigned_work -= runtime
    pool.unassigned_work -= runtime
    if workflow.states[task] == "ready":
        workflow.ready_work -= runtime
        if task in workflow.claims:
            undo.pop(workflow.claims, task)
    else:
        timers.stop(pool, workflow, task, undo)
    move(pool, workflow, task, state, undo)


def put_back(pool: Pool, workflow: Workflow, task: int, undo: Journal) -> None:
    """Make a task wait again after an attempt, unless its parents have ruled it out."""
    add_unassigned(pool, workflow, workflow.estimate_of(task), undo)
    move(pool, workflow, task, "blocked", undo)
    review(pool, workflow, [task], undo)


def review(pool: Pool, workflow: Workflow, blocked: list[int], undo: Journal) -> None:
    """Rule these tasks out or make them ready, where their parents have ended already."""
    ruled_out = []
    for task in blocked:
        verdicts = {ruled_out_by(workflow, parent, task) for parent in workflow.task(task).parents}
        if verdicts - {None}:
            state: TaskState = "cancelled" if "cancelled" in verdicts else "skipped"
            _end_waiting(pool, workflow, task, state, undo)
            ruled_out.append(task)
    free = [t for t in blocked if workflow.states[t] == "blocked" and not workflow.unmet[t]]
    make_ready(pool, workflow, free, pool.now, undo)
    if ruled_out:
        _follow_ends(pool, workflow, ruled_out, pool.now, undo)


def complete(pool: Pool, workflow: Workflow, task: int, state: TaskState, undo: Journal) -> None:
    move(pool, workflow, task, state, undo)
    undo.add((setattr, workflow, "remaining", workflow.remaining))
    workflow.remaining -= 1
    if workflow.has_conditions:
        _follow_ends(pool, workflow, [task], workflow.last_report_at, undo)
    elif workflow.children[task]:  # a success can rule nothing out
        _release_children(pool, workflow, [task], workflow.last_report_at, undo)


def give_up(pool: Pool, workflow: Workflow, task: int, undo: Journal) -> None:
    """Fail a waiting task for good."""
    _end_waiting(pool, workflow, task, "failed", undo)
    _follow_ends(pool, workflow, [task], workflow.last_report_at, undo)


def cancel_the_rest(pool: Pool, workflow: Workflow, undo: Journal) -> None:
    timers.stop_all(pool, workflow, undo)
    if workflow.remaining:
        undo.set(workflow, "claims", {})
        for task, state in enumerate(workflow.states):
            if state not in ENDED:
                move(pool, workflow, task, "cancelled", undo)
        undo.set(workflow, "remaining", 0)


def set_paused(pool: Pool, workflow: Workflow, task: int, is_paused: bool) -> None:
    is_ready = workflow.states[task] == "ready"
    _count_needs(pool, workflow, task, -is_ready)
    (workflow.paused.add if is_paused else workflow.paused.discard)(task)
    _count_needs(pool, workflow, task, is_ready)
    pool.touch_retry((workflow.key, task))
    pool.touch_task(workflow.key, task)


def extend(pool: Pool, workflow: Workflow, tasks: dict[int, AddedTask], undo: Journal) -> None:
    """Add tasks, or replace waiting ones. This must not read `spec` or `shape`, which are slow."""
    places, edges, unmet, states = workflow.places, workflow.edges, workflow.unmet, workflow.states
    before = {
        t: AddedTask(workflow.task(t), workflow.estimate_of(t)) for t in tasks if t < len(states)
    }
    for task, added in sorted(tasks.items()):
        if task < len(states):
            edges -= len(workflow.task(task).parents)
            take(pool, workflow, task, "blocked", undo)
        else:
            _append(pool, workflow)
            undo.on_undo(_drop_last, pool, workflow)
            undo.put(places, added.task.id, task)
            note_release(pool, workflow, task, undo)
            undo.set(workflow, "remaining", workflow.remaining + 1)
        undo.put(workflow.added, task, added)
        edges += len(added.task.parents)
        if added.task.has_conditions:
            undo.set(workflow, "has_conditions", True)
        if added.task.noop:
            undo.set(workflow, "has_noops", True)
        add_unassigned(pool, workflow, added.estimate, undo)
    undo.set(workflow, "edges", edges)
    ranks.follow_change(pool, workflow, before, sorted(tasks.keys() - before.keys()), undo)
    for task, added in tasks.items():
        undo.on_undo(unmet.__setitem__, task, unmet[task])
        unmet[task] = sum(map(workflow.blocks_children, added.task.parents))
    review(pool, workflow, sorted(tasks), undo)


def note_release(pool: Pool, workflow: Workflow, task: int, undo: Journal) -> None:
    """Record that the task's wait for its next attempt began no earlier than now."""
    earlier = workflow.released_at.get(task, ())[: len(workflow.attempts.get(task, ()))]
    undo.put(workflow.released_at, task, (*earlier, pool.now))


def add_unassigned(pool: Pool, workflow: Workflow, work: float, undo: Journal) -> None:
    undo.set(workflow, "unassigned_work", workflow.unassigned_work + work)
    undo.set(pool, "unassigned_work", pool.unassigned_work + work)


def _end_waiting(
    pool: Pool, workflow: Workflow, task: int, state: TaskState, undo: Journal
) -> None:
    take(pool, workflow, task, state, undo)
    undo.set(workflow, "remaining", workflow.remaining - 1)
    if state == "skipped":
        ancestors.inherit(pool, workflow, [task], undo)
        workflow.omitted.add(task)
        undo.on_undo(workflow.omitted.discard, task)


def _follow_ends(
    pool: Pool, workflow: Workflow, ended: list[int], at: float, undo: Journal
) -> None:
    """Rule out the descendants that can no longer run, and release the others."""
    released = [task for task in ended if not workflow.blocks_children(task)]
    for parent in ended:  # The loop appends to this list.
        for child in workflow.children[parent]:
            if workflow.states[child] != "blocked":
                continue
            if state := ruled_out_by(workflow, parent, child):
                _end_waiting(pool, workflow, child, state, undo)
                ended.append(child)
    _release_children(pool, workflow, released, at, undo)


def _release_children(
    pool: Pool, workflow: Workflow, parents: list[int], at: float, undo: Journal
) -> None:
    unmet, states, freed = workflow.unmet, workflow.states, []
    for parent in parents:  # The loop appends to this list.
        if children := workflow.children[parent]:
            undo.add((_block, unmet, children))
        for child in children:
            unmet[child] -= 1
            if unmet[child]:
                continue
            if states[child] == "blocked":
                freed.append(child)
            elif workflow.was_ruled_out(child):
                parents.append(child)
    if freed:
        make_ready(pool, workflow, freed, at, undo)


def _set_sums(pool: Pool, workflow: Workflow, ready: float, own: float, whole: float) -> None:
    workflow.ready_work, workflow.unassigned_work, pool.unassigned_work = ready, own, whole


def _count_ready(pool: Pool, workflow: Workflow, task: int, sign: int) -> None:
    _count_needs(pool, workflow, task, sign)
    if task in workflow.attempts:
        (pool.retries.add if sign > 0 else pool.retries.discard)((workflow.key, task))
        pool.touch_retry((workflow.key, task))


def _count_needs(pool: Pool, workflow: Workflow, task: int, sign: int) -> None:
    if not sign or task in workflow.paused:
        return
    if (record := workflow.task(task)).holds:
        pool.holdings.count_ready(record.profile, sign)
    if record.resources:
        need = (record.sized_as, record.resources)
        if count := pool.ready_needs.get(need, 0) + sign:
            pool.ready_needs[need] = count
        else:
            pool.ready_needs.pop(need)


def _count_workflow(pool: Pool, workflow: Workflow, sign: int) -> None:
    present = set(workflow.states)
    for state in present:
        pool.task_counts[state] += sign * workflow.states.count(state)
    if "ready" in present:
        for task in (task for task, state in enumerate(workflow.states) if state == "ready"):
            _count_ready(pool, workflow, task, sign)
    pool.group_sizes[workflow.group] += sign
    if not pool.group_sizes[workflow.group]:
        del pool.group_sizes[workflow.group]
    pool.touch_workflow(workflow.key)


def _append(pool: Pool, workflow: Workflow) -> None:
    workflow.states.append("blocked")
    workflow.unmet.append(0)
    pool.task_counts["blocked"] += 1


def _drop_last(pool: Pool, workflow: Workflow) -> None:
    pool.task_counts[workflow.states.pop()] -= 1
    workflow.unmet.pop()


def _block(unmet: list[int], children: Iterable[int]) -> None:
    for child in children:
        unmet[child] += 1
