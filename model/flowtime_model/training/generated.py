"""Scenarios of generated workflows, over many fleets and loads. No outside file is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np

from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import ONE
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.scenario import Focus, Scenario
from flowtime_model.training.bursts import draw_burst
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.generator.arrivals import bursty_arrivals, poisson_arrivals
from flowtime_simulator.generator.demands import (
    GIB,
    with_data,
    with_kind_runtimes,
    with_requests,
    with_scarce_label,
)
from flowtime_simulator.generator.fleets import generate_fleet
from flowtime_simulator.generator.pipelines import PIPELINE_SIZES
from flowtime_simulator.generator.samples import with_slow_samples, with_use
from flowtime_simulator.generator.workflows import SHAPES, generate_workflows


class _Category(NamedTuple):
    workflows: int
    shapes: Sequence[str]
    sizes: range


# Most are short, since a branch takes as long to play as its workflows have tasks.
_CATEGORIES = {
    "small": _Category(3000, SHAPES, range(10, 61)),
    "large": _Category(300, SHAPES, range(61, 301)),
    "pipeline": _Category(600, ["pipeline"], PIPELINE_SIZES),
    "short pipeline": _Category(3000, ["pipeline"], range(12, 71)),
}
_LIKE_REAL = {"short pipeline": 0.62, "pipeline": 0.13, "small": 0.25}
_CLUSTER_MACHINES = ((24, 96), (32, 128), (32, 256), (40, 160), (48, 192), (48, 384), (64, 256))
_MIX: tuple[Focus, ...] = ("streams", "bursts", "kinds", "guesses", "sizes")
_MIX_SHARES = (0.7, 0.12, 0.05, 0.06, 0.07)


class Needs(NamedTuple):
    """What a scenario has beyond speeds and slots."""

    capacities: bool = False
    bandwidth: bool = False
    labels: bool = False
    prices: bool = False
    kinds: bool = False  # runtimes by kind of machine
    guesses: bool = False  # no runtime is given, so the pool must learn them by type


@dataclass(frozen=True)
class GeneratedScenarios:
    """Each `library` is a separate set of workflows, so validation shares none with training."""

    library: int = 0
    tasks: int = 4000  # about this many in each scenario
    is_plain: bool = False  # then any workflow can run on any fleet, under either dispatch
    focus: Focus = "all"

    def draw(self, seed: int) -> Scenario:
        rng, focus = np.random.default_rng([self.library, seed]), self.focus
        if self.is_plain:
            return self._stream(Needs(), rng, seed)
        if focus == "all":
            pick = np.random.default_rng([self.library, seed, 3]).choice(len(_MIX), p=_MIX_SHARES)
            focus = _MIX[pick]
        if focus == "bursts":
            return draw_burst(rng)
        if focus == "sizes" or (focus == "guesses" and rng.random() < 0.5):
            return self._pipelines(rng, is_sizing=focus == "sizes", seed=seed)
        needs = _draw_needs(rng)
        if focus == "kinds":
            return self._stream(Needs(needs.capacities, kinds=True), rng, seed, is_bursty=True)
        if focus == "guesses":
            stream = self._stream(needs._replace(guesses=True), rng, seed, is_bursty=True)
            return stream._replace(disturbances=Disturbances(missing=1.0))
        return self._stream(needs._replace(prices=needs.prices or focus == "prices"), rng, seed)

    def _pipelines(self, rng: np.random.Generator, is_sizing: bool, seed: int) -> Scenario:
        """A few pipelines on a cluster. Samples differ in size, and use is far below requests."""
        kinds = [
            with_requests(_pipeline(self.library, name, rng), rng, like_nf_core=True)
            for name in "abcde"[: rng.integers(1, 6)]
        ]
        spreads, workflows, tasks = rng.uniform(0.2, 1.3, len(kinds)), list[WorkflowSpec](), 0
        while tasks < self.tasks or len(workflows) < 2:
            pick = rng.integers(len(kinds))
            workflow = with_slow_samples(kinds[pick], rng, spreads[pick])
            workflows.append(with_use(workflow, rng, seed) if is_sizing else workflow)
            tasks += len(workflow.ids)
        fleet = _draw_cluster(rng)
        booked = list(map(_as_used, workflows)) if is_sizing else workflows
        rate = rate_for_load(rng.uniform(0.35, 0.9), booked, fleet)
        arrivals = bursty_arrivals if rng.random() < 0.4 else poisson_arrivals
        trace = list(map(Arrival, arrivals(rate, len(workflows), rng), workflows))
        told = Disturbances(missing=1.0) if not is_sizing or rng.random() < 0.6 else CALM
        return Scenario(trace, fleet, "hold", "rank", told, {"sizing": is_sizing})

    def _stream(
        self, needs: Needs, rng: np.random.Generator, seed: int, is_bursty: bool = False
    ) -> Scenario:
        is_real = rng.random() < (0.85 if needs.capacities else 0.45)
        fleet = _draw_fleet(needs, is_real, rng)
        mix = _draw_mix(self.library, is_real, rng)
        if needs.guesses:
            mix = [_named(one, str(number)) for number, one in enumerate(mix[:6])]
        mix = [_with_needs(one, needs, rng) for one in mix]
        if needs.kinds:
            mix = [with_kind_runtimes(one, fleet, rng, rng.uniform(0.1, 0.8)) for one in mix]
        slots = sum(4 if machine.capacity else machine.slots for machine in fleet)
        tasks = self.tasks * max(1.0, slots / 50)
        count = max(2, int(tasks / np.mean([len(workflow.ids) for workflow in mix])))
        workflows = [mix[pick] for pick in rng.integers(len(mix), size=count)]
        if needs.guesses:
            workflows = [with_slow_samples(one, rng, 0.6) for one in workflows]
        # A short run needs a load near or above 1 to build the backlog that a long one does.
        load = rng.uniform(0.05, 0.3) if rng.random() < 0.2 else rng.uniform(0.3, 1.05)
        holds = needs.capacities or rng.random() < 0.22
        load *= (0.85 if holds else 1) * (0.8 if needs.bandwidth else 1)
        arrivals = bursty_arrivals if is_bursty and rng.random() < 0.5 else poisson_arrivals
        times = arrivals(rate_for_load(load, workflows, fleet), count, rng)
        noise = Disturbances(noise=rng.uniform(0.2, 0.7), seed=seed)
        return Scenario(
            [Arrival(at, workflow) for at, workflow in zip(times, workflows, strict=True)],
            fleet,
            "hold" if holds else "queue",
            disturbances=noise if rng.random() < 0.15 else CALM,
            settings={"cost_weight": _draw_cost_weight(fleet, rng)} if needs.prices else {},
        )


def rate_for_load(
    load: float, workflows: Sequence[WorkflowSpec], fleet: Sequence[MachineSpec]
) -> float:
    """The arrivals an hour at which these workflows bring `load` times what the fleet can do.

    That is of its slots, or of whichever resource they would use up first.
    """
    work = float(np.mean([workflow.shape.total_runtime for workflow in workflows]))
    rate = 3600 * load * sum(machine.speed * machine.slots for machine in fleet) / (work or 1.0)
    for name in {name for machine in fleet for name, _ in machine.capacity or ()}:
        distinct = {id(workflow): workflow for workflow in workflows}
        areas = {key: _area(workflow, name) for key, workflow in distinct.items()}
        supply = sum(one.speed * dict(one.capacity or ()).get(name, 0) for one in fleet)
        if supply and (area := float(np.mean([areas[id(one)] for one in workflows]))):
            rate = min(rate, 3600 * load * supply / area)
    return rate


def _area(workflow: WorkflowSpec, resource: str) -> float:
    pairs = zip(workflow.shape.runtimes, workflow.tasks, strict=True)
    return sum(runtime * dict(task.resources).get(resource, 0) for runtime, task in pairs)


def _draw_needs(rng: np.random.Generator) -> Needs:
    capacities, data, labels, prices = rng.random(4).tolist()
    is_cluster = capacities < 0.3
    return Needs(is_cluster, data < (0.55 if is_cluster else 0.08), labels < 0.1, prices < 0.12)


def _draw_fleet(needs: Needs, is_real: bool, rng: np.random.Generator) -> list[MachineSpec]:
    kind = rng.random()
    if any(needs) or kind < (0.6 if is_real else 0.12):
        size = rng.integers(3, 13) if needs.capacities else rng.integers(4, 33)
        # Slots of one speed leave little to choose.
        is_few_fast = not any(needs) and rng.random() < 0.6
        speeds_wanted: Literal["few_fast"] | None = "few_fast" if is_few_fast else None
        options = dict(zip(Needs._fields[:4], needs, strict=False))
        return generate_fleet(int(size), rng, speeds_wanted, **options)
    kind = rng.random()
    if kind < 0.6:
        return read_fleet(f"{rng.integers(4, 7)}x{rng.integers(2, 8)}")
    count = int(np.exp(rng.uniform(np.log(3), np.log(100))))
    spread = rng.uniform(0.2, 3.0)  # the logarithm of the fastest speed over the slowest
    if kind < 0.75:
        speeds = np.exp(rng.uniform(0, spread, count))
    else:
        speeds = rng.choice(np.exp(rng.uniform(0, spread, rng.integers(1, 8))), count)
    slots = np.ones(count, int)
    if kind > 0.9:
        speeds, slots = speeds[:12], rng.choice([1, 2, 4, 8], count)[:12]
    speeds = speeds / speeds.max() * rng.uniform(1, 6)
    pairs = enumerate(zip(speeds.tolist(), slots.tolist(), strict=True))
    return [MachineSpec(f"m{number}", speed, slots) for number, (speed, slots) in pairs]


def _draw_cluster(rng: np.random.Generator) -> list[MachineSpec]:
    """Draw 3 to 8 machines of one kind or two, each of which can hold any pipeline's task."""
    kinds = []
    for speed in (1.0, round(rng.uniform(0.6, 2), 2))[: 1 + (rng.random() < 0.3)]:
        cores, gib = _CLUSTER_MACHINES[rng.integers(len(_CLUSTER_MACHINES))]
        kinds.append((speed, (("cpu", cores * ONE), ("memory", gib * GIB * ONE))))
    machines = enumerate(islice(cycle(kinds), int(rng.integers(3, 9))))
    return [MachineSpec(f"m{n}", speed, MAX_SLOTS, capacity=room) for n, (speed, room) in machines]


def _pipeline(library: int, name: str, rng: np.random.Generator) -> WorkflowSpec:
    """A pipeline at full size, where its longer tasks take from minutes to hours."""
    category = "pipeline" if rng.random() < 0.25 else "short pipeline"
    workflow = _workflow(library, category, int(rng.integers(_CATEGORIES[category].workflows)))
    scale = rng.lognormal(np.log(20_000), 0.5) / workflow.shape.critical_path
    runtimes = (1 + scale * runtime for runtime in workflow.shape.runtimes)
    return _named(workflow.with_column("runtime", runtimes), name)


def _named(workflow: WorkflowSpec, name: str) -> WorkflowSpec:
    """Give the workflow types of its own, as a pool learns by type."""
    return workflow.with_column("type", (f"{name}.{task_type}" for task_type in workflow.types))


def _as_used(workflow: WorkflowSpec) -> WorkflowSpec:
    uses = (task.used.to_spec() if task.used else {} for task in workflow.tasks)
    amounts = (tuple((name, ONE * amount) for name, amount in use.items()) for use in uses)
    return workflow.with_column("resources", amounts)


def _draw_cost_weight(fleet: Sequence[MachineSpec], rng: np.random.Generator) -> float:
    """Draw a weight at which a typical task's second costs 0.02 to 4 seconds of flowtime."""
    price = np.mean([(m.price or 0.0) / (4 if m.capacity else m.slots) for m in fleet]) / 3600
    return float(4 * 200 ** -rng.random() / price)


def _draw_mix(library: int, is_real: bool, rng: np.random.Generator) -> list[WorkflowSpec]:
    """Draw a pool's workflows. Most pools repeat a few, and some have many or large ones."""
    kinds = int(rng.integers(2, 9)) if rng.random() < 0.75 else 12 if is_real else 40
    large_share = rng.uniform(0.2, 1.0) if rng.random() < 0.12 else 0.0
    shares = _LIKE_REAL if is_real else {"small": 1 - large_share, "large": large_share}
    categories = rng.choice(list(shares), kinds, p=list(shares.values())).tolist()
    mix = [
        _workflow(library, one, int(rng.integers(_CATEGORIES[one].workflows))) for one in categories
    ]
    if not is_real or rng.random() < 0.5:
        return mix
    # Real workflows that share a pool differ a hundredfold in their work.
    scales = rng.lognormal(0, 1, kinds).tolist()
    return [
        one.with_column("runtime", (scale * runtime for runtime in one.shape.runtimes))
        for one, scale in zip(mix, scales, strict=True)
    ]


def _with_needs(workflow: WorkflowSpec, needs: Needs, rng: np.random.Generator) -> WorkflowSpec:
    if needs.capacities:
        workflow = with_requests(workflow, rng)
    if needs.bandwidth:
        workflow = with_data(workflow, rng, fetch_share=rng.uniform(0.05, 0.6))
    if needs.labels and rng.random() < 0.4:
        workflow = with_scarce_label(workflow, rng)
    return workflow


@lru_cache(maxsize=4 * sum(category.workflows for category in _CATEGORIES.values()))
def _workflow(library: int, category: str, number: int) -> WorkflowSpec:
    rng = np.random.default_rng([library, list(_CATEGORIES).index(category), number])
    [workflow] = generate_workflows(1, rng, *_CATEGORIES[category][1:])
    if category != "large" or number % 5:
        return workflow
    # Recorded runs often round their many short tasks down to nothing.
    shortest = float(np.quantile(workflow.shape.runtimes, rng.uniform(0.2, 0.6)))
    runtimes = tuple(0.0 if run <= shortest else run for run in workflow.shape.runtimes)
    return workflow.with_column("runtime", runtimes)
