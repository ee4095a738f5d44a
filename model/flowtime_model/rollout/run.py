"""Play a world to its end. A test holds this equal to the core, decision for decision."""

from typing import Any, NamedTuple

import numpy as np

from flowtime_core import dispatch
from flowtime_core.dispatch import HOLD_LOOKAHEAD
from flowtime_core.fleet import IDLE_SLOTS, SLOTS, SPEED, Floats, Mask
from flowtime_core.ready import AGEING
from flowtime_model.inference.compiled import compiled
from flowtime_model.inference.features import ASSIGNED, READY, Context
from flowtime_model.inference.layout import Ints
from flowtime_model.model_file import Model
from flowtime_model.rollout import hosts
from flowtime_model.rollout.decision import Brain, build_brain, choose
from flowtime_model.rollout.world import FINISHED, NONE, World

_just_after = compiled()(dispatch.just_after)
_POOL = np.dtype(
    [(name, "f8") for name in ("now", "top_speed", "unassigned_work")]
    + [(name, "i8") for name in ("arrived", "live", "listed", "placed")]
)


class Played(NamedTuple):
    flowtimes: Floats  # in trace order; NaN where a task matched no machine
    makespan: float
    machines: Ints  # where each task ran

    @property
    def mean_flowtime(self) -> float:
        return float(np.nanmean(self.flowtimes))


class _State(NamedTuple):
    pool: Any  # one record
    ready: Ints  # each workflow's ready tasks, in order, from the place of its first task
    listed: Ints  # the workflows that have ready tasks
    starts: Floats
    lanes: Floats
    group_can_start: Mask


def play(world: World, model: Model, explore_seed: int | None = None) -> Played:
    """Run the model on a copy of the world: greedily, or drawing its machines if given a seed."""
    world = world.unplayed_copy()
    chances = np.empty(0)
    if explore_seed is not None and not world.hold:
        chances = np.random.default_rng(explore_seed).random(len(world.tasks))
    state = _State(
        np.zeros(1, _POOL),
        np.empty(len(world.tasks), np.int64),
        np.empty(len(world.workflows), np.int64),
        np.empty(len(world.hosts)),
        np.empty(int(world.table[SLOTS].sum())),
        np.empty(len(world.eligible), bool),
    )
    state.pool["top_speed"] = world.table[SPEED].max()
    play_to_end(world, state, build_brain(model, len(world.hosts), chances))
    arrives = world.workflows["arrives"]
    makespan = float(state.pool["now"][0] - arrives.min())
    return Played(world.workflows["ends"] - arrives, makespan, world.tasks["host"].astype(np.int64))


@compiled()
def play_to_end(world: World, state: _State, brain: Brain) -> None:
    pool = state.pool[0]
    while True:
        ends, ending = np.inf, NONE
        for row in range(len(world.hosts)):
            host = world.hosts[row]
            if host.next_end < ends or (host.next_end == ends and host.next_to_end < ending):
                ends, ending = host.next_end, host.next_to_end
        more = pool.arrived < len(world.arrivals)
        if more and world.workflows[world.arrivals[pool.arrived]].arrives < ends:
            _arrive(world, state, world.arrivals[pool.arrived])
        elif ending != NONE:
            pool.now = ends
            _finish(world, state, ending)
        else:
            return
        while pool.listed and _dispatch(world, state, brain) == HOLD_LOOKAHEAD and world.hold:
            pass


@compiled()
def _arrive(world: World, state: _State, index: int) -> None:
    pool, workflow = state.pool[0], world.workflows[index]
    pool.now = workflow.arrives
    workflow.number = pool.arrived
    pool.arrived += 1
    pool.live += 1
    pool.unassigned_work += workflow.unassigned_work
    for number in range(workflow.first, workflow.first + workflow.size):
        if not world.tasks[number].unmet:
            _make_ready(world, state, number)


@compiled()
def _finish(world: World, state: _State, number: int) -> None:
    pool, task = state.pool[0], world.tasks[number]
    workflow = world.workflows[task.workflow]
    hosts.release(world, state.lanes, number, pool.now)
    task.status = FINISHED
    for link in range(task.children, task.children + task.child_count):
        child = workflow.first + world.links[workflow.links + link]
        world.tasks[child].unmet -= 1
        if not world.tasks[child].unmet:
            _make_ready(world, state, child)
    workflow.remaining -= 1
    if not workflow.remaining:
        workflow.ends = pool.now
        pool.live -= 1
        pool.unassigned_work = pool.unassigned_work - workflow.unassigned_work if pool.live else 0.0


@compiled()
def _make_ready(world: World, state: _State, number: int) -> None:
    pool, task = state.pool[0], world.tasks[number]
    workflow = world.workflows[task.workflow]
    task.status = READY
    workflow.ready_work += task.runtime
    if not workflow.ready_count:
        state.listed[pool.listed] = task.workflow
        pool.listed += 1
    at = workflow.first + workflow.ready_count
    while at > workflow.first and world.tasks[state.ready[at - 1]].place > task.place:
        state.ready[at] = state.ready[at - 1]
        at -= 1
    state.ready[at] = number
    workflow.ready_count += 1


@compiled()
def _dispatch(world: World, state: _State, brain: Brain) -> int:
    """One call for assignments. Gives how many it made."""
    pool = state.pool[0]
    pool.placed, idle = 0, _begin_call(world, state)
    looks = HOLD_LOOKAHEAD if world.hold else len(world.tasks)
    still_listed = 0
    for position in range(pool.listed):
        index = state.listed[position]
        workflow = world.workflows[index]
        if looks and pool.placed < idle:
            kept = workflow.first
            for at in range(workflow.first, workflow.first + workflow.ready_count):
                number = state.ready[at]
                task = world.tasks[number]
                if looks and pool.placed < idle and state.group_can_start[task.group]:
                    looks -= 1
                    _place(world, state, brain, number)
                if task.status == READY:
                    state.ready[kept] = number
                    kept += 1
            workflow.ready_count = kept - workflow.first
        if workflow.ready_count:
            state.listed[still_listed] = index
            still_listed += 1
    pool.listed = still_listed
    return int(pool.placed)


@compiled()
def _begin_call(world: World, state: _State) -> float:
    """Set the machines' starts and the workflows' order, and give how many tasks can be placed."""
    idle = 0.0
    for row in range(len(world.hosts)):
        world.hosts[row].is_held = False
        _review_start(world, state, row)
        idle += world.table[IDLE_SLOTS, row]
    for group in range(len(world.eligible)):
        state.group_can_start[group] = False
        for row in range(len(world.hosts)):
            if world.eligible[group, row] and (not world.hold or world.table[IDLE_SLOTS, row]):
                state.group_can_start[group] = True
                break
    for at in range(1, state.pool[0].listed):
        index = state.listed[at]
        while at and _priority(world, state.listed[at - 1]) > _priority(world, index):
            state.listed[at] = state.listed[at - 1]
            at -= 1
        state.listed[at] = index
    return idle if world.hold else np.inf


@compiled()
def _priority(world: World, index: int) -> tuple[float, int]:
    workflow = world.workflows[index]
    return workflow.unassigned_work + AGEING * workflow.arrives, workflow.number


@compiled()
def _review_start(world: World, state: _State, row: int) -> None:
    now = state.pool[0].now
    start = hosts.start_on(world, state.lanes, row, now)
    is_taken = world.hold and not world.table[IDLE_SLOTS, row]
    state.starts[row] = max(start, _just_after(now)) if is_taken else start


@compiled()
def _place(world: World, state: _State, brain: Brain, number: int) -> None:
    pool, task = state.pool[0], world.tasks[number]
    workflow = world.workflows[task.workflow]
    for row in range(len(world.hosts)):
        brain.starts[row] = state.starts[row] if world.eligible[task.group, row] else np.inf
    row = choose(world, brain, _context(world, state, number), number)
    run = task.runtime / world.table[SPEED, row]
    if world.hold and not world.table[IDLE_SLOTS, row]:
        _reserve(world, state, row, run)
        return
    task.status, task.expected_finish = ASSIGNED, state.starts[row] + run
    workflow.bound = max(workflow.bound, task.expected_finish + task.tail / pool.top_speed)
    workflow.ready_work -= task.runtime
    workflow.unassigned_work -= task.runtime
    pool.unassigned_work -= task.runtime
    pool.placed += 1
    hosts.enqueue(world, state.lanes, row, number, pool.now)
    _review_start(world, state, row)


@compiled()
def _reserve(world: World, state: _State, row: int, run: float) -> None:
    host, lanes, now = world.hosts[row], state.lanes, state.pool[0].now
    if not host.is_held:
        host.is_held = True
        hosts.plan(world, lanes, row, now)
        for lane in range(host.lanes, host.lanes + int(world.table[SLOTS, row])):
            lanes[lane] = max(lanes[lane], _just_after(now))
    lanes[hosts.first_lane(world, lanes, row)] += run
    state.starts[row] = lanes[hosts.first_lane(world, lanes, row)]


@compiled()
def _context(world: World, state: _State, number: int) -> Context:
    pool, task = state.pool[0], world.tasks[number]
    workflow = world.workflows[task.workflow]
    latest = world.workflows[world.arrivals[pool.arrived - 1]]
    return (
        pool.now,
        pool.top_speed,
        task.runtime,
        task.tail,
        float(task.child_count),
        max(workflow.bound, workflow.arrives + workflow.critical_path / pool.top_speed),
        workflow.critical_path,
        workflow.ready_work,
        workflow.unassigned_work,
        latest.typical_path,
        latest.work_rate,
        pool.unassigned_work,
        float(pool.live),
        1.0 if world.hold else 0.0,
    )
