"""Simulations of a pool: its machines now, and its recent workflows with fresh arrivals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import PoolSettings
from flowtime_core.records.workflow import Workflow
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.pool import Pool
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.history import as_estimated, as_measured, machines_up
from flowtime_model.scenario import Scenario
from flowtime_simulator.disturbances import Disturbances

_GOLDEN = (5**0.5 - 1) / 2
_GATE_SHARE = 1 / 3
_GATE_LENGTH = 2  # times training's, so that a backlog has time to show
_ENOUGH_TO_SPLIT = 30
_GAPS_IN_A_ROW = 16  # so that bursts stay bursts
_GAP_SPREAD = 0.25
_RATE_SPREAD = 0.15
_MOST_SCALE = 5


class PastWorkflow(NamedTuple):
    estimated: WorkflowSpec
    measured: WorkflowSpec


@dataclass(frozen=True)
class _RealEstimates(Disturbances):
    """Gives the scheduler the pool's estimates, while tasks take their measured runtimes."""

    noise: float = 1.0  # any amount says that estimates and runtimes may differ
    estimated: Sequence[WorkflowSpec] = ()

    def as_submitted(self, number: int, workflow: WorkflowSpec) -> WorkflowSpec:
        return self.estimated[number]


@dataclass(frozen=True)
class PoolScenarios:
    workflows: Sequence[PastWorkflow]
    gaps: Sequence[float]  # between arrivals, in order
    fleet: Sequence[MachineSpec]
    settings: PoolSettings
    count: int  # of workflows in each
    stream: int  # another gives other scenarios for the same seeds

    def draw(self, seed: int) -> Scenario:
        rng, count = np.random.default_rng([self.stream, seed]), self.count
        drawn = [self.workflows[at] for at in rng.integers(len(self.workflows), size=count)]
        firsts = rng.integers(len(self.gaps), size=(count // _GAPS_IN_A_ROW + 1, 1))
        gaps = np.take(self.gaps, firsts + np.arange(_GAPS_IN_A_ROW), mode="wrap").ravel()[:count]
        gaps *= rng.lognormal(-(_GAP_SPREAD**2) / 2, _GAP_SPREAD, count)
        times = gaps.cumsum() / rng.uniform(1 - _RATE_SPREAD, 1 + _RATE_SPREAD)
        return Scenario(
            [Arrival(at, past.measured) for at, past in zip(times.tolist(), drawn, strict=True)],
            self.fleet,
            self.settings.dispatch,
            self.settings.order,
            _RealEstimates(estimated=[past.estimated for past in drawn]),
            self.settings.for_replay(),
        )


class ScenarioSplit(NamedTuple):
    training: PoolScenarios
    gate: PoolScenarios


class ScenarioMaker:
    def __init__(self, scenario_tasks: int) -> None:
        self._scenario_tasks = scenario_tasks
        # They are kept between calls, because each caches its graph's indexes.
        self._finished: dict[str, PastWorkflow] = {}

    def split(self, pool: Pool, recent: Sequence[Workflow]) -> ScenarioSplit | None:
        """Training and held-out scenarios from `recent`, which is oldest first.

        A third of the workflows are held out for the gate, unless there are too few to spare.
        Returns None if the machines can run fewer than two of them.
        """
        fleet = machines_up(pool)
        usable = [workflow for workflow in recent if _can_run(pool, workflow)]
        if len(usable) < 2:
            return None
        pasts = [self._finished.get(workflow.key) or _past(workflow) for workflow in usable]
        both = list(zip(usable, pasts, strict=True))
        self._finished = {w.key: past for w, past in both if w.state == "finished"}
        gaps = np.diff([workflow.submitted_at for workflow in usable])
        scale = min(max(1.0, sum(machine.slots for machine in fleet) / 50), _MOST_SCALE)
        size = np.mean([len(workflow.states) for workflow in usable])
        count = max(2, round(self._scenario_tasks * scale / size))

        def supply(for_gate: bool) -> PoolScenarios:
            own = [past for workflow, past in both if _is_for_gate(workflow) == for_gate]
            if not _ENOUGH_TO_SPLIT <= len(pasts) > len(own) > 0:
                own = pasts
            # A share that happens to be heavier arrives more slowly, to keep the pool's load.
            stretch = _mean_work(own) / _mean_work(pasts)
            length = count * (_GATE_LENGTH if for_gate else 1)
            spaced = (gaps * stretch).tolist()
            return PoolScenarios(own, spaced, fleet, pool.settings, length, stream=for_gate)

        return ScenarioSplit(supply(False), supply(True))


def _past(workflow: Workflow) -> PastWorkflow:
    return PastWorkflow(as_estimated(workflow), as_measured(workflow))


def _can_run(pool: Pool, workflow: Workflow) -> bool:
    return all(map(pool.fleet.eligible, set(workflow.spec.profiles)))


def _is_for_gate(workflow: Workflow) -> bool:
    """Whether the workflow is held out for the gate.

    The answer never changes, and the golden ratio keeps it from following any periodic pattern in
    the submissions.
    """
    return workflow.number * _GOLDEN % 1 < _GATE_SHARE


def _mean_work(pasts: Sequence[PastWorkflow]) -> float:
    return float(np.mean([past.measured.shape.total_runtime for past in pasts])) or 1.0
