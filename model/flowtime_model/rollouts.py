"""Runs a scenario as a planner `Rollout`, which is many times faster than driving the core."""

import time
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

import numpy as np

from flowtime_core.errors import InvalidInputError
from flowtime_core.learning.evidence import CLEARLY_OFF
from flowtime_core.learning.sizes import MAX_RECORDS
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.roster import Roster
from flowtime_model.scenario import Objective, Scenario
from flowtime_planner.policy import RULES, Planner
from flowtime_planner.simulate.rollout import FutureWorkflow, Rollout, RolloutResult
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.results import Result, Span, lower_bound_of_finished
from flowtime_simulator.simulation import LocalScheduler

_TASKS_TO_LEARN_FROM = 700


def rollout_of(
    scenario: Scenario, *, by_arrival: bool = False, keep_spans: bool = False
) -> Rollout:
    """Build a scenario's rollout. Nothing fails in it, and a runtime that the trace lacks is 0.

    `play` learns no runtimes. So if they are withheld, the core first runs the trace's first
    workflows, and the whole trace is then played with the estimates that it has learnt.
    """
    trace, fleet, dispatch, order, disturbances, settings = scenario
    if not replace(disturbances, missing=0.0).is_only_noise:
        raise InvalidInputError("`play` has no failures or losses")
    scheduler = LocalScheduler(RULES["slack"], dispatch, order, settings=settings)
    began, delay = min(arrival.at for arrival in trace), 0.0
    if disturbances.missing:
        sizes = accumulate(len(workflow.ids) for _, workflow in trace)
        first = trace[: 1 + sum(size < _TASKS_TO_LEARN_FROM for size in sizes)]
        Orchestrator(first, fleet, scheduler, disturbances).run()
        delay = scheduler.pool.now - began
    else:
        for machine in fleet:
            scheduler.put_machine(began, machine, "up")
    future = future_workflows(scenario, delay)
    return Rollout(scheduler.pool, future, by_arrival=by_arrival, keep_spans=keep_spans)


def future_workflows(scenario: Scenario, delay: float = 0.0) -> list[FutureWorkflow]:
    filled = {key: _filled(spec) for key, spec in {id(w): w for _, w in scenario.trace}.items()}
    tell = scenario.disturbances.as_submitted
    return [
        FutureWorkflow(at + delay, tell(number, filled[id(spec)]), filled[id(spec)])
        for number, (at, spec) in enumerate(scenario.trace)
    ]


def cost_of(
    rollout: Rollout, planner: Planner, objective: Objective, seed: int | None = None
) -> float:
    """The makespan, or the mean of flowtime plus weighted price. With a seed, an actor explores."""
    played = rollout.play(planner, explore_seed=seed)
    if objective == "makespan":
        return played.makespan
    price = rollout.state.pool.cost_weight * played.cost / len(played.flowtimes)
    return float(np.nanmean(played.flowtimes) + price)


def run(scenario: Scenario, planner: Planner, keep_spans: bool = False) -> Result:
    """Return the same result as `simulate`, from a rollout wherever that can give it."""
    trace, fleet, dispatch, order, disturbances, settings = scenario
    if not can_be_played(scenario):
        scheduler = LocalScheduler(planner, dispatch, order, settings=settings)
        return Orchestrator(trace, fleet, scheduler, disturbances, keep_spans=keep_spans).run()
    started = time.perf_counter()
    rollout = rollout_of(scenario, by_arrival=planner.by_arrival, keep_spans=keep_spans)
    played = rollout.play(planner)
    deciders = {planner.rule: played.fallbacks} if played.fallbacks else {}
    if own := played.decisions - played.fallbacks:
        deciders[planner.name] = own
    flowtimes = [None if np.isnan(one) else one for one in played.flowtimes.tolist()]
    return Result(
        flowtimes=flowtimes,
        makespan=played.makespan,
        lower_bound=lower_bound_of_finished(trace, fleet, flowtimes),
        deciders=deciders,
        seconds=time.perf_counter() - started,
        spans=_spans(scenario, played) if keep_spans else (),
        cost=played.cost,
        kills=played.kills,
        bill=Roster(fleet).bill(0.0, played.makespan),
    )


def can_be_played(scenario: Scenario) -> bool:
    """Whether the core would learn no runtime or speed from it, and revoke nothing."""
    disturbances, distinct = scenario.disturbances, {id(w): w for _, w in scenario.trace}.values()
    return (
        disturbances.is_only_noise
        and disturbances.noise <= 1 - 1 / CLEARLY_OFF
        and not any(None in spec.nominal_runtimes for spec in distinct)
        and not any(map(_is_skipped_early, distinct))
        and not (scenario.settings.get("sizing") and _forgets_sizes(distinct))
        and not any(map(scenario.settings.get, ("task_timeout", "rebalance")))
    )


def _forgets_sizes(specs: Iterable[WorkflowSpec]) -> bool:
    """The core keeps the use of only so many types and requests, and `play` keeps all."""
    tasks = (task for spec in specs for task in spec.tasks if task.used)
    return len({(task.type, task.resources) for task in tasks}) > MAX_RECORDS


def _is_skipped_early(spec: WorkflowSpec) -> bool:
    """The core skips a task at the first parent that rules it out, and `play` at its last one."""
    return any(len(spec.parents[task]) > 1 for task in spec.contingent)


def _filled(spec: WorkflowSpec) -> WorkflowSpec:
    if None not in spec.nominal_runtimes:
        return spec
    pairs = zip(spec.runtimes, spec.nominal_runtimes, strict=True)
    return spec.with_column("runtime", (0.0 if known is None else own for own, known in pairs))


def _spans(scenario: Scenario, played: RolloutResult) -> list[Span]:
    tasks = ((n, task) for n, (_, w) in enumerate(scenario.trace) for task in range(len(w.ids)))
    return [
        Span(scenario.fleet[machine].id, number, task, start, finish)
        for (number, task), (machine, start, finish) in zip(
            tasks, played.spans.tolist(), strict=False
        )
        if machine >= 0
    ]
