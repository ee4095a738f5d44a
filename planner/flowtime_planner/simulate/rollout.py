"""Simulates a pool, and the workflows that will arrive at it, under any policy."""

from collections.abc import Iterator, Sequence
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.conditions import will_not_run
from flowtime_core.state.pool import Pool
from flowtime_planner.policy import Planner
from flowtime_planner.schedule import plan
from flowtime_planner.schedule.decision import Decision
from flowtime_planner.simulate import play
from flowtime_planner.tables import updates
from flowtime_planner.tables.loader import Loader, Packed
from flowtime_planner.tables.mirror import Mirror
from flowtime_planner.tables.rows import Floats, dtype_of
from flowtime_planner.tables.state import BLOCKED, NONE, ArrivalRow, State

# Playing changes none of these, so copies share them and need to copy only the live work.
_FIXED = frozenset(
    {"static_tasks", "static_links", "arrivals", "weights", "mask_bits", "capacities"}
)


class FutureWorkflow(NamedTuple):
    at: float
    estimated: WorkflowSpec  # a task with no runtime is estimated from what the pool knows now
    actual: WorkflowSpec  # the same graph, with the runtimes and the use that it will really have


class RolloutResult(NamedTuple):
    flowtimes: Floats  # of the live workflows, then the future ones; NaN if one did not end
    makespan: float  # from the pool's present to the last task's end
    cost: float
    decisions: int
    fallbacks: int  # how many decisions the rule made in place of the actor
    kills: int
    spans: NDArray[Any]  # if kept, a `SpanRow` for each task of the future workflows, in order


class Rollout:
    """A snapshot of a pool and its future workflows, which can be played many times."""

    def __init__(
        self,
        pool: Pool,
        future: Sequence[FutureWorkflow] = (),
        *,
        by_arrival: bool = False,
        keep_spans: bool = False,
    ) -> None:
        mirror = Mirror(pool, by_arrival)
        self.state = s = mirror.state
        self.live = make_playable(s, mirror, len(future))
        self._submitted = np.array([w.submitted_at for w in self.live] + [c.at for c in future])
        if future:
            _schedule(mirror.loader, pool, future)
            mirror.loader.sizes.load_reports()
        s.run.passes_signals, s.run.tail_slope = mirror.loader.has_missing, pool.runtimes.tail_slope
        if keep_spans:
            s.run.keeps_spans = True
            s.reserve("spans", sum(len(one.estimated.ids) for one in future))["machine"] = NONE
        s.run.last_end = pool.now
        s.make_room()
        play.resume(s)

    def play(self, planner: Planner, *, explore_seed: int | None = None) -> RolloutResult:
        """Play a copy to its end. With a seed, an actor draws its machines under `queue`."""
        s = self.start(planner, explore_seed=explore_seed)
        advance(s)
        counts = int(s.run.decisions), int(s.run.fallbacks), int(s.run.kills)
        flowtimes = s.arrays["ends"][: len(self._submitted)] - self._submitted
        makespan = float(s.run.last_end - self.state.pool.now)
        return RolloutResult(flowtimes, makespan, float(s.run.cost), *counts, s.arrays["spans"])

    def start(self, planner: Planner, *, explore_seed: int | None = None) -> State:
        """Return a copy that is set up for this planner, to pass to `advance` or `decisions`."""
        if planner.by_arrival != self.state.pool.by_arrival:
            raise ValueError(f"this rollout's order is not that of {planner.name}")
        s = branch(self.state)
        planner.set_up(s)
        if explore_seed is not None:
            s.pool.salt, s.policy.explores = explore_seed, not s.pool.hold
        plan.begin(s, play.CALL_LIMIT, NONE, NONE, False)
        return s


def make_playable(s: State, mirror: Mirror, future: int = 0) -> list[Workflow]:
    """Prepare the mirror's state or a copy. Return the live workflows as ordered in `s.ends`."""
    rows = sorted(mirror.workflows, key=lambda row: mirror.workflows[row].number)
    s.arrays["workflows"]["outcome"][rows] = range(len(rows))
    s.reserve("ends", len(rows) + future).fill(nan)
    s.reserve("proposals", play.CALL_LIMIT)
    s.pool.is_played = True
    for row in rows:
        if mirror.workflows[row].has_conditions:
            _mark_skipped(s, row, mirror.workflows[row])
        if mirror.workflows[row].has_noops:
            _set_timers(s, row, mirror.workflows[row])
    return [mirror.workflows[row] for row in rows]


def branch(s: State) -> State:
    """Return a copy that continues from the same point, even in the middle of a call."""
    return s.copy(_FIXED)


def advance(s: State, until: float = inf) -> bool:
    """Play on, growing the tables as needed, and return whether it paused at a decision."""
    while (status := play.play(s, until)) == plan.NEEDS_ROOM:
        if s.run.arrived < s.run.arrivals:
            arrival = s.arrivals[s.run.arrived]
            s.make_room(arrival.task_count, arrival.link_count)
        else:
            s.make_room()
    return status == plan.PAUSED


def decisions(s: State) -> Iterator[Decision]:
    """Play on, pausing at each decision with the actor's input worked out."""
    s.policy.pauses = s.policy.observes = True
    while advance(s):
        yield Decision(s)


def _mark_skipped(s: State, row: int, workflow: Workflow) -> None:
    """Tasks that will not run still pass their parents' ends on to their children."""
    tasks = s.arrays["tasks"][s.workflows[row].first :][: len(workflow.states)]
    skipped = will_not_run(workflow)
    tasks["is_skipped"] = False
    tasks["is_skipped"][skipped] = True
    for task in filter(workflow.was_ruled_out, skipped):
        tasks["runtime"][task] = 0.0  # the core has already taken it off the unassigned work
        updates.set_task(s, row, task, BLOCKED, 0, NONE, 0.0)


def _set_timers(s: State, row: int, workflow: Workflow) -> None:
    """Give each waiting `noop` task its `due` time, or NaN if its timer has not started."""
    waiting = [task for task in workflow.spec.noops if workflow.states[task] == "blocked"]
    due = s.arrays["tasks"]["due"][s.workflows[row].first :]
    due[waiting] = [workflow.timers.get(task, nan) for task in waiting]


def _schedule(loader: Loader, pool: Pool, future: Sequence[FutureWorkflow]) -> None:
    packed: list[Packed] = []
    placed: dict[tuple[int, int], tuple[Any, ...]] = {}  # traces repeat their workflows
    static_tasks = links = spans = 0
    listed: list[tuple[float, int, int, WorkflowSpec]] = []
    for at, estimated, actual in future:
        if (id(estimated), id(actual)) not in placed:
            shape = estimated.shape
            if None in estimated.nominal_runtimes:
                shape = estimated.shape_with(list(pool.runtimes.estimates(estimated) or ()))
            packed.append(one := loader.pack(estimated, shape, actual))
            rows = (static_tasks, len(one.static_tasks), links, len(one.links))
            facts = (shape.critical_path, shape.total_runtime, *loader.controls(estimated))
            placed[id(estimated), id(actual)] = rows, (*facts, loader.group(estimated.group or ""))
            static_tasks, links = static_tasks + len(one.static_tasks), links + len(one.links)
        listed.append((at, len(pool.workflows) + len(listed), spans, estimated))
        spans += len(estimated.ids)
    arrivals, traffic = [], pool.traffic
    for number, (at, outcome, span, estimated) in enumerate(sorted(listed), pool.totals.submitted):
        rows, facts = placed[id(estimated), id(future[outcome - len(pool.workflows)].actual)]
        traffic = traffic.after(at, *facts[:2])
        load = (traffic.critical_path, traffic.work_rate, traffic.count, traffic.span)
        arrivals.append((at, *rows, *facts, number, *load, outcome, span))
    s = loader.state
    s.attach("arrivals", np.array(arrivals, dtype_of(ArrivalRow)))
    names = ("static_tasks", "static_links")
    for name, parts in zip(names, zip(*packed, strict=True), strict=True):
        s.attach(name, np.frombuffer(bytearray().join(parts), parts[0].dtype))
    s.run.arrivals = len(arrivals)
