"""The planner's tables. Times are the pool's; work is in seconds at speed 1."""

import numpy as np

from flowtime_planner.actor import layout
from flowtime_planner.tables.rows import Row, Table, Tables

NONE = -1

BLOCKED, READY, ASSIGNED, ENDED = range(4)
SLOTS, CPU, MEMORY = range(3)  # the first of a pool's resources

MAX_RESERVATIONS = 16  # on one machine
BLOCK_SIZES = 32  # a workflow's rows are blocks of tasks and of links, each a power of two long


class StaticTask(Row):
    """What is known of a task before it runs."""

    runtime: float
    true_runtime: float  # what `play` makes it take, or NaN for its estimate
    tail: float
    shortest_tail: float
    by_position: int  # the task that is taken in this place of its workflow's order
    profile: int
    type: int
    given: float  # its runtime as it was given, or NaN
    child_count: int
    parent_count: int
    kind_count: int
    is_skipped: bool


class Link(Row):
    """An edge and its bytes (NaN if not given), or a kind of machine and the task's seconds on it.

    A task's links are its children and its parents, highest rank first, then its kinds as
    estimated, then its kinds as they truly are. Tasks are counted from their workflow's first.
    """

    target: int
    amount: float


class TaskRow(Row):
    status: int
    profile: int
    before: int  # its neighbours among its machine's occupants, or in its queue
    after: int
    due: float
    estimate: float  # its runtime as known when it was assigned
    kind_run: float  # NaN unless that machine's kind has a runtime of its own
    fetch: float
    speed: float
    expected_finish: float
    number: int  # of its assignment
    default_cpu: int  # what it holds of its machine because it names no resources
    machine: int  # where it is, or where it finished
    is_running: bool
    given: float
    workflow: int
    runtime: float
    true_runtime: float
    tail: float
    shortest_tail: float
    position: int
    by_position: int
    type: int
    links: int
    child_count: int
    parent_count: int
    kind_count: int
    open_parents: int  # parents yet to finish; only `play` keeps this
    is_skipped: bool  # it will not run, so `play` ends it as soon as its parents have ended
    output_bytes: float
    ready_at: float
    not_before: float
    attempts: int
    started_at: float  # likewise only in `play`
    avoided: (
        int  # in `State.avoided`: the machines that declined it, then those it left, last first
    )
    declined_count: int
    avoided_count: int  # of both
    declined_until: float
    avoids_until: float
    first_tried: int  # the number of its first assignment


class WorkflowRow(Row):
    group: int
    priority: int
    sort_key: float  # where it stands in the line: lower goes first
    call_key: float  # the same in this call, unless it has given way
    number: int
    is_queued: bool
    is_dirty: bool
    is_live: bool
    first: int
    task_count: int
    links: int
    block: int  # the size of its rows, as a place in `State.free_blocks`
    next_free: int
    ready: int
    remaining: int
    area: int  # of its unassigned tasks: see `cost.area`
    submitted_at: float
    critical_path: float
    total_work: float
    unassigned_work: float
    unknown_work: float  # expected of tasks that it has yet to add
    ready_work: float
    bound: float
    outcome: int  # its place among `play`'s results
    first_span: int


class MachineRow(Row):
    start: float  # of one more task, in this call; only without a capacity
    speed: float
    slots: int
    occupants: int
    tier: int
    shortlist: int
    has_capacity: bool
    is_stale: bool  # its forecast must be made again
    is_reserved: bool  # a task waits for it in this call
    is_draining: bool  # a reservation on it has slipped, so nothing is backfilled in this call
    reservations: int  # in this call
    contenders: int  # the tasks that this call has kept back, and that could have used it
    default_cpu: int  # what a task that names no resources would hold of it
    cores: int  # its cpu, rounded up
    scarce: int  # a bit for each resource that it has and some other machine lacks
    steps: int  # where its forecast starts in `State.times`
    step_count: int
    valid_from: float  # its forecast holds between these times
    valid_until: float
    bandwidth: float
    local_bytes: float  # of the task in hand: its inputs that are here
    kept_bytes: float  # and its outputs that could stay here
    max_tasks: float  # how many such tasks it could hold,
    free_tasks: float  # and how many more
    kind: int
    price: float  # a second
    trial_at: float  # it is set aside until then; minus infinity if it is not
    has_failed: bool  # its last task did
    up_from: int  # the number of the pool's first assignment since it last came up
    movable: int  # see `rebalance`
    backlog: float
    demand: int  # see `scarcity`
    queued: int
    last_occupant: int
    first_queued: int
    last_queued: int
    most_steps: int
    idle_since: float
    work: float  # fading sums over its recent assignments: their runs,
    span: float  # the slot time that they were spread over,
    busy_until: float  # when the last of them ends,
    constrained_work: float  # and the runs of those that had few other machines


class ProfileRow(Row):
    """Tasks that need the same of a machine."""

    ready: int
    longest: float  # the longest runtime that could start now; negative if none could
    checked: int  # the `CallRow.version` for which that holds
    mask: int
    names_nothing: bool  # so it holds a machine's `default_cpu`
    asks_nothing: bool  # every amount that it names is 0
    asks: int  # a bit for each resource that it needs, as in `MachineRow.scarce`
    may_wait: bool  # some machine of its mask may still be waited for in this call
    weight: int  # the share of the pool that one of them holds, over `cost.WHOLE`
    work: int  # of those that have not ended, in milliseconds
    special_needs: int  # a bit for each of their traits that is a need: see `Doubt`


class MaskRow(Row):
    """A set of machines that some profiles may use. Its bits are in `State.mask_bits`."""

    share: float  # of the pool's power
    demand: int
    demand_applied: int
    decided: int  # its tasks that this call has placed or kept back
    kept_bytes: float


class GroupRow(Row):
    share: float
    allocated: int
    served: int  # its last assignment's number
    live: int
    upcoming: int  # the first place in the line that this call's walk has not reached


class TypeRow(Row):
    runtime: float  # NaN if none has been measured
    factor: float  # for given runtimes
    kind_count: int  # in `State.type_kinds`
    compare_with: int  # the machine that its next task should keep off, or NONE


class Doubt(Row):
    """A machine that fails the tasks with one trait, or that has been measured as slow."""

    machine: int
    type: int  # of the tasks that it fails, or NONE for any
    need: int  # the bit that their `special_needs` have, or 0 for any
    trial_at: float
    backoff: float  # 0 unless the doubt is about speed: see the core's `SpeedRecord`
    used_at: float


class HeapEntry(Row):
    """In a heap, ordered by its first six fields."""

    priority: int
    share: float
    served: int
    sort_key: float
    number: int
    tie: int
    row: int
    following: int


class Offer(Row):
    """What one machine would do with the task in hand."""

    machine: int
    start: float
    fetch: float
    run: float
    finish: float
    score: float


class Shortlist(Row):
    """Of the machines of one speed: three of them, and sums over the rest."""

    is_stale: bool
    first: int
    second: int
    later: int
    slots: float
    idle: float
    backlog: float


class Reservation(Row):
    profile: int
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
    work: float  # this and the next three are the machine's, afterwards
    span: float
    busy_until: float
    constrained_work: float
    by_actor: bool


class WaitingRow(Row):
    workflow: int
    task: int
    could_start: bool


class Tier(Row):
    """Machines of one speed, or of close speeds, among the offers."""

    offer: int  # the best by `slack`
    score: float
    slots: float
    idle: float
    soonest: float
    second: float
    faster_idle: float  # with its own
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
    group: int
    number: int
    typical_path: float  # the pool's, once this has arrived
    work_rate: float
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
    mean_runtime: float
    error: float  # of its estimates, as in the core's `RuntimeBook`
    live: int
    assignments: int
    hold: bool
    by_rank: bool
    by_arrival: bool  # ready tasks go first in, first out
    is_played: bool
    cost_weight: float
    salt: int

    machines: int  # rows, with those that are down or gone
    words: int  # in a set of machines
    up: int
    resources: int
    top_speed: float
    power: float  # speed times slots, summed
    speeds: float  # summed
    has_capacities: bool
    has_bandwidths: bool
    has_prices: bool
    has_scarce: bool
    has_scarce_resources: bool
    shortlists: int  # none where they would not pay, or machines differ in more than speed
    has_failures: bool
    doubts: int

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
    left_to_rule: int  # see `names.DECISION_KINDS`
    neighbours: int
    temperature: float
    explores: bool
    pauses: bool  # at each decision, before acting on it
    observes: bool  # works out the actor's input even for a rule


class CallRow(Row):
    limit: int
    only_workflow: int
    only_task: int
    is_restricted: bool  # to the machines in `State.named`
    is_fair: bool  # several groups are waiting
    cursors: int
    version: int  # rises whenever room changes
    schedulable: int  # profiles that may still be given a machine
    placed: int
    held: int
    gave_way: int
    power: float  # the work that the pool does in a second; 0 until the actor needs it
    ready: int

    task: int  # in hand, or NONE
    runtime: float
    offers: int
    summed_shortlists: int  # that stand for the machines that made none
    best_finish: float
    end: float  # the earliest that its workflow could end
    choice: int  # among the offers
    gives_way: bool  # to the next workflow, in place of that choice
    candidates: int
    branches: int
    by_actor: bool


class RunRow(Row):
    """Where `play` has got to."""

    is_calling: bool
    keeps_spans: bool
    arrivals: int
    arrived: int
    running: int
    decisions: int
    fallbacks: int  # decisions that the actor left to the rule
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
    masks: Table[MaskRow]
    mask_bits: Table[int]
    groups: Table[GroupRow]
    types: Table[TypeRow]
    type_kinds: Table[Link]  # for each type, its measured runtimes at speed 1 on a few kinds

    machines: Table[MachineRow]
    up: Table[int]
    capacities: Table[int]  # for each machine, each resource
    free: Table[int]  # the same, less what is in use
    overdrafts: Table[int]  # the same: how many `occupancy.OVERDRAFT` more are in use
    times: Table[float]  # the machines' forecasts: see `queues` and `timelines`
    rooms: Table[int]  # for each of those times, each resource

    ready: Table[int]  # a bit for each place in each workflow's order
    workflow_queue: Table[int]
    dirty: Table[int]
    cursors: Table[HeapEntry]
    sorting: Table[HeapEntry]

    named: Table[int]
    with_room: Table[int]  # the machines that may have room for some ready task
    reservable: Table[int]  # those that one more task may wait for
    doubts: Table[Doubt]
    not_set_aside: Table[int]  # those that are not set aside
    last_succeeded: Table[int]  # those whose last task did not fail
    allowed: Table[int]
    narrowed: Table[int]
    least_need: Table[int]
    shortlists: Table[Shortlist]
    speed_bits: Table[int]  # for each shortlist, all the machines of its speed
    offers: Table[Offer]
    terms: Table[float]  # each of `names.SLACK_TERMS` for each offer, filled only to explain
    reservations: Table[Reservation]  # `MAX_RESERVATIONS` rows for each machine
    proposals: Table[Proposal]
    waiting: Table[WaitingRow]

    weights: Table[np.float32]
    tiers: Table[Tier]
    candidates: Table[int]  # among the offers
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
            ("cursors", pool.task_room + 2 if pool.by_arrival else 2 * pool.workflow_room + 2),
            ("rooms", pool.step_room * pool.resources if pool.has_capacities else 0),
            ("running", pool.task_room + 2 if pool.is_played else 0),
        ):
            self.reserve(name, length)
