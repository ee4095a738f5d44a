"""Looking ahead: at each decision, try a few choices, play each to the end, and take the best.

Nothing is left to arrive, so every branch is a whole schedule, and the shortest seen is the answer.
The policy's own is among them, so the answer is never worse than that.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import Dispatch
from flowtime_core.records.task import Task
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import Planner
from flowtime_planner.schedule.decision import Decision
from flowtime_planner.simulate import rollout
from flowtime_planner.tables.state import NONE, State
from flowtime_simulator.results import Span

MACHINES_TRIED = 3
# Many choices leave the makespan alone. Each search weighs the mean finish this much beside it.
FINISH_WEIGHTS = (0.01, 0.5, 2.0)
EFFORT = 1_500_000  # decisions on the branches of one search; a large batch branches less often

_PASS = -1  # the task stays ready until the next event, so that others can go first


class Schedule(NamedTuple):
    makespan: float
    spans: list[Span]
    deciders: list[str]  # the policies whose choices it follows, where it found none better


def plan_batch(
    workflows: Sequence[WorkflowSpec], fleet: Sequence[MachineSpec], planners: Sequence[Planner]
) -> Schedule:
    """Every task must have a runtime, and a machine that can run it.

    The tasks that run only after a failure are left out.
    """
    tasks = [(number, task) for number, one in enumerate(workflows) for task in range(len(one.ids))]
    # Under `hold`, workflows would go shortest first. As one, their tasks go by rank.
    can_merge = not any(workflow.max_running for workflow in workflows)
    batches: dict[Dispatch, Sequence[WorkflowSpec]] = {
        "hold": [_as_one(workflows)] if can_merge else workflows
    }
    if not any(machine.capacity is not None for machine in fleet):
        batches["queue"] = workflows
    best = Schedule(inf, [], [])
    for dispatch, batch in batches.items():
        scenario = Scenario([Arrival(0.0, workflow) for workflow in batch], fleet, dispatch)
        played = rollout_of(scenario, keep_spans=True)
        for planner in planners:
            searches = (_look_ahead(played.start(planner), weight) for weight in FINISH_WEIGHTS)
            for s in chain.from_iterable(searches):
                if s.run.last_end < best.makespan:
                    rows = zip(tasks, s.arrays["spans"].tolist(), strict=False)
                    ran = ((task, row, times) for task, (row, *times) in rows if row >= 0)
                    spans = [Span(fleet[row].id, *task, *times) for task, row, times in ran]
                    best = Schedule(float(s.run.last_end), spans, _deciders(s, planner))
    return best


def _look_ahead(s: State, finish_weight: float) -> Iterator[State]:
    """Yield each branch that ran every task. Its state is overwritten by the next one."""
    branch, decision = rollout.branch(s), Decision(s)

    def play_out(choice: int | None) -> float:
        branch.become(s)
        branch.policy.pauses = False
        if choice is not None:
            _take(branch, choice)
        rollout.advance(branch)
        if branch.pool.live:
            return inf
        return float(branch.run.last_end + finish_weight * branch.arrays["spans"]["finish"].mean())

    lowest = play_out(None)
    yield branch
    looks = int(branch.call.version if s.pool.hold else branch.run.decisions)
    stride = looks * looks * MACHINES_TRIED // (2 * EFFORT) + 1
    s.policy.pauses, count = True, 0
    while rollout.advance(s):
        if (count := count + 1) % stride:
            continue
        taken = None
        for choice in _other_choices(decision):
            if (cost := play_out(choice)) < inf:
                yield branch
            if cost < lowest:
                lowest, taken = cost, choice
        if taken is not None:
            _take(s, taken)


def _other_choices(decision: Decision) -> list[int]:
    """List the next best machines by the rule (`slack` for an actor), and the choice to wait."""
    ranked = np.argsort(decision.offers["score"], kind="stable").tolist()
    others = [offer for offer in ranked if offer != decision.state.call.choice]
    return [*others[: MACHINES_TRIED - 1], _PASS]


def _take(s: State, choice: int) -> None:
    s.call.gives_way = False
    if choice == _PASS:
        s.call.task = NONE
    else:
        s.call.choice = choice


def _deciders(s: State, planner: Planner) -> list[str]:
    own = [planner.name] if s.run.fallbacks < s.run.decisions else []
    return own + ([planner.rule] if s.run.fallbacks else [])


def _as_one(workflows: Sequence[WorkflowSpec]) -> WorkflowSpec:
    tasks: list[Task] = []
    for workflow in workflows:
        first = len(tasks)
        tasks += [
            replace(task, id=str(place), parents=tuple(first + parent for parent in task.parents))
            for place, task in enumerate(workflow.tasks, first)
        ]
    return WorkflowSpec(tuple(tasks))
