"""The schema of the planner's tables. Times are the pool's, and work is seconds at speed 1.

Rows refer to each other by number, or NONE. Most tables copy the pool's facts, and the rest are
working space. The "current task" is the one that a call is deciding on.
"""

import numpy as np

from flowtime_planner.actor import layout
from flowtime_planner.tables.rows import Row, Table, Tables

NONE = -1

BLOCKED, READY, ASSIGNED, ENDED = range(4)
SLOTS, CPU, MEMORY = range(3)  # the first of a pool's resources

CONTENDER_DIGITS = 4
MAX_RESERVATIONS = 2**CONTENDER_DIGITS  # on one machine
MAX_CLAIMS = 256  # tasks that wait for preempted ones to stop
MAX_STOPS = 1024  # in one call
BLOCK_SIZES = 32  # a workflow's rows are blocks of tasks and of links, each a power of two long


class StaticTask(Row):
    """What is known of a task before it runs. `tasks.admit` copies it to a `TaskRow`."""

    runtime: float
    true_runtime: float  # its runtime in `play`, or NaN to use the estimate
    tail: float  # the longest path from its children to the workflow's end
    shortest_tail: float
    by_position: int  # the index of the task that has this position in the workflow's order
    profile: int
    type: int
    given: float  # its runtime as it was given, or NaN
    child_count: int
    parent_count: int
    kind_count: int
    is_skipped: bool
    is_noop: bool
    wait: float
    true_cores: float  # what `play` makes it use, or NaN
    true_peak: float


class Link(Row):
    """An edge and its bytes (NaN if not given), or a kind of machine and the task's seconds on it.

    A task's links are its children and its parents, highest rank first, then its estimated runtimes
    by kind, then its true ones. An edge's target is a task's index within the workflow.
    """

    target: int
    amount: float


class TaskRow(Row):
    status: int
    profile: int
    before: int  # its neighbours in its machine's list of occupants, or in the queue
    after: int
    due: float  # when it should end, by what was known when it started
    estimate: float  # its runtime as known when it was assigned
    kind_run: float  # NaN unless that machine's kind has a runtime of its own
    fetch: float
    speed: float
    expected_finish: float
    number: int  # its assignment's serial number in the pool
    default_cpu: int  # the cpu that it is booked because it names no resources
    cpu: int  # what it is booked, apart from that; its profile's needs may have changed since
    memory: int
    weight: int  # the share of the pool that it is booked, over `cost.WHOLE`
    first_profile: int  # `profile` becomes this one's `as_requested` if it runs out of memory
    true_cores: float
    true_peak: float
    is_tight: bool  # it is booked fewer cores than its size; only `play` reads this
    machine: int  # where it is, or where it finished
    is_running: bool  # it occupies its machine, and is not in the queue
    given: float
    workflow: int
    runtime: float
    true_runtime: float
    tail: float
    shortest_tail: float
    signal: float  # what it passes on to its children, or NaN: see the core's `ancestors`
    rank: float
    higher: int  # its subtrees while it is ready: see `ranking`
    lower: int
    position: int
    by_position: int
    type: int
    links: int
    spare_links: int  # free rows before its links, for the children that it may yet get
    child_count: int
    parent_count: int
    kind_count: int
    open_parents: int  # parents yet to finish; only `play` keeps this
    is_skipped: bool  # it will not run, so `play` ends it as soon as its parents have ended
    run_end: int  # the next position in its workflow's order whose task has another profile
    is_noop: bool  # `play` ends it `wait` seconds after its parents
    wait: float
    output_bytes: float
    ready_at: float
    not_before: float
    attempts: int
    started_at: float  # only `play` keeps this
    avoided: int  # its first row in `State.avoided`: decliners, then machines it left, last first
    declined_count: int
    avoided_count: int  # the machines that declined it, plus those that it left
    declined_until: float
    avoids_until: float
    first_tried: int  # the number of its first assignment
    charged: int  # the weight that it adds to its group's `held`
    price: float  # per second; only `play` keeps this
    claim: int  # the machine on which tasks were preempted for it, or NONE
    preemptions: int  # kept only for a preemptible workflow
    is_stopping: bool
    is_preempted: bool  # it is stopping, and will then be ready again


class WorkflowRow(Row):
    group: int
    priority: int
    sort_key: float  # orders `State.workflow_queue`; lower goes first
    call_key: float  # the sort key in this call, which rises if the workflow gives way
    number: int
    is_queued: bool
    is_dirty: bool  # it has changed, so its sort key is out of date
    is_live: bool
    is_present: bool  # It is planned in this call. This holds only while `CallRow.caller` is set.
    is_reranked: bool  # its ranks are revised, as it grows or some of its tasks have no runtime
    ranking: int  # the root of its ready tasks, if so
    first: int  # the row of its first task
    task_count: int
    links: int
    links_end: int  # the first row of its block of links that no task uses
    block: int  # its size class, as an index into `State.free_blocks`
    next_free: int
    ready: int
    remaining: int
    area: int  # summed over its unassigned tasks: see `cost.area`
    submitted_at: float
    critical_path: float
    total_work: float  # rounded up to a power of two if it has stored ranks, so `area` stays right
    unassigned_work: float
    unknown_work: float  # the expected work of tasks that it has yet to add
    ready_work: float
    bound: float  # the earliest that it can end, given the assignments so far
    max_running: int  # 0 for no limit
    assigned: int
    held_back: int  # its tasks that wait for a machine,
    held_back_in: int  # in the call with this `CallRow.serial`
    has_holds: bool
    outcome: int  # its index in `State.ends`
    first_span: int
    is_preemptible: bool
    due: float  # the time of its deadline, or infinity
    is_urgent: bool  # this and the next two are set for each walk: see `deadlines`
    work_left: float
    spare: float


class MachineRow(Row):
    start: float  # when one more task could start; set only without a capacity
    speed: float
    slots: int
    occupants: int
    tier: int
    shortlist: int
    bundle: int  # 0 if it is in none
    first_end: float  # none of its tasks is expected to end sooner; out of date once it is past
    first_due: float  # is set with `first_end`
    asked: int  # the last profile that its forecast was searched for, or NONE,
    answer: float  # and the time at which that fits
    has_capacity: bool
    is_stale: bool  # its forecast must be made again
    is_reserved: bool  # this call has held back a task to wait for it
    reservations: int  # how many this call has made on it
    default_cpu: int  # the cpu that it books for a task that names no resources
    cores: int  # its cpu, rounded up
    scarce: int  # a bit for each resource that it has and some other machine lacks
    steps: int  # where its forecast starts in `State.times`
    step_count: int
    valid_from: float  # its forecast is valid between these two times
    valid_until: float
    bandwidth: float
    local_bytes: float  # the current task's inputs that are already here
    kept_bytes: float  # the current task's outputs that would not have to move from here
    max_tasks: float  # how many tasks like the current one fit on it when it is empty
    free_tasks: float  # how many more of them fit now
    kind: int
    price: float  # per second
    trial_at: float  # it is set aside until then; minus infinity if it is not
    has_failed: bool  # its last task failed
    up_from: int  # the number of the pool's first assignment since it last came up
    movable: int  # the next queued task that `rebalance` will look at
    backlog: float
    demand: int  # the live work that has few other machines: see `scarcity`
    queued: int
    last_occupant: int
    first_queued: int
    last_queued: int
    most_steps: int
    idle_since: float
    work: float  # the run time of its recent assignments, as a decaying sum
    span: float  # the slot time that they were spread over, likewise
    busy_until: float  # when the last of them ends
    constrained_work: float  # the part of `work` from tasks that had few other machines
    least_overrun: float  # of its overdue tasks; this and the next two hold during `preemption`
    kept_from: float  # the first start that a waiting task has reserved,
    kept_for: int  # and the highest priority that has done so


class ProfileRow(Row):
    """A class of tasks that all have the same constraints and requests."""

    ready: int
    longest: float  # the longest runtime that could start now; negative if none could
    checked: int  # the `CallRow.version` at which `longest` was computed
    mask: int
    constraints: int  # Profiles with the same number differ only in their needs and holds.
    names_nothing: bool  # it names no resources, so it is booked a machine's `default_cpu`
    asks_nothing: bool  # every amount that it names is 0
    asks: int  # a bit for each resource that it needs, as in `MachineRow.scarce`
    may_wait: bool  # some machine of its mask may still be waited for in this call
    weight: int  # the share of the pool that one such task requests, in units of 1 / `cost.WHOLE`
    sizing: int  # in `State.sizes`, or NONE if they are always booked their request
    as_requested: int  # the profile whose needs are their request: see `booking`
    has_choice: bool  # the actor chooses their size in this call
    work: int  # the runtimes of such tasks that have not ended, in milliseconds
    special_needs: int  # a bit for each of their traits that is a need: see `Doubt`
    least_loss: float  # no less work would be lost by preempting for such a task, in this search
    holds: int  # in `State.holds`
    hold_count: int
    blocked_in: int  # the `CallRow.serial` of the last call in which their holds were not free
    reserved_in: int  # the `CallRow.serial` of the last call in which one reserved its holds


class Hold(Row):
    limit: int
    count: int


class LimitRow(Row):
    total: int
    held: int
    reserved: int  # in this call, for tasks that wait


class MaskRow(Row):
    """A set of machines that some profiles may use. Its bits are in `State.mask_bits`."""

    share: float  # the fraction of the machines that are up that it contains
    demand: int
    demand_applied: int
    decided: int  # how many of its tasks this call has placed or held back
    kept_bytes: float


class GroupRow(Row):
    share: float
    allocated: int  # the summed weights of its assigned tasks
    served: int  # its last assignment's number
    live: int
    upcoming: int  # its first position in the workflow queue that this call has not reached
    is_named: bool
    used: float  # this and the next three are the core's `GroupUse`
    used_when_served: float
    held: int
    used_at: float
    least_used: float  # this and the next are set for each walk: see `shares`
    past: float  # its use, in the unit of `allocated`


class TypeRow(Row):
    runtime: float  # NaN if none has been measured
    factor: float  # the correction that multiplies given runtimes
    kind_count: int  # how many rows it has in `State.type_kinds`
    compare_with: int  # the machine that its next task should keep off, or NONE


class SizeRow(Row):
    """The core's `UseRecord` for one type and request."""

    cpu: int  # its size in thousandths, or 0 for the request
    memory: int
    requested_cores: float
    requested_bytes: float
    core_count: int  # in `State.cores`
    peak_count: int  # in `State.peaks`
    held_in_a_row: int
    was_killed: bool
    runs: int
    kills: int
    tight_memory: int


class TrendRow(Row):
    """A type's `Trend`, as the core has it."""

    log_mean: float
    low: float
    high: float
    intercept: float
    slope: float
    lift: float
    spread: float


class Sample(Row):
    """Sorted values in `State.sample_values`, from which a forecast draws."""

    first: int
    count: int


class Doubt(Row):
    """A machine that fails the tasks with one trait, or that has been measured as slow."""

    machine: int
    type: int  # the type of the tasks that it fails, or NONE for any
    need: int  # the bit that their `special_needs` have, or 0 for any
    trial_at: float
    backoff: float  # 0 unless the doubt is about speed: see the core's `SpeedRecord`
    used_at: float


class HeapEntry(Row):
    """An item of a heap. Items are ordered by their first six fields."""

    priority: int
    share: float
    served: int
    sort_key: float
    number: int
    tie: int
    row: int
    following: int  # for a cursor, the position in the workflow queue to visit next


class Offer(Row):
    """When one machine would run the current task, and the rule's score for that."""

    machine: int
    start: float
    fetch: float
    run: float
    finish: float
    score: float


class Booking(Row):
    """What an offer books of the current task's cores and memory, in the units of `needs`."""

    cpu: int
    memory: int
    slowdown: float  # expected, or 0 if these are no fewer cores than its size
    level: int  # see `sizes`


class Shortlist(Row):
    """The three best machines of one speed, and sums over the others. See `shortlists`.

    With capacities it is a family's: `first` is its first machine, and `picks` sets the sums.
    """

    is_stale: bool
    first: int
    second: int
    later: int
    slots: float
    idle: float
    backlog: float


class Bundle(Row):
    """The machines of one family in one word of a bit set. See `bundles`."""

    word: int
    members: int
    is_stale: bool
    free_share: int  # the sum of their `State.free_shares`
    roomiest: int
    least_pressure: float
    first_end: float  # this and the next are the least of its machines'
    first_due: float


class Reservation(Row):
    profile: int
    cpu: int
    memory: int
    start: float
    finish: float


class Proposal(Row):
    workflow: int
    task: int  # counted from its workflow's first
    machine: int
    start: float
    finish: float
    bound: float
    fetch: float
    kind_run: float
    price: float
    cpu: int  # this and the next are in thousandths, or 0 if it is booked its request
    memory: int
    slowdown: float
    charged: int
    least_used: float
    work: float  # this and the next three are the machine's values after the assignment
    span: float
    busy_until: float
    constrained_work: float
    by_actor: bool


class Stop(Row):
    """A task to preempt, and the task that it makes room for. Both count from their first."""

    workflow: int
    task: int
    for_workflow: int
    for_task: int


class WaitingRow(Row):
    workflow: int
    task: int
    could_start: bool


class Tier(Row):
    """Machines of one speed, or of close speeds, among the offers."""

    offer: int  # the tier's best offer by `slack`
    score: float
    slots: float
    idle: float
    soonest: float
    second: float
    faster_idle: float  # the free room in this tier and in all faster ones
    faster_soonest: float


class ArrivalRow(Row):
    at: float
    static_tasks: int
    task_count: int
    links: int
    link_count: int
    critical_path: float
    total_work: float
    priority: int
    max_running: int
    deadline: float  # infinity for none
    is_preemptible: bool
    group: int
    number: int
    typical_path: float  # the pool's typical critical path after this arrival
    work_rate: float
    arrivals_seen: int
    arrivals_span: float
    outcome: int
    first_span: int


class SpanRow(Row):
    machine: int
    start: float
    finish: float


class PoolRow(Row):
    now: float
    unassigned_work: float
    typical_path: float
    work_rate: float
    arrivals_seen: int
    arrivals_span: float  # the seconds over which they came
    mean_runtime: float
    error: float  # the mean error of its estimates, as in the core's `RuntimeBook`
    live: int
    assignments: int
    hold: bool  # the dispatch is `hold`: a task that cannot start now is held back
    by_rank: bool
    by_arrival: bool  # ready tasks go first in, first out
    is_played: bool
    cost_weight: float
    salt: int
    share_memory: float
    deadlines: int  # how many live workflows have one
    preemptible: int  # how many live workflows are
    lowest_preemptible: int  # none of those has a lower priority
    max_preemptions: int
    claims: int

    machines: int  # counts rows, so it includes machines that are down or deleted
    words: int  # the length of a bit set of machines
    up: int
    resources: int
    top_speed: float
    power: float  # speed times slots, summed
    speeds: float  # the sum of the speeds of the machines that are up
    cpu_unit: int  # a thousandth, as `needs` and `capacities` count it
    memory_unit: int
    has_sizes: bool
    has_capacities: bool
    has_bandwidths: bool
    has_prices: bool
    has_scarce: bool
    has_scarce_resources: bool
    shortlists: int  # 0 in a small pool, or where machines differ in more than speed
    families: int  # 0 unless the pool is large and has capacities
    bundles: int
    ends_as_of: float  # the time of the last call, up to which `first_end`s were worked out
    has_failures: bool
    has_noops: bool
    doubts: int
    limits: int

    profiles: int
    masks: int
    workflows: int
    tasks: int
    links: int
    steps: int
    largest_forecast: int
    step_room: int
    sorting_room: int
    task_room: int
    link_room: int
    workflow_room: int
    queued_workflows: int
    dirty: int


class PolicyRow(Row):
    rule: int
    from_last_finish: bool
    is_actor: bool
    reads_graph: bool
    chooses_sizes: bool
    left_to_rule: int  # bits from `names.DECISION_KINDS`
    neighbours: int
    temperature: float
    explores: bool
    pauses: bool  # `plan` returns to Python at each decision, before it acts on it
    observes: bool  # the actor's input is computed even when a rule decides


class CallRow(Row):
    limit: int
    only_workflow: int
    only_task: int
    caller: int  # the workflow that this call is for, if others are planned with it; else NONE
    caller_ready: int  # its tasks that the walk has yet to reach
    is_restricted: bool  # only the machines in `State.named` may be used
    is_fair: bool  # several groups are waiting
    cursors: int
    serial: int  # rises with each call
    is_listing: bool  # the walk only lists tasks, so it skips none
    version: int  # rises whenever room changes
    schedulable: int  # how many profiles may still be given a machine
    placed: int
    held: int  # how many tasks it has held back
    gave_way: int
    power: float  # the work that the pool does in a second; 0 until the actor needs it
    ready: int

    is_yet_to_preempt: bool  # this and the next say which of `preemption`'s searches are to come
    preempts_last: bool
    lowest_stoppable: int  # the lowest priority of a task that may be preempted
    stops: int
    claims: int  # those that the walk began with
    claims_reached: int
    next_unclaimed: int  # a task that the walk has reached and has yet to give, or NONE

    task: int  # the current task, or NONE
    runtime: float
    offers: int
    sized_offers: int  # these follow the others in `State.offers`: see `sizes`
    may_only_pass: bool  # it fits nowhere at its size, and may not wait for a machine
    crowding: float  # what is booked, plus what ready tasks request, as a share of the pool
    busy_cores: float  # this and the next are the shares of the pool that are booked
    busy_memory: float
    summed_shortlists: int  # how many shortlists have machines that were summed, and not scored
    best_finish: float
    end: float  # the earliest that its workflow could end
    choice: int  # an index into `State.offers`
    gives_way: bool  # the actor chose to let the next workflow go first
    candidates: int
    branches: int
    by_actor: bool


class RunRow(Row):
    """The progress and the totals of `play`."""

    is_calling: bool
    keeps_spans: bool
    batches: bool  # One call follows all that happens at one instant.
    is_forecast: bool  # Runtimes are drawn, and tasks wait out their delays and pauses.
    is_interrupted: bool  # Another thread sets this, and `play` then pauses.
    passes_signals: bool  # Tasks with no runtime are estimated from their ancestors.
    draw: int
    tail_slope: float  # as in the core's `RuntimeBook`
    arrivals: int
    arrived: int
    running: int
    timers: int
    decisions: int
    fallbacks: int  # decisions that the actor left to the rule
    kills: int
    last_end: float
    cost: float
    delay: float  # how much later the workflows end than they could have, as far as is known


class State(Tables):
    pool: PoolRow
    policy: PolicyRow
    call: CallRow
    run: RunRow

    tasks: Table[TaskRow]
    links: Table[Link]
    workflows: Table[WorkflowRow]
    free_blocks: Table[int]
    avoided: Table[int]
    profiles: Table[ProfileRow]
    needs: Table[int]  # for each profile, each resource
    holds: Table[Hold]
    limits: Table[LimitRow]
    totals: Table[float]  # the pool's amount of each resource
    sizes: Table[SizeRow]
    cores: Table[float]  # for each size, the latest reports, oldest first; only `play` has these
    peaks: Table[float]
    largest: Table[float]
    masks: Table[MaskRow]
    mask_bits: Table[int]
    groups: Table[GroupRow]
    types: Table[TypeRow]
    trends: Table[TrendRow]  # for each type
    type_kinds: Table[Link]  # for each type, its measured runtimes at speed 1 on a few kinds

    machines: Table[MachineRow]
    up: Table[int]
    without_capacity: Table[int]
    capacities: Table[int]  # for each machine, each resource
    free: Table[int]  # laid out the same: each capacity less what is in use
    overdrafts: Table[int]  # laid out the same: see `occupancy.OVERDRAFT`
    times: Table[float]  # the machines' forecasts: see `queues` and `timelines`
    rooms: Table[int]  # for each of those times, each resource

    ready: Table[int]  # a bit for each position in each workflow's order
    workflow_queue: Table[int]  # the workflows that have ready tasks: see `order`
    dirty: Table[int]
    cursors: Table[HeapEntry]
    sorting: Table[HeapEntry]
    heads: Table[int]  # the first queued workflow of each group

    named: Table[int]
    with_room: Table[int]  # the machines that may have room for some ready task
    reservable: Table[int]  # the machines that one more task may wait for
    reserved: Table[int]  # the machines with a capacity on which this call has reserved room
    draining: Table[int]  # those on which a reservation has slipped, so that none is backfilled
    contenders: Table[
        int
    ]  # for each word of machines, each binary digit of a count: see `backfill`
    doubts: Table[Doubt]
    not_set_aside: Table[int]
    last_succeeded: Table[int]  # the machines whose last task did not fail
    allowed: Table[int]  # the machines that the current task may use
    narrowed: Table[int]
    least_need: Table[int]
    shortlists: Table[Shortlist]
    speed_bits: Table[int]  # for each shortlist, all the machines of its speed
    families: Table[int]  # where each one's bundles begin, and then where the last one's end
    bundles: Table[Bundle]
    most_free: Table[int]  # for each bundle, each resource
    least_free: Table[int]
    free_shares: Table[int]  # for each machine, the least that is free of its slots, cpu and memory
    picked: Table[int]
    offers: Table[Offer]
    bookings: Table[Booking]  # of the offers at the task's size, and then of each sized offer
    terms: Table[float]  # each of `names.SLACK_TERMS` for each offer, filled only to explain
    reservations: Table[Reservation]  # `MAX_RESERVATIONS` rows for each machine
    proposals: Table[Proposal]
    waiting: Table[WaitingRow]
    claims: Table[int]  # the tasks that have a `claim`, among some that had one
    stops: Table[Stop]
    spare: Table[int]  # for each machine, each resource: see `victims`

    weights: Table[np.float32]
    tiers: Table[Tier]
    candidates: Table[int]  # indices into `offers`
    own: Table[layout.CandidateFeatures]
    shared: layout.SharedFeatures
    nodes: Table[layout.NodeFeatures]
    hosts: Table[int]  # for each node, the machine that has its output, if that matters
    bounds: Table[int]
    layers: Table[np.float32]
    sources: Table[int]
    scores: Table[np.float32]

    static_tasks: Table[StaticTask]
    static_links: Table[Link]
    arrivals: Table[ArrivalRow]
    running: Table[HeapEntry]
    timers: Table[HeapEntry]  # of `noop` tasks
    samples: Table[Sample]  # `draws.SAMPLES` rows for each type
    sample_values: Table[float]
    ends: Table[float]
    spans: Table[SpanRow]

    def make_room(self, tasks: int = 0, links: int = 0) -> None:
        """Lengthen the tables for a workflow of this size, and for the next forecast."""
        pool = self.pool
        pool.task_room = len(self.reserve("tasks", pool.tasks + 2 * tasks + 1))
        pool.link_room = len(self.reserve("links", pool.links + 2 * links + 2))
        pool.workflow_room = len(self.reserve("workflows", pool.workflows + 1))
        pool.step_room = len(self.reserve("times", pool.steps + 4 * pool.largest_forecast + 64))
        pool.sorting_room = len(self.reserve("sorting", 4 * pool.largest_forecast + 64))
        for name, length in (
            ("ready", pool.task_room // 64 + 1),
            ("workflow_queue", pool.workflow_room),
            ("dirty", pool.workflow_room),
            ("heads", pool.workflow_room),
            ("cursors", pool.task_room + 2 if pool.by_arrival else 2 * pool.workflow_room + 2),
            ("rooms", pool.step_room * pool.resources if pool.has_capacities else 0),
            ("running", pool.task_room + 2 if pool.is_played else 0),
            ("timers", pool.task_room + 2 if pool.is_played and pool.has_noops else 0),
        ):
            self.reserve(name, length)
