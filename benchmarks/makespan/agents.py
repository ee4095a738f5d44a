"""DQN and PPO against `heft` on makespan, in the setting of Huang et al.'s comparison of the two.

It trains both agents on generated workflows, and tests them on five real ones.
"""

import argparse
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import code_digest, require_reference_data
from benchmarks.common.tables import print_table
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_model.actor import actor_of
from flowtime_model.batch.bound import least_makespan
from flowtime_model.batch.search import plan_batch
from flowtime_model.executors import InProcess
from flowtime_model.model_file import Model, read_model
from flowtime_model.rollouts import run as play
from flowtime_model.scenario import Scenario
from flowtime_model.training.progress import show_row
from flowtime_model.training.recipe import Recipe, read_recipe
from flowtime_model.training.run import Run
from flowtime_model.training.run_folder import RunFolder
from flowtime_model.training.validation import geometric_mean
from flowtime_model.training.workloads import Workload
from flowtime_planner.policy import RULES
from tests.shared_data import SHARED

checks = Checks("makespan.agents")

MIPS = {"a": 4065, "b": 5035, "c": 4521, "d": 4575, "e": 5105, "f": 4549, "g": 16861}
FLEET = [MachineSpec(id, round(mips / min(MIPS.values()), 4)) for id, mips in MIPS.items()]
WORKFLOWS = ("CyberShake_30", "Epigenomics_24", "Inspiral_30", "Montage_25", "Sipht_30")
AGENTS = {"DQN": "makespan-dqn", "PPO": "makespan-ppo"}


def train(recipe: Recipe, folder: Path) -> Model:
    run = Run(recipe, Workload(fleet=FLEET), None, RunFolder(folder), InProcess(), show_row)
    return run.train(restart=True)


def train_all(seed: int, folder: Path) -> dict[str, Model]:
    """The agents imitate `heft` first, so the weights from that stage are measured too."""
    models = {
        agent: train(read_recipe(recipe).changed({"seed": seed}), folder / recipe)
        for agent, recipe in AGENTS.items()
    }
    imitation = read_model(folder / AGENTS["PPO"] / "1-imitate.safetensors")
    return models | {"Imitation alone": imitation}


def real_scenarios() -> Iterator[tuple[str, Scenario]]:
    files = (SHARED / "workflows/dax" / f"{name}.xml" for name in WORKFLOWS)
    arrivals = [Arrival(0.0, read_workflow_file(file).spec) for file in files]
    for name, arrival in zip(WORKFLOWS, arrivals, strict=True):
        yield name, Scenario([arrival], FLEET, "queue")
    yield "All five at once", Scenario(arrivals, FLEET, "queue")


def makespans(scenario: Scenario, models: Mapping[str, Model]) -> dict[str, float]:
    row = {"Lower bound": least_makespan(scenario.trace, scenario.fleet)}
    row |= {rule: play(scenario, RULES[rule]).makespan for rule in ("heft", "slack")}
    batch = [arrival.workflow for arrival in scenario.trace]
    row["plan"] = plan_batch(batch, FLEET, [RULES["slack"], RULES["heft"]]).makespan
    for name, model in models.items():
        result = play(scenario, actor_of(model))
        assert result.deciders.keys() == {"actor"}, f"a rule answered for {name}"
        row[name] = result.makespan
        if name in AGENTS:
            row[f"plan from {name}"] = plan_batch(batch, FLEET, [actor_of(model)]).makespan
    return row


def cells(row: Mapping[str, float]) -> Iterator[object]:
    for name, seconds in row.items():
        is_reference = name in ("Lower bound", "heft")
        yield seconds if is_reference else f"{seconds:,.1f} ({seconds / row['heft'] - 1:+.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--run-dir", type=Path, help="keep the runs here, and resume those of this code"
    )
    options = checks.parse(parser, "run_dir")
    require_reference_data()
    with TemporaryDirectory() as scratch:
        models = train_all(options.seed, (options.run_dir or Path(scratch)) / code_digest())

    rows = {name: makespans(scenario, models) for name, scenario in real_scenarios()}
    columns = list(rows[WORKFLOWS[0]])
    means = {column: geometric_mean(row[column] for row in rows.values()) for column in columns}
    print_table(
        "Makespan in seconds, and its distance from `heft`. The slowest machine has speed 1.",
        ["Workflow", *columns],
        ([name, *cells(row)] for name, row in (rows | {"Geometric mean": means}).items()),
    )
    print(f"{time.process_time():.0f} s of CPU time.", file=sys.stderr)
    for agent in AGENTS:
        worst = max(row[agent] / row["heft"] - 1 for row in rows.values())
        checks.hold(f"worst gap of {agent} to heft", worst)
    checks.hold("mean gap of plan to heft", means["plan"] / means["heft"] - 1)
    for name, row in rows.items():
        checks.require(row["plan"] <= row["heft"], f"plan is above heft on {name}")
    checks.finish()


if __name__ == "__main__":
    main()
