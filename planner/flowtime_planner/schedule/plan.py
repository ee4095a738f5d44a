"""One call for assignments.

Under `queue` every ready task joins its best machine. Under `hold` a task is placed only if that
machine can start it now. Otherwise it is held back and reserves the machine, so that later tasks
fit around it.

All progress is in `s.call`, so a call can return to Python and be resumed. It does that when a
table must grow (NEEDS_ROOM), or to show a decision before acting on it (PAUSED).
"""

from flowtime_planner.actor import choice, sizes
from flowtime_planner.names import KUBE
from flowtime_planner.schedule import (
    backfill,
    booking,
    bundles,
    callers,
    claims,
    cost,
    eligible,
    limits,
    offers,
    order,
    preemption,
    queues,
    rules,
    scarcity,
    shares,
    shortlists,
    trials,
)
from flowtime_planner.tables import occupancy
from flowtime_planner.tables.compiler import (
    compile_entries,
    compiled,
    entry,
    quick_entry,
    trailing_zeros,
)
from flowtime_planner.tables.state import (
    ASSIGNED,
    CPU,
    MEMORY,
    NONE,
    MachineRow,
    Offer,
    State,
    TaskRow,
)
from flowtime_planner.tables.tasks import move

DONE, PAUSED, NEEDS_ROOM = range(3)

# Without capacities: once a call has decided on this many tasks that may use the same machines,
# each further one that is held back ends the call for its profile.
HOLD_LOOKAHEAD = 256
USAGE_MEMORY = 0.9


@entry
def begin(s: State, limit: int, workflow: int, task: int, is_restricted: bool) -> None:
    """Start a call for the pool's tasks, or for those of one workflow, or for one task."""
    pool, call = s.pool, s.call
    call.limit, call.only_workflow, call.only_task = limit, workflow, task
    call.is_restricted, call.task, call.placed, call.stops = is_restricted, NONE, 0, 0
    call.power, call.is_listing, call.caller = 0.0, False, NONE
    is_free_to_choose = limit > 0 and task == NONE and not is_restricted
    may_preempt = pool.preemptible > 0 and pool.hold and not pool.by_arrival
    call.is_yet_to_preempt, call.preempts_last = may_preempt and is_free_to_choose, False
    if pool.has_sizes:
        booking.refresh(s)
    _start_walk(s, call.is_yet_to_preempt)


@compiled
def _start_walk(s: State, even_without_room: bool) -> None:
    backfill.reset(s)
    s.call.held = 0
    limits.start_call(s)
    eligible.start_call(s)
    if s.call.schedulable or even_without_room:
        claims.start_walk(s)
        forecast(s)


@entry
def begin_shared(s: State, limit: int, caller: int, is_restricted: bool) -> None:
    """Start a call for one workflow, which is planned among those that are marked as present."""
    begin(s, limit, NONE, NONE, is_restricted)
    s.call.caller, s.call.caller_ready = caller, s.workflows[caller].ready


@compiled
def forecast(s: State) -> None:
    for word in range(s.pool.words):
        rows = s.without_capacity[word]
        while rows:
            queues.refresh_start(s, s.machines[64 * word + trailing_zeros(rows)])
            rows &= rows - 1
    for at in range(s.pool.shortlists):
        s.shortlists[at].is_stale = True
    if s.pool.has_scarce:
        scarcity.refresh_demand(s)
        for at in range(s.pool.bundles):
            bundles.measure_pressure(s, s.bundles[at])


@entry
def plan(s: State) -> int:
    """Continue the call, add to `s.proposals` and `s.stops`, and return why it stopped."""
    call = s.call
    if call.is_yet_to_preempt:
        if occupancy.is_short_of_room(s):
            return NEEDS_ROOM
        call.is_yet_to_preempt, call.preempts_last = False, preemption.find_stops(s, True)
        _start_walk(s, False)
    status = _place_all(s)
    if status == DONE and call.preempts_last and call.placed < call.limit:
        call.preempts_last = False
        _start_walk(s, True)
        preemption.find_stops(s, False)
    return status


@compiled
def _place_all(s: State) -> int:
    call = s.call
    while True:
        if call.task != NONE:
            task, offer = s.tasks[call.task], s.offers[call.choice]
            profile = s.profiles[task.profile]
            s.masks[profile.mask].decided += not call.gives_way
            has_choice = profile.has_choice
            slowdown = sizes.book_choice(s, task) if has_choice else 0.0
            if call.gives_way:
                order.give_way(s)
                callers.count_reached(s, task, -1)
            elif call.may_only_pass and offer.start > s.pool.now:
                limits.reserve(s, profile)
                profile.has_choice = False  # or the actor would be asked about each such task
            elif s.pool.hold and offer.start > s.pool.now:
                _hold_back(s, task, offer)
            else:
                _place(s, task, offer, slowdown)
            if has_choice:
                booking.book_least(s, task.profile)
            eligible.refresh_machine(s, offer.machine)
            if s.pool.shortlists:
                s.shortlists[s.machines[offer.machine].shortlist].is_stale = True
            call.task = NONE
        if not call.schedulable or call.placed == call.limit or callers.is_served(s):
            return DONE
        if occupancy.is_short_of_room(s):
            return NEEDS_ROOM
        row = claims.next_task(s)
        if row == NONE:
            return DONE
        callers.count_reached(s, s.tasks[row], 1)
        if s.tasks[row].not_before > s.pool.now or not limits.admits(s, s.tasks[row]):
            continue
        if not _find_offers(s, s.tasks[row]):
            limits.reserve(s, s.profiles[s.tasks[row].profile])
        else:
            call.task, call.by_actor, call.gives_way = row, False, False
            must_wait = choice.must_wait(s)
            if must_wait or not choice.choose(s, s.tasks[row]):
                rules.score(s, s.tasks[row])
                call.choice = rules.best_offer(s)
            if s.policy.pauses and not must_wait and callers.hands_out(s, s.tasks[row]):
                return PAUSED


@entry
def list_waiting(s: State, most: int) -> int:
    """Fill `s.waiting` with the first ready tasks, and return how many. Call `begin` first."""
    s.call.is_listing = True
    order.start_walk(s)
    for count in range(most):
        row = order.next_task(s)
        if row == NONE:
            return count
        task, waiting = s.tasks[row], s.waiting[count]
        waiting.workflow, waiting.task = task.workflow, row - s.workflows[task.workflow].first
        waiting.could_start = s.profiles[task.profile].longest >= 0
    return most


@entry
def find_useful_machines(s: State) -> None:
    """Set `s.named` to the machines with room for a task that may start. Call `begin` first."""
    for word in range(s.pool.words):
        s.named[word] = 0
    while s.call.schedulable:
        row = claims.next_task(s)
        if row == NONE:
            return
        task, profile = s.tasks[row], s.profiles[s.tasks[row].profile]
        if profile.longest >= 0 and task.not_before <= s.pool.now and limits.admits(s, task):
            eligible.add_with_room(s, task.profile, s.named)
            eligible.mark_unschedulable(s, profile)


@entry
def price(s: State, machine: int) -> float:
    """Return the price of running the current task on this machine for one second."""
    return cost.price(s, s.tasks[s.call.task], machine)


@entry
def record_terms(s: State) -> None:
    """Score the paused decision by `slack` again, and add its terms to `s.terms`."""
    choice.score_by_slack(s, s.tasks[s.call.task], True)


@compiled
def _find_offers(s: State, task: TaskRow) -> bool:
    pool, call, profile = s.pool, s.call, s.profiles[task.profile]
    if profile.longest >= 0 and profile.checked != call.version:
        eligible.refresh_profile(s, task.profile)
    call.runtime = cost.estimate(s, task)
    may_wait = s.policy.rule != KUBE and profile.may_wait
    reserves = may_wait and pool.has_capacities
    if not reserves and profile.longest < (0.0 if cost.varies_by_kind(s, task) else call.runtime):
        return False
    eligible.allow(s, profile)
    if reserves and not eligible.allows_any(s, s.reservable):
        may_wait = reserves = profile.may_wait = False
    is_steered = trials.avoid_doubted(s, task)
    if task.avoided_count:
        eligible.avoid_failures(s, task)
    elif task.claim == NONE and s.policy.rule != KUBE:  # kube-scheduler makes no trials
        is_steered |= trials.steer(s, task)
    if task.claim != NONE:
        claims.steer(s, task)
        is_steered = True
    if is_steered or task.avoided_count:
        call.summed_shortlists = 0
        if not reserves and not eligible.allows_any(s, s.with_room):
            return False
    else:
        shortlists.narrow(s, task)
    call.sized_offers, call.may_only_pass = 0, False
    if profile.has_choice:
        sizes.gather(s, task, may_wait)
    else:
        offers.gather(s, task, may_wait)
    return call.offers > 0


@compiled
def _hold_back(s: State, task: TaskRow, offer: Offer) -> None:
    if not limits.hold_back(s, task):
        return
    s.call.held += 1
    if s.pool.has_capacities:
        backfill.claim(s, task, offer)
        return
    queues.reserve(s, s.machines[offer.machine], offer.fetch + offer.run)
    profile = s.profiles[task.profile]
    if s.masks[profile.mask].decided >= HOLD_LOOKAHEAD:
        eligible.mark_unschedulable(s, profile)


@compiled
def _place(s: State, task: TaskRow, offer: Offer, slowdown: float) -> None:
    pool, call, machine = s.pool, s.call, s.machines[offer.machine]
    workflow, profile = s.workflows[task.workflow], s.profiles[task.profile]
    task.machine, task.number, task.speed = offer.machine, pool.assignments, machine.speed
    task.estimate, task.kind_run = call.runtime, cost.kind_run(s, task, machine, False)
    task.fetch, task.expected_finish = offer.fetch, offer.finish
    task.is_tight = slowdown > 0
    if task.is_tight:
        task.kind_run = offer.run
    task.default_cpu = cost.default_cpu(s, task.profile, offer.machine)
    needs = s.needs[task.profile * pool.resources :]
    task.cpu, task.memory = needs[CPU], needs[MEMORY]
    task.attempts += 1
    move(s, task, ASSIGNED)
    is_real = callers.hands_out(s, task)
    if is_real:
        trials.note_placement(s, task)
        shares.charge(s, task)
    else:
        call.limit += 1
    if not profile.ready:
        eligible.mark_unschedulable(s, profile)
    s.groups[workflow.group].served = pool.assignments
    pool.assignments += 1
    known_end = offers.earliest_end(s, workflow)
    workflow.bound = max(workflow.bound, offer.finish + task.tail / pool.top_speed)
    s.run.delay += max(workflow.bound - known_end, 0.0)
    workflow.ready_work -= task.runtime
    workflow.unassigned_work -= task.runtime
    pool.unassigned_work -= task.runtime

    seconds = offer.fetch + offer.run
    task.is_running = machine.has_capacity or machine.occupants < machine.slots
    scarcity.drop_unspent_time(machine)
    occupancy.join(s, call.task)
    task.due = pool.now + seconds if task.is_running else queues.extend(s, machine, seconds)
    share = cost.machine_share(s, task.profile, offer.machine)
    if machine.has_capacity:
        seconds *= share * machine.slots
    else:
        queues.refresh_start(s, machine)
    if is_real:
        _record_usage(machine, seconds, task.due, 1 - s.masks[profile.mask].share)
    _propose(s, task, offer, machine.price * share, slowdown)


@compiled
def _record_usage(machine: MachineRow, seconds: float, finish: float, selectivity: float) -> None:
    machine.work = USAGE_MEMORY * machine.work + seconds
    machine.constrained_work = USAGE_MEMORY * machine.constrained_work + seconds * selectivity
    extension = max(0.0, finish - machine.busy_until)
    machine.span = USAGE_MEMORY * machine.span + machine.slots * extension
    machine.busy_until = max(machine.busy_until, finish)


@compiled
def _propose(s: State, task: TaskRow, offer: Offer, price: float, slowdown: float) -> None:
    call, machine, workflow = s.call, s.machines[offer.machine], s.workflows[task.workflow]
    proposal = s.proposals[call.placed]
    proposal.workflow, proposal.task = task.workflow, call.task - workflow.first
    proposal.machine, proposal.start, proposal.finish = offer.machine, offer.start, offer.finish
    proposal.bound, proposal.price = workflow.bound, price
    proposal.fetch, proposal.kind_run = offer.fetch, task.kind_run
    proposal.work, proposal.span = machine.work, machine.span
    proposal.busy_until, proposal.constrained_work = machine.busy_until, machine.constrained_work
    request = s.needs[s.profiles[task.profile].as_requested * s.pool.resources :]
    proposal.cpu = task.cpu // s.pool.cpu_unit if task.cpu < request[CPU] else 0
    proposal.memory = task.memory // s.pool.memory_unit if task.memory < request[MEMORY] else 0
    proposal.slowdown = slowdown
    proposal.charged = task.charged
    proposal.least_used = shares.least_used(s, s.groups[workflow.group]) if task.charged else 0.0
    proposal.by_actor = call.by_actor
    call.placed += 1


@quick_entry
def totals(s: State) -> tuple[int, int]:
    """Count the call's proposals and its stops. Python is slow to read a record's fields."""
    return s.call.placed, s.call.stops


compile_entries()
