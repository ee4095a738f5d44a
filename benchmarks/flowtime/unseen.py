"""The actor on workflows, fleets and estimates unlike those of the reference traces."""

import csv
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs, paper_workflows
from benchmarks.common.tables import print_table
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.fleets import read_fleet
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_model.compare.intervals import paired_gap
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.results import lower_bound
from tests.shared_data import SHARED

checks = Checks("flowtime.unseen")

NEAR_SLACK = 0.01  # each case needs enough traces to tell whether its gap is under this
LIGHT, HEAVY = 0.2, 0.8
CONTENDING_RULES = ("slack", "heft")  # on no reference trace is `est` or `peft` the best rule


class Case(NamedTuple):
    name: str
    workflows: Sequence[WorkflowSpec]
    fleet: Sequence[MachineSpec]
    light: tuple[int, int] = (6, 250)  # traces, and the workflows in each
    heavy: tuple[int, int] = (10, 400)
    noise: float = 0.0

    def scenario(self, load: float, count: int, seed: int) -> Scenario:
        rate = rate_for_load(load, self.workflows, self.fleet)
        trace = generate_trace(rate, count, seed, self.workflows)
        return Scenario(
            trace, self.fleet, "queue", disturbances=Disturbances(self.noise, seed=seed)
        )


def recorded_workflows() -> list[WorkflowSpec]:
    """Each WfFormat run once, though some are there in several versions of the format.

    SimGrid's sample is left out: its 250 years of work would drown all the others.
    """
    folder = SHARED / "workflows"
    files = {
        (row["tasks"], row["total_runtime"]): row["file"]
        for row in csv.DictReader((folder / "expected.csv").read_text().splitlines())
        if row["file"].startswith("wfformat/") and row["result"] == "read"
    }
    return [read_workflow_file(folder / f).spec for f in files.values() if "simgrid" not in f]


def cases() -> list[Case]:
    usual, fleet = paper_workflows(), read_fleet("6x4")
    speeds = np.geomspace(0.5, 6, len(fleet)).round(3).tolist()
    all_different = [replace(m, speed=speed) for m, speed in zip(fleet, speeds, strict=True)]
    long = [w.with_column("runtime", (1000 * run for run in w.shape.runtimes)) for w in usual]
    return [
        Case("WfFormat files", recorded_workflows(), fleet, (6, 60), (10, 120)),
        Case("4 machines", usual, read_fleet("4x1")),
        Case("500 machines", usual, read_fleet("5x100"), (4, 400), (4, 1000)),
        Case("Every speed different", usual, all_different),
        Case("Runtimes times 1,000", long, fleet),
        Case("Estimates off by up to 50%", usual, fleet, noise=0.5),
    ]


def row(runs: Runs, case: Case, load: float, traces: int, count: int) -> tuple[list[object], float]:
    """Give the table's row, and the actor's gap to `slack`."""
    scenarios = [case.scenario(load, count, seed) for seed in range(traces)]
    rules = {rule: [runs.rule(rule, s) for s in scenarios] for rule in CONTENDING_RULES}
    actor = [runs.actor(scenario) for scenario in scenarios]
    gap = paired_gap(actor, rules["slack"])
    assert gap is not None and gap.margin is not None
    found = f"{case.name}, load {load}: the actor's gap to slack is {gap}"
    is_told_apart = gap.margin <= max(NEAR_SLACK, abs(gap.share - NEAR_SLACK))
    checks.require(is_told_apart, f"{found}, which is too unsure; give this case more traces")
    means = [np.mean(flowtimes) for flowtimes in (*rules.values(), actor)]
    bound = fmean(lower_bound(scenario.trace, scenario.fleet) for scenario in scenarios)
    return [case.name, f"{load}", f"{traces} of {count:,}", bound, *means, gap], gap.share


def rows(runs: Runs) -> Iterator[list[object]]:
    gaps = []
    for case in cases():
        for load, size in ((LIGHT, case.light), (HEAVY, case.heavy)):
            cells, gap = row(runs, case, load, *size)
            gaps.append(gap)
            yield cells
    checks.hold("mean gap to slack", fmean(gaps))
    checks.hold("worst gap to slack", max(gaps))


def main() -> None:
    runs = Runs.from_arguments(__doc__)
    print_table(
        "Mean flowtime in seconds, under `queue`. Unless the case says otherwise, the GOODRL "
        "paper's four workflows run on `6x4`. The gap's 95% interval is over the paired traces.",
        ["Case", "Load", "Traces", "Lower bound", *CONTENDING_RULES, "Actor", "Gap to slack"],
        rows(runs),
    )
    checks.finish()


if __name__ == "__main__":
    main()
