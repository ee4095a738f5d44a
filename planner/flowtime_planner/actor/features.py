"""What the actor sees of each candidate.

Every time is measured from now, in units of the task's own run on the fastest machine or of the
pool's typical critical path, and on a log scale. So one set of weights serves any fleet, unit of
time and uptime. Model files name their features: a feature that changes needs a new name.
"""

from math import isnan, log

import numpy as np

from flowtime_planner.actor.layout import CANDIDATE_FEATURES, CandidateFeatures
from flowtime_planner.actor.simd import clear
from flowtime_planner.schedule import cost, offers, order, scarcity
from flowtime_planner.schedule.cost import WHOLE, WHOLE_AREA
from flowtime_planner.tables.compiler import compiled
from flowtime_planner.tables.state import NONE, Offer, State, TaskRow, WorkflowRow

_ZERO = np.float32(0.0)
_NEW_UP_TO, _KNOWN_FROM, _LARGEST_BURST = 6, 12, 48  # arrivals
_UNKNOWN_SPREAD = 1.0  # of a type that has hardly run


@compiled
def scaled(ratio: float) -> np.float32:
    if not ratio > 0:
        return np.float32(0.0)
    return np.float32(np.log(np.float32(1.0 + min(ratio, 1e6))) * np.float32(0.5))


@compiled
def units(s: State) -> tuple[float, float]:
    """Return the task's run and a tenth of the typical critical path, at top speed and never 0."""
    pool_unit = max(0.1 * s.pool.typical_path / s.pool.top_speed, 1e-30)
    return s.call.runtime / s.pool.top_speed + 0.01 * pool_unit, pool_unit


@compiled
def describe(s: State, task: TaskRow) -> None:
    """Work out the candidates' features. If the task may give way, that is one more candidate."""
    call, rule_choice = s.call, 0
    if not call.power:
        _measure_power(s)
    _describe_shared(s, task)
    unit, pool_unit = units(s)
    for c in range(call.candidates):
        offer, own = s.offers[s.candidates[c]], s.own[c]
        tier = s.tiers[s.machines[offer.machine].tier]
        clear(own, CANDIDATE_FEATURES)
        _describe_offer(s, task, offer, own)
        _describe_needs(s, task, offer, own)
        # What the next task in need of such a machine finds, if this one takes it.
        left = min(tier.second, offer.finish) if s.candidates[c] == tier.offer else tier.soonest
        own.next_start_in_pool = scaled((min(tier.faster_soonest, left) - s.pool.now) / pool_unit)
        own.slack_regret = scaled(10 * (offer.score - s.offers[call.choice].score) / unit)
        own.tier_idle = np.float32(tier.idle / tier.slots)
        own.faster_idle = scaled(min(tier.faster_idle, 32.0))
        # An offer of another size is the rule's choice for that size.
        is_rules_choice = s.candidates[c] == call.choice
        own.is_rules_choice = np.float32(is_rules_choice or s.candidates[c] >= call.offers)
        rule_choice = c if is_rules_choice else rule_choice
    rival = order.rival(s, s.workflows[task.workflow])
    if rival != NONE:
        s.candidates[call.candidates], s.own[call.candidates] = call.choice, s.own[rule_choice]
        _describe_rival(s, task, s.tasks[rival], s.own[call.candidates])
        call.candidates += 1
    if s.shared.newness or s.shared.has_kinds or s.shared.is_guess:
        for c in range(call.candidates):
            _describe_situation(s, s.offers[s.candidates[c]], s.own[c])


@compiled
def spread_of(s: State, task: TaskRow) -> np.float32:
    """How far, in log runtime, the estimate of a task with no given runtime tends to be off."""
    return np.float32(min(s.trends[task.type].spread or _UNKNOWN_SPREAD, 2.0))


@compiled
def signal_of(task: TaskRow) -> np.float32:
    return _ZERO if isnan(task.signal) else np.float32(0.5 * min(max(task.signal, -4.0), 4.0))


@compiled
def _describe_situation(s: State, offer: Offer, own: CandidateFeatures) -> None:
    """Repeat a few features in columns that are 0 in other situations."""
    shared, departure = s.shared, np.float32(1.0) - own.is_rules_choice
    new, spread = shared.newness, shared.spread
    own.new_departure, own.new_regret = new * departure, new * own.slack_regret
    own.new_lateness, own.new_delay = new * own.lateness, new * own.delay
    own.new_wait, own.new_gives_way = new * own.wait, new * own.gives_way
    own.new_stake = new * departure * own.run_in_pool
    if shared.has_kinds:
        own.kind_departure, own.kind_regret = departure, own.slack_regret
        nominal, least = s.call.runtime / s.machines[offer.machine].speed, 0.01 * units(s)[0]
        own.kind_speedup = np.float32(0.5 * log((nominal + least) / (offer.run + least)))
    own.guess_departure, own.guess_gives_way = shared.is_guess * departure, spread * own.gives_way
    own.guess_wait, own.guess_lateness = spread * own.wait, spread * own.lateness


@compiled
def _newness(s: State) -> float:
    """From 1 to 0 as arrivals become many, and span a typical workflow's time.

    Until then the load says nothing: it looks the same whether a burst is over or will go on.
    """
    pool = s.pool
    by_count = (_KNOWN_FROM - pool.arrivals_seen) / (_KNOWN_FROM - _NEW_UP_TO)
    by_time = 2 - 2 * pool.arrivals_span / (10 * units(s)[1])
    by_time = min(by_time, 2 - 2 * pool.arrivals_seen / _LARGEST_BURST)
    return min(max(by_count, by_time, 0.0), 1.0)


@compiled
def _measure_power(s: State) -> None:
    """Set `call.power`. With capacities, it depends on how much room the live tasks take."""
    pool, call, work, area = s.pool, s.call, 0, 0
    call.power, call.ready = pool.power, 0
    for at in range(pool.profiles):
        profile = s.profiles[at]
        call.ready += profile.ready
        work += profile.work
        area += int(profile.work * (profile.weight / WHOLE) * pool.up)  # an int sums in any order
    if pool.has_capacities and area:
        call.power = pool.speeds * work / area


@compiled
def _work_left(s: State, workflow: WorkflowRow) -> float:
    """Return the seconds that the whole pool would take for the workflow's unassigned tasks."""
    if not s.pool.has_capacities:
        return workflow.unassigned_work / s.pool.power
    return workflow.area / WHOLE_AREA * workflow.total_work * s.pool.up / s.pool.speeds


@compiled
def _need(s: State, task: TaskRow) -> np.float32:
    return scaled(4 * cost.ready_weight(s, task.profile) / WHOLE * s.pool.up)


@compiled
def _describe_rival(s: State, task: TaskRow, rival: TaskRow, own: CandidateFeatures) -> None:
    pool_unit, top, theirs = units(s)[1], s.pool.top_speed, s.workflows[rival.workflow]
    path, mine = (rival.runtime + rival.tail) / top, _work_left(s, s.workflows[task.workflow])
    own.is_rules_choice, own.gives_way = _ZERO, np.float32(1.0)
    own.rival_work = scaled(10 * _work_left(s, theirs) / pool_unit) - scaled(10 * mine / pool_unit)
    own.rival_path = scaled(path / pool_unit)
    own.rival_spare = scaled((offers.earliest_end(s, theirs) - s.pool.now - path) / pool_unit)
    own.rival_runtime, own.rival_need = scaled(rival.runtime / top / pool_unit), _need(s, rival)
    s.shared.rival_fits = np.float32(s.profiles[rival.profile].longest >= rival.runtime)


@compiled
def _describe_needs(s: State, task: TaskRow, offer: Offer, own: CandidateFeatures) -> None:
    unit, pool_unit = units(s)
    pool, machine = s.pool, s.machines[offer.machine]
    own.waits = np.float32(offer.start > pool.now)
    if pool.has_bandwidths:
        own.fetch, own.fetch_in_pool = scaled(offer.fetch / unit), scaled(offer.fetch / pool_unit)
        own.kept = scaled(machine.kept_bytes / machine.bandwidth / pool_unit)
    if pool.cost_weight:
        price = pool.cost_weight * cost.price(s, task, offer.machine)
        own.price = scaled(price * (offer.fetch + offer.run) / unit)
    if pool.has_scarce:
        own.scarcity = np.float32(2 * scarcity.pressure(s, machine))
    if machine.has_capacity:
        own.share = np.float32(1 / machine.max_tasks)
        own.room_left = np.float32((machine.free_tasks - 1) / machine.max_tasks)
        size = machine.max_tasks * cost.ready_weight(s, task.profile) / WHOLE * pool.up
        own.machine_size = scaled(4 * size)


@compiled
def _describe_offer(s: State, task: TaskRow, offer: Offer, own: CandidateFeatures) -> None:
    unit, pool_unit = units(s)
    call, machine, tail = s.call, s.machines[offer.machine], task.tail / s.pool.top_speed
    wait, lateness = offer.start - s.pool.now, offer.finish - call.best_finish
    delay = offer.finish + tail - call.end  # where negative, the slack left over
    own.wait = scaled(wait / unit)
    own.speed = np.float32(machine.speed / s.pool.top_speed)
    own.lateness = scaled(lateness / unit)
    own.delay = scaled(delay / unit)
    own.spare = np.float32(scaled(-delay / unit) * 0.5)
    spare = max(call.end - tail - call.best_finish, 0.0)
    own.lateness_of_spare = scaled(4 * lateness / (spare + unit))
    own.wait_in_pool = scaled(wait / pool_unit)
    own.run_in_pool = scaled(offer.run / pool_unit)
    own.delay_in_pool = scaled(delay / pool_unit)
    own.is_idle = np.float32(machine.free_tasks >= 1)
    own.queue = scaled(min((machine.occupants + machine.queued) / machine.max_tasks, 16.0))
    own.utilisation = np.float32(min(1.0, machine.work / machine.span) if machine.span > 0 else 0.0)


@compiled
def _describe_shared(s: State, task: TaskRow) -> None:
    pool, call, shared, workflow = s.pool, s.call, s.shared, s.workflows[task.workflow]
    power = idle_power = backlog = slots = fetch = 0.0
    for at in range(call.offers):
        machine = s.machines[s.offers[at].machine]
        power += machine.speed * machine.max_tasks
        slots += machine.max_tasks
        idle_power += machine.speed * machine.free_tasks
        backlog += machine.speed * machine.max_tasks * (s.offers[at].start - pool.now)
        fetch = max(fetch, s.offers[at].fetch)
    for at in range(call.summed_shortlists):
        rest = s.shortlists[at]
        speed = s.machines[rest.first].speed
        power, slots = power + speed * rest.slots, slots + rest.slots
        idle_power, backlog = idle_power + speed * rest.idle, backlog + speed * rest.backlog
    unit, pool_unit = units(s)
    top, siblings = pool.top_speed, workflow.ready_work - call.runtime
    shared.runtime_in_pool = scaled(call.runtime / top / pool_unit)
    shared.tail_in_pool = scaled(task.tail / top / pool_unit)
    shared.spare_in_pool = scaled((call.end - call.best_finish - task.tail / top) / pool_unit)
    shared.siblings = np.float32(scaled(siblings / top / unit) * 0.5)
    shared.siblings_in_pool = scaled(10 * siblings / power / pool_unit)
    shared.children = scaled(min(float(task.child_count), 32.0))
    shared.critical_path_in_pool = scaled(workflow.critical_path / top / pool_unit)
    shared.unassigned_in_pool = scaled(10 * workflow.unassigned_work / power / pool_unit)
    shared.load = np.float32(min(pool.work_rate / call.power, 1.5))
    shared.idle_share = np.float32(idle_power / power)
    shared.backlog_in_pool = scaled(backlog / power / pool_unit)
    shared.all_unassigned_in_pool = scaled(pool.unassigned_work / call.power / pool_unit)
    shared.live_workflows = scaled(min(8 * pool.live / slots, 64.0))
    shared.slots = np.float32(scaled(min(slots, 256.0)) * 0.5)
    shared.mean_speed = np.float32(power / slots / top)
    shared.hold, shared.capacities = np.float32(pool.hold), np.float32(pool.has_capacities)
    shared.need = _need(s, task) if pool.has_capacities else _ZERO
    shared.choosiness = np.float32(1 - s.masks[s.profiles[task.profile].mask].share)
    shared.work_left_in_pool = scaled(10 * _work_left(s, workflow) / pool_unit)
    shared.inputs = scaled(fetch / unit)
    shared.estimate_error, shared.rival_fits = np.float32(3 * pool.error), _ZERO
    shared.held = np.float32(min(call.held, 16) / 16)
    shared.waiting_workflows = scaled(min(pool.queued_workflows - 1.0, 64.0))
    shared.ready_tasks = scaled(min((call.ready - call.placed - 1) / slots, 64.0))
    shared.newness = np.float32(_newness(s))
    shared.new_load = shared.newness * shared.load
    shared.has_kinds = np.float32(cost.varies_by_kind(s, task))
    shared.is_guess = shared.signal = shared.spread = _ZERO
    if isnan(task.given):
        shared.is_guess = np.float32(1.0)
        shared.signal, shared.spread = signal_of(task), spread_of(s, task)
    has_choice = s.profiles[task.profile].has_choice
    shared.busy_cores = np.float32(call.busy_cores if has_choice else 0.0)
    shared.busy_memory = np.float32(call.busy_memory if has_choice else 0.0)
