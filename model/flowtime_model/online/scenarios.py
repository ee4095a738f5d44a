"""Simulations of a pool: what its planner knows now, and its recent workflows arriving afresh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flowtime_core.learning.sizes import use_key, was_held
from flowtime_core.records.task import Profile
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.booking import is_sizing
from flowtime_core.state.machine import Machine
from flowtime_core.state.pool import Pool
from flowtime_formats.traces.history import as_estimated, as_measured

_GOLDEN = (5**0.5 - 1) / 2
_GATE_SHARE = 1 / 3
_GATE_LENGTH = 2  # times training's, so that a backlog has time to show
_ENOUGH_TO_SPLIT = 30
_GAPS_IN_A_ROW = 16  # so that bursts stay bursts
_GAP_SPREAD = 0.25
_RATE_SPREAD = 0.15
_MOST_SCALE = 5


class PastWorkflow(NamedTuple):
    submitted: WorkflowSpec  # which is all that the planner is told
    measured: WorkflowSpec


@dataclass(frozen=True)
class PoolScenarios:
    idle: Pool  # in which each of them starts, at time 0
    workflows: Sequence[PastWorkflow]
    gaps: Sequence[float]  # between arrivals, in order
    count: int  # of workflows in each
    stream: int  # another gives other scenarios for the same seeds

    def draw(self, seed: int) -> list[tuple[float, PastWorkflow]]:
        rng, count = np.random.default_rng([self.stream, seed]), self.count
        drawn = [self.workflows[at] for at in rng.integers(len(self.workflows), size=count)]
        firsts = rng.integers(len(self.gaps), size=(count // _GAPS_IN_A_ROW + 1, 1))
        gaps = np.take(self.gaps, firsts + np.arange(_GAPS_IN_A_ROW), mode="wrap").ravel()[:count]
        gaps *= rng.lognormal(-(_GAP_SPREAD**2) / 2, _GAP_SPREAD, count)
        times = gaps.cumsum() / rng.uniform(1 - _RATE_SPREAD, 1 + _RATE_SPREAD)
        return list(zip(times.tolist(), drawn, strict=True))


class ScenarioSplit(NamedTuple):
    training: PoolScenarios
    gate: PoolScenarios


class ScenarioMaker:
    def __init__(self, scenario_tasks: int, pause: Callable[[], None] = lambda: None) -> None:
        self._scenario_tasks, self._pause = scenario_tasks, pause
        # They are kept between calls, because each caches its graph's indexes.
        self._finished: dict[tuple[str, bool], PastWorkflow] = {}

    def split(self, pool: Pool, recent: Sequence[Workflow]) -> ScenarioSplit | None:
        """Training and held-out scenarios from `recent`, which is oldest first.

        A third of the workflows are held out for the gate, unless there are too few to spare.
        Returns None if the machines can run fewer than two of them.
        """
        idle, both, finished = idle_copy(pool), list[tuple[Workflow, PastWorkflow]](), {}
        for workflow in recent:
            self._pause()
            if all(_could_start(idle, profile) for profile in set(workflow.spec.profiles)):
                key = workflow.key, is_sizing(pool)
                past = self._finished.get(key) or _past(pool, workflow)
                both.append((workflow, past))
                if workflow.state == "finished":
                    finished[key] = past
        self._finished, pasts = finished, [past for _, past in both]
        if len(both) < 2:
            return None
        gaps = np.diff([workflow.submitted_at for workflow, _ in both])
        slots = sum(machine.spec.slots for machine in idle.machines.values())
        size = np.mean([len(past.measured.ids) for past in pasts])
        count = max(2, round(self._scenario_tasks * min(max(1.0, slots / 50), _MOST_SCALE) / size))

        def supply(for_gate: bool) -> PoolScenarios:
            own = [past for workflow, past in both if _is_for_gate(workflow) == for_gate]
            if not _ENOUGH_TO_SPLIT <= len(pasts) > len(own) > 0:
                own = pasts
            # A share that happens to be heavier arrives more slowly, to keep the pool's load.
            stretch = _mean_work(own) / _mean_work(pasts)
            length = count * (_GATE_LENGTH if for_gate else 1)
            return PoolScenarios(idle, own, (gaps * stretch).tolist(), length, stream=for_gate)

        return ScenarioSplit(supply(False), supply(True))


def idle_copy(pool: Pool) -> Pool:
    """The pool with no work in it, and with only the machines that the planner counts on.

    It has their measured speeds, and shares what the pool has learnt of runtimes, sizes and load.
    """
    idle = Pool(pool.name)
    idle.settings, idle.runtimes, idle.uses = pool.settings, pool.runtimes, pool.uses
    idle.traffic = replace(pool.traffic, last_arrival=0.0)
    for id, machine in pool.machines.items():
        if machine.state == "up" and not machine.is_set_aside:
            spec = replace(machine.spec, speed=machine.speed)
            idle.machines[id] = Machine(spec, "up", machine.number, 0.0)
    return idle


def _could_start(idle: Pool, profile: Profile) -> bool:
    """Limits, and what others occupy, never change in a simulation, so a task may wait for ever."""
    if idle.holdings.lacking(profile.holds, idle.settings.limits):
        return False
    eligible = idle.fleet.eligible(profile)
    while eligible:
        row = eligible.bit_length() - 1
        if (spec := idle.fleet.specs[row]) and idle.machines[spec.id].has_room(profile.resources):
            return True
        eligible ^= 1 << row
    return False


def _past(pool: Pool, workflow: Workflow) -> PastWorkflow:
    measured = as_measured(workflow)
    if is_sizing(pool):
        measured = _with_use(pool, workflow, measured)
    _ = measured.shape  # It is slow to work out for a large workflow, and a pause follows.
    return PastWorkflow(workflow.spec, measured)


def _with_use(pool: Pool, workflow: Workflow, measured: WorkflowSpec) -> WorkflowSpec:
    """Add what each task used, so that a size that is too tight slows it down or kills it.

    A task that was held to its booking shows neither its need nor its runtime. It gets its type's
    cores and its estimate, or else tight sizes would seem to cost nothing.
    """
    tasks, estimates = list(measured.tasks), as_estimated(workflow).runtimes
    for place, (*_, last) in workflow.attempts.items():
        if last.state != "finished" or (used := last.used) is None:
            continue
        task = tasks[place]
        if was_held(last):
            usual = pool.uses.of(use_key(task.sized_as, task.resources)).busy_cores
            used = replace(used, cpu=max(used.cpu or 0.0, usual or 0.0))
            task = replace(task, runtime=estimates[place])
        tasks[place] = replace(task, used=used)
    return replace(measured, tasks=tuple(tasks))


def _is_for_gate(workflow: Workflow) -> bool:
    """Whether the workflow is held out for the gate.

    The answer never changes, and the golden ratio keeps it from following any periodic pattern in
    the submissions.
    """
    return workflow.number * _GOLDEN % 1 < _GATE_SHARE


def _mean_work(pasts: Sequence[PastWorkflow]) -> float:
    return float(np.mean([past.measured.shape.total_runtime for past in pasts])) or 1.0
