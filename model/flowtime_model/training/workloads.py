"""What a run learns on: generated scenarios, or the user's own workflows, trace and fleet."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import msgspec
import numpy as np

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import DEFAULTS, Dispatch, Order
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_core.state.fleet import Fleet
from flowtime_core.state.holdings import why_never
from flowtime_formats.traces.arrivals import Arrival, Trace
from flowtime_formats.workflows.native import write_workflow
from flowtime_model.scenario import Focus, Scenario
from flowtime_model.training.generated import GeneratedScenarios, rate_for_load

SHORTEST_TRACE = 8

_VALIDATION_SHARE = 0.25  # of a trace, from its end
_LOADS = (0.2, 0.9)
_MOST_AT_ONCE = 6


@dataclass(frozen=True)
class Workload:
    """Draws scenarios. A part that the user did not give is generated for each one."""

    workflows: Sequence[WorkflowSpec] = ()
    gaps: Sequence[float] = ()  # of a trace: the seconds before each of `workflows`
    fleet: Sequence[MachineSpec] = ()
    rate: float | None = None  # arrivals an hour
    dispatch: Dispatch | None = None
    order: Order = "rank"
    at_once: bool = False  # a few workflows that arrive together, as for a makespan
    generated: GeneratedScenarios = field(default_factory=GeneratedScenarios)

    def draw(self, seed: int) -> Scenario:
        if not (self.workflows or self.fleet or self.rate or self.at_once):
            drawn = replace(self.generated, is_plain=self.dispatch == "queue").draw(seed)
            return drawn._replace(dispatch=self.dispatch or drawn.dispatch, order=self.order)
        plain = replace(self.generated, is_plain=True)
        rng = np.random.default_rng([seed, self.generated.library, 1])
        fleet = self.fleet or plain.draw(seed).fleet
        if self.workflows:
            workflows, gaps = self._draw_own(rng)
        else:
            workflows, gaps = [arrival.workflow for arrival in plain.draw(seed).trace], []
        if self.at_once:
            workflows = workflows[: rng.integers(1, _MOST_AT_ONCE + 1)]
            gaps = [0.0] * len(workflows)
        elif self.rate or not gaps:
            rate = self.rate or rate_for_load(rng.uniform(*_LOADS), workflows, fleet)
            gaps = rng.exponential(3600 / rate, len(workflows)).tolist()
        trace = list(map(Arrival, np.cumsum(gaps).tolist(), workflows))
        # Nothing arrives after a batch, so holding its tasks back would gain nothing.
        is_queued = self.at_once and not any(machine.capacity for machine in fleet)
        usual: Dispatch = "queue" if is_queued else DEFAULTS.dispatch
        return Scenario(trace, fleet, self.dispatch or usual, self.order)

    def split(self, tasks: int, focus: Focus = "all") -> tuple["Workload", "Workload"]:
        """A training and a validation workload, which share no generated workflow or arrival."""
        training, validation = (
            replace(self, generated=GeneratedScenarios(library, tasks, focus=focus))
            for library in (0, 1)
        )
        if not self.gaps:
            return training, validation
        cut = int(len(self.gaps) * (1 - _VALIDATION_SHARE))
        return (
            replace(training, workflows=self.workflows[:cut], gaps=self.gaps[:cut]),
            replace(validation, workflows=self.workflows[cut:], gaps=self.gaps[cut:]),
        )

    def check(self) -> None:
        distinct = self._distinct().values()
        if distinct and not any(workflow.shape.total_runtime for workflow in distinct):
            raise InvalidInputError("no task has a runtime above 0, so there is nothing to learn")
        machines = Fleet((machine, True) for machine in self.fleet or [MachineSpec("any", 1.0)])
        for profile in {profile for workflow in distinct for profile in workflow.profiles}:
            if lack := machines.mismatch(profile):
                raise InvalidInputError(f"no machine of --fleet can run one of the tasks: {lack}")
            if never := why_never(profile.holds, {}):
                raise InvalidInputError(f"training has a limit of 1 for every name, so {never}")

    def describe(self) -> dict[str, Any]:
        """Describe the workload enough to tell it from another, with none of the user's names."""
        digests = {key: _digest(write_workflow(spec)) for key, spec in self._distinct().items()}
        ours = _digest([[digests[id(workflow)] for workflow in self.workflows], self.gaps])
        fleet = _digest([_given_fields(machine) for machine in self.fleet])
        return {
            "workflows": f"{len(digests)} given ({ours})" if digests else "generated",
            "fleet": f"{len(self.fleet)} given ({fleet})" if self.fleet else "drawn",
            "rate": self.rate,
            "dispatch": self.dispatch,
            "order": self.order,
        }

    def _distinct(self) -> dict[int, WorkflowSpec]:
        return {id(workflow): workflow for workflow in self.workflows}

    def _draw_own(self, rng: np.random.Generator) -> tuple[list[WorkflowSpec], list[float]]:
        """Draw a stretch of the user's trace: its gaps are kept and its workflows resampled."""
        mean_size = np.mean([len(workflow.ids) for workflow in self.workflows[:1000]])
        count = max(_MOST_AT_ONCE, int(self.generated.tasks / mean_size))
        stretch, gaps = self.workflows, []
        if self.gaps:
            first = int(rng.integers(len(self.gaps)))
            gaps = list(islice(cycle(self.gaps), first, first + count))
            stretch = list(islice(cycle(self.workflows), first, first + count))
        return [stretch[index] for index in rng.integers(len(stretch), size=count)], gaps


def on_few_machines(scenario: Scenario, rng: np.random.Generator) -> Scenario:
    """Move a scenario to 3 to 6 of its machines at a lower load, if all can run any task."""
    fleet = sorted(scenario.fleet, key=lambda machine: machine.speed)
    needs_kinds = any(one.kinds for _, workflow in scenario.trace for one in workflow.profiles)
    if needs_kinds or any(one.capacity or one.labels or one.taints for one in fleet):
        return scenario
    places = np.linspace(0, len(fleet) - 1, rng.integers(3, 7)).round().astype(int)
    few = [fleet[place] for place in np.unique(places)]
    before, after = (sum(one.speed * one.slots for one in part) for part in (fleet, few))
    stretch = before / after * rng.uniform(1, 4)
    trace = [Arrival(at * stretch, workflow) for at, workflow in scenario.trace]
    return scenario._replace(trace=trace, fleet=few)


def with_trace(workload: Workload, trace: Trace) -> Workload:
    if len(trace) < SHORTEST_TRACE:
        raise InvalidInputError(
            f"a trace needs at least {SHORTEST_TRACE} arrivals; give its workflow files instead"
        )
    times, workflows = zip(*sorted(trace, key=lambda arrival: arrival.at), strict=True)
    gaps = np.diff(times).tolist()
    return replace(workload, workflows=workflows, gaps=(float(np.mean(gaps)), *gaps))


def _given_fields(machine: MachineSpec) -> dict[str, Any]:
    """Empty fields are left out, so that adding a field changes no stored digest."""
    return {name: value for name, value in msgspec.structs.asdict(machine).items() if value}


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:12]
