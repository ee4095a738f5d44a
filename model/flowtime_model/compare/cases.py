"""What policies are compared on. The traces of one case are repeats of one experiment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import Dispatch, Order
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.text import located, shown
from flowtime_formats.fleets import own_fleet, read_fleet, read_roster_for
from flowtime_formats.history.files import is_history, read_history
from flowtime_formats.spreadsheets.tables import read_table_text
from flowtime_formats.traces.arrivals import Observed
from flowtime_formats.traces.files import MAX_ARRIVALS, read_limits, read_trace
from flowtime_formats.traces.pool_trace import decode_observed, is_pool_trace
from flowtime_formats.traces.roster import Roster
from flowtime_formats.workflows.argo.documents import Document
from flowtime_model.compare.load import load_of, mean_work, with_fitting_requests
from flowtime_model.scenario import Scenario
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.samples import with_use
from flowtime_simulator.generator.workflows import generate_workflows

_DISTINCT = 100  # as in `flowtime trace`, so that it writes the same trace from the same seed


class Case(NamedTuple):
    name: str
    scenarios: Sequence[Scenario]
    observed: Sequence[Sequence[Observed]] = ()  # for each scenario, or for none
    notes: Sequence[str] = ()  # what was assumed in reading a history
    is_history: bool = False  # If so, nothing is known of the machines on which it was observed.
    why_not_observed: str | None = None  # if the files have what was observed, and it is left out

    @property
    def load(self) -> float | None:
        """The arriving work over the fleet at its largest, or None if it all arrives at once."""
        loads = [load_of(one.trace, roster_of(one).at_its_largest()) for one in self.scenarios]
        return fmean(loads) if all(map(math.isfinite, loads)) else None

    @property
    def machines(self) -> list[MachineSpec]:
        return [machine for scenario in self.scenarios for machine in scenario.fleet]

    @property
    def has_capacities(self) -> bool:
        return any(machine.capacity is not None for machine in self.machines)

    @property
    def has_prices(self) -> bool:
        return any(machine.price for machine in self.machines)

    def played_with(
        self,
        dispatch: Dispatch,
        order: Order,
        disturbances: Disturbances,
        settings: Mapping[str, Any],
    ) -> "Case":
        """Copy the case with these settings. Each trace's disturbances get their own seed."""
        scenarios = [
            Scenario(
                trace,
                fleet,
                dispatch,
                order,
                replace(disturbances, seed=disturbances.seed + n, roster=its.roster),
                {**settings, "limits": own.get("limits", {}) | settings.get("limits", {})},
            )
            for n, (trace, fleet, *_, its, own) in enumerate(self.scenarios)
        ]
        return self._replace(scenarios=scenarios)


def roster_of(scenario: Scenario) -> Roster:
    return scenario.disturbances.roster or Roster(scenario.fleet)


def cases_of_files(
    files: Sequence[Path], fleet: str | None, separately: bool, templates: Sequence[Document] = ()
) -> list[Case]:
    if any(map(is_history, files)):
        if separately and files[1:]:
            return [cases_of_files([file], fleet, False, templates)[0] for file in files]
        return [_case_of_history(files, fleet, templates)]
    scenarios = [_scenario(file, fleet, templates) for file in files]
    if separately or len(files) == 1:
        return [_case([file], [one]) for file, one in zip(files, scenarios, strict=True)]
    for number, scenario in enumerate(scenarios):
        # A repeat would agree with its twin, and so narrow the interval for no reason.
        if (first := scenarios.index(scenario)) != number:
            raise InvalidInputError(
                f"{shown(files[number])} is the same trace as {shown(files[first])}; give it once"
            )
    return [_case(files, scenarios)]


def _scenario(file: Path, fleet: str | None, templates: Sequence[Document]) -> Scenario:
    trace, settings = read_trace(file, templates), {"limits": read_limits(file)}
    roster = read_roster_for(file, fleet)
    return Scenario(trace, roster.machines, disturbances=CALM.on(roster), settings=settings)


def _case(files: Sequence[Path], scenarios: Sequence[Scenario]) -> Case:
    name = shown(files[0]) + (f" and {len(files) - 1} more" if files[1:] else "")
    observed = list(map(_observed, files))
    if not any(observed):
        return Case(name, scenarios)
    if not all(observed):
        reason = "not every file has it; use --separately"
    elif any(roster_of(one) != read_roster_for(f) for f, one in zip(files, scenarios, strict=True)):
        reason = "it was measured on other machines than --fleet"
    elif all(one.flowtime is None for trace in observed for one in trace):
        reason = "no workflow had finished yet"
    else:
        return Case(name, scenarios, observed)
    return Case(name, scenarios, why_not_observed=reason)


def _case_of_history(
    files: Sequence[Path], fleet: str | None, templates: Sequence[Document]
) -> Case:
    """Past runs shared one cluster, so all the files make one trace."""
    machines = read_fleet(own_fleet(files[0]) if fleet is None else fleet)
    history = read_history(files, templates, machines)
    name = shown(files[0]) + (f" and {len(files) - 1} more" if files[1:] else "")
    scenario = Scenario(history.trace, machines)
    return Case(name, [scenario], [history.observed], history.notes, is_history=True)


def _observed(file: Path) -> list[Observed]:
    with located(shown(file)):
        text = read_table_text(file)
        return decode_observed(text) if is_pool_trace(text) else []


@dataclass(frozen=True)
class TraceGenerator:
    fleet: Sequence[MachineSpec]
    workflows: Sequence[WorkflowSpec]  # if empty, each trace generates its own
    count: int
    seeds: range

    def cases(self, rates: Sequence[float], loads: Sequence[float]) -> list[Case]:
        for option, values in (("--rate", rates), ("--load", loads)):
            for value in values:
                if not 0 < value < math.inf:
                    raise InvalidInputError(f"{option} {value} must be a finite number above 0")
        if (len(rates) + len(loads)) * len(self.seeds) * self.count > MAX_ARRIVALS:
            raise InvalidInputError(
                f"that would generate over {MAX_ARRIVALS:,} arrivals: lower --count or --traces"
            )
        mixes = {seed: self.workflows or self._generate_mix(seed) for seed in self.seeds}
        cases = [
            Case(f"rate {rate:g}", [self._at_rate(rate, *mix) for mix in mixes.items()])
            for rate in rates
        ]
        return cases + [
            Case(f"load {load:g}", [self._at_load(load, *mix) for mix in mixes.items()])
            for load in loads
        ]

    def _generate_mix(self, seed: int) -> list[WorkflowSpec]:
        rng = np.random.default_rng(seed)
        mix = generate_workflows(min(_DISTINCT, self.count), rng)
        if not any(machine.capacity for machine in self.fleet):
            return mix
        for_requests, _, for_use = rng.spawn(5)[2:]  # as in `flowtime trace --use`
        asking = with_fitting_requests(mix, self.fleet, for_requests)
        return [with_use(workflow, for_use, seed) for workflow in asking]

    def _at_rate(self, rate: float, seed: int, mix: Sequence[WorkflowSpec]) -> Scenario:
        return Scenario(generate_trace(rate, self.count, seed, mix), self.fleet)

    def _at_load(self, load: float, seed: int, mix: Sequence[WorkflowSpec]) -> Scenario:
        # One seed draws the same workflows at every rate.
        drawn = [workflow for _, workflow in generate_trace(1.0, self.count, seed, mix)]
        if not (work := mean_work(drawn, self.fleet)):
            raise InvalidInputError(
                "the workflows have no runtimes or fit no machine, and so no load; give --rate"
            )
        return self._at_rate(3600 * load / work, seed, mix)
