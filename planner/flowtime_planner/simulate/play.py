"""Runs a state forward in time: tasks end, workflows arrive, and a call follows each event.

It does the work of the simulator's orchestrator and the core, in the same order and with the same
sums, and a test checks that the two agree. Nothing fails in it but a task that outgrows its size.
"""

from math import inf, isnan

from flowtime_core.learning.runtimes import ERROR_MEMORY
from flowtime_core.learning.sizes import KILLED_AFTER
from flowtime_planner.schedule import booking, cost, offers, shares
from flowtime_planner.schedule.plan import DONE, NEEDS_ROOM, PAUSED, begin, plan
from flowtime_planner.simulate import draws, sizing
from flowtime_planner.tables import heaps, occupancy, tasks
from flowtime_planner.tables.compiler import compile_entries, compiled, entry
from flowtime_planner.tables.state import (
    ASSIGNED,
    BLOCKED,
    ENDED,
    NONE,
    READY,
    State,
    TaskRow,
    WorkflowRow,
)

CALL_LIMIT = 256


@entry
def play(s: State, until: float) -> int:
    """Run until no event is left by the time `until`, or until `plan` pauses or needs room."""
    run, call = s.run, s.call
    while True:
        while run.is_calling:
            if run.is_interrupted:
                return PAUSED
            status = plan(s)
            if status != DONE:
                return status
            for at in range(call.placed):
                proposal = s.proposals[at]
                row = s.workflows[proposal.workflow].first + proposal.task
                run.fallbacks += s.policy.is_actor and not proposal.by_actor
                if s.tasks[row].is_running:
                    _start(s, row)
            run.decisions += call.placed
            if call.stops:
                _stop_preempted(s)
            run.is_calling = call.placed == CALL_LIMIT or call.stops > 0
            if run.is_calling:
                begin(s, CALL_LIMIT, NONE, NONE, False)
        ends, arrives = _next_events(s)
        now = min(ends, arrives, s.timers[0].sort_key if run.timers else inf)
        if now > until or now == inf:
            return DONE
        if run.timers:
            _finish_noops(s, now)
        if ends == now and s.running[0].row == NONE:  # A task's retry delay is over.
            s.pool.now, run.running = now, heaps.pop(s.running, run.running)
        elif ends == now:
            _finish(s)
        elif arrives == now and not _arrive(s):
            return NEEDS_ROOM
        if run.timers:
            _finish_noops(s, now)
        has_more = run.batches and min(_next_events(s)) == now
        if (s.pool.queued_workflows or s.pool.dirty) and not has_more:
            run.is_calling = True
            begin(s, CALL_LIMIT, NONE, NONE, False)


@compiled
def _next_events(s: State) -> tuple[float, float]:
    """Return when the next task ends, and when the next workflow arrives."""
    run = s.run
    ends = s.running[0].sort_key if run.running else inf
    return ends, s.arrivals[run.arrived].at if run.arrived < run.arrivals else inf


@entry
def resume(s: State) -> None:
    """Prepare a pool's state for `play`. Running tasks end when they are expected or drawn to."""
    for at in range(s.pool.workflows):
        workflow = s.workflows[at]
        for row in range(workflow.first, workflow.first + workflow.task_count * workflow.is_live):
            task = s.tasks[row]
            task.open_parents, task.avoided_count = 0, 0
            if not s.run.is_forecast:
                task.not_before = -inf
            elif task.status == READY and s.pool.now < task.not_before < inf:
                alarm = heaps.new_entry(s.running, s.run.running, task.not_before, NONE, row, NONE)
                s.run.running = heaps.push(s.running, s.run.running, alarm)
            for link in range(task.child_count, task.child_count + task.parent_count):
                parent = s.tasks[workflow.first + s.links[task.links + link].target]
                task.open_parents += parent.status != ENDED
            if task.status == ASSIGNED and task.is_running:
                task.started_at, task.price = task.due - cost.duration(task, task.speed), 0.0
                is_drawn = s.run.is_forecast and not task.is_preempted
                ends = draws.draw_end(s, row) if is_drawn else cost.revised_due(task, s.pool.now)
                _expect_end(s, row, ends)
            elif task.is_noop and task.status == BLOCKED and not task.open_parents:
                if s.run.is_forecast:
                    draws.inherit(s, task)
                if not isnan(task.due):
                    _start_timer(s, row, task.due)
                elif not s.run.is_forecast:  # It is paused.
                    _start_timer(s, row, s.pool.now + task.wait)
    s.run.is_calling = True


@compiled
def _arrive(s: State) -> bool:
    pool, arrival = s.pool, s.arrivals[s.run.arrived]
    row = tasks.admit(s, arrival)
    if row == NONE:
        return False
    s.run.arrived += 1
    pool.now, pool.typical_path = arrival.at, arrival.typical_path
    pool.work_rate = arrival.work_rate
    pool.arrivals_seen, pool.arrivals_span = arrival.arrivals_seen, arrival.arrivals_span
    pool.live += 1
    pool.unassigned_work += arrival.total_work
    workflow = s.workflows[row]
    for at in range(workflow.first, workflow.first + workflow.task_count):
        if not s.tasks[at].open_parents:
            _make_ready(s, workflow, at)
    return True


@compiled
def _start(s: State, row: int) -> None:
    task = s.tasks[row]
    machine, workflow = s.machines[task.machine], s.workflows[task.workflow]
    runtime = task.estimate if isnan(task.true_runtime) else task.true_runtime
    run = cost.run_time(runtime, cost.kind_run(s, task, machine, True), machine.speed)
    if s.run.is_forecast:
        run = draws.draw_run(s, row, run)
    seconds = task.fetch + run * sizing.slowdown(s, task)
    if sizing.is_killed(s, task):
        seconds *= KILLED_AFTER
    task.started_at, ends = s.pool.now, s.pool.now + seconds
    _expect_end(s, row, ends)
    task.price = 0.0
    if machine.price:
        if s.profiles[task.profile].sizing != NONE:  # The next call sets its needs again.
            booking.book(s, task.profile, task.cpu, task.memory)
        share = cost.machine_share(s, task.profile, task.machine)
        s.run.cost += (ends - s.pool.now) * machine.price * share
        task.price = machine.price * share
    if s.run.keeps_spans and workflow.first_span != NONE:
        span = s.spans[workflow.first_span + row - workflow.first]
        span.machine, span.start, span.finish = task.machine, s.pool.now, ends


@compiled
def _expect_end(s: State, row: int, ends: float) -> None:
    run, outcome = s.run, s.workflows[s.tasks[row].workflow].outcome
    end = heaps.new_entry(s.running, run.running, ends, outcome, row, row)
    run.running = heaps.push(s.running, run.running, end)


@compiled
def _finish(s: State) -> None:
    pool, row = s.pool, s.running[0].row
    pool.now = s.run.last_end = s.running[0].sort_key
    s.run.running = heaps.pop(s.running, s.run.running)
    task = s.tasks[row]
    machine = s.machines[task.machine]
    occupancy.leave(s, row)
    shares.release(s, task)
    machine.idle_since = pool.now
    if machine.queued and machine.occupants < machine.slots:
        _start_queued(s, machine.first_queued)
    if task.is_preempted:
        _put_back(s, row)
        return
    if sizing.is_killed(s, task):
        _kill(s, row)
        return
    machine.trial_at, machine.has_failed = -inf, False
    if not sizing.was_held(s, task):
        _learn_error(s, task)
    sizing.learn(s, task, False)
    if s.run.is_forecast or s.run.passes_signals:
        draws.pass_on(s, task)
    _complete(s, row)


@compiled
def _start_timer(s: State, row: int, due: float) -> None:
    run, number = s.run, s.workflows[s.tasks[row].workflow].number
    timer = heaps.new_entry(s.timers, run.timers, max(due, s.pool.now), number, row, row)
    run.timers = heaps.push(s.timers, run.timers, timer)


@compiled
def _finish_noops(s: State, now: float) -> None:
    run = s.run
    while run.timers and s.timers[0].sort_key <= now:
        row = s.timers[0].row
        run.timers = heaps.pop(s.timers, run.timers)
        s.pool.now = run.last_end = now
        s.pool.assignments += 1  # The core records an attempt for it.
        _complete(s, row)


@compiled
def _complete(s: State, row: int) -> None:
    task = s.tasks[row]
    workflow = s.workflows[task.workflow]
    tasks.move(s, task, ENDED)
    _release_children(s, workflow, row)
    if not workflow.remaining:
        tasks.retire(s, task.workflow)
        if workflow.outcome != NONE:
            _end(s, workflow)


@compiled
def _stop_preempted(s: State) -> None:
    """End the call's preempted tasks now. As in the core, the oldest assignment ends first."""
    run, now = s.run, s.pool.now
    for at in range(s.call.stops):
        row, place = s.workflows[s.stops[at].workflow].first + s.stops[at].task, 0
        while s.running[place].row != row:
            place += 1
        task = s.tasks[row]
        run.cost -= (s.running[place].sort_key - now) * task.price
        # This entry replaces the task's own, and rises above every end that is not a stop.
        end = heaps.new_entry(s.running, run.running, now, NONE - 1, task.number, row)
        heaps.push(s.running, place, end)
    for _ in range(s.call.stops):
        _finish(s)


@compiled
def _kill(s: State, row: int) -> None:
    """A task that outgrew its size is ready again at once, and will be booked its request."""
    sizing.learn(s, s.tasks[row], True)
    s.run.kills += 1
    _put_back(s, row)
    tasks.set_sizable(s, s.tasks[row], False)


@compiled
def _put_back(s: State, row: int) -> None:
    task = s.tasks[row]
    workflow = s.workflows[task.workflow]
    task.machine = NONE
    workflow.unassigned_work += task.runtime
    s.pool.unassigned_work += task.runtime
    _make_ready(s, workflow, row)


@compiled
def _release_children(s: State, workflow: WorkflowRow, row: int) -> None:
    """Make children ready. Skipped ones end at once, through a stack linked by `open_parents`."""
    s.tasks[row].open_parents = NONE
    while row != NONE:
        task = s.tasks[row]
        row = task.open_parents
        for link in range(task.links, task.links + task.child_count):
            at = workflow.first + s.links[link].target
            child = s.tasks[at]
            child.open_parents -= 1
            if child.open_parents or child.status != BLOCKED:
                continue
            if s.run.is_forecast or s.run.passes_signals:
                draws.inherit(s, child)
            if child.is_skipped:
                tasks.move(s, child, ENDED)
                workflow.unassigned_work -= child.runtime
                s.pool.unassigned_work -= child.runtime
                child.open_parents, row = row, at
            else:
                _make_ready(s, workflow, at)


@compiled
def _learn_error(s: State, task: TaskRow) -> None:
    """Update the error of estimates as the core does. `play` learns no runtimes or speeds."""
    pool = s.pool
    run = max(0.0, pool.now - task.started_at - task.fetch) * task.speed
    longer = max(task.estimate, run)
    if longer and isnan(task.kind_run) and pool.now > task.started_at:
        pool.error += (abs(run - task.estimate) / longer - pool.error) / ERROR_MEMORY


@compiled
def _start_queued(s: State, row: int) -> None:
    task = s.tasks[row]
    occupancy.leave(s, row)
    task.is_running, task.speed = True, s.machines[task.machine].speed
    task.due = s.pool.now + cost.duration(task, task.speed)
    occupancy.join(s, row)
    _start(s, row)


@compiled
def _make_ready(s: State, workflow: WorkflowRow, row: int) -> None:
    task = s.tasks[row]
    if task.is_noop:
        _start_timer(s, row, s.pool.now + task.wait)
        return
    tasks.move(s, task, READY)
    task.ready_at = s.pool.now
    workflow.ready_work += task.runtime


@compiled
def _end(s: State, workflow: WorkflowRow) -> None:
    pool = s.pool
    s.ends[workflow.outcome] = pool.now
    s.run.delay += pool.now - offers.earliest_end(s, workflow)
    pool.live -= 1
    pool.unassigned_work = pool.unassigned_work - workflow.unassigned_work if pool.live else 0.0
    if not s.groups[workflow.group].live:
        s.groups[workflow.group].served = NONE


compile_entries()
