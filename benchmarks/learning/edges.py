"""What the graph's edges add: the graph layers are trained afresh, with edges and without."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.common.tables import print_table
from flowtime_model.actor import actor_of
from flowtime_model.executors import InProcess
from flowtime_model.model_file import read_model
from flowtime_model.rollouts import cost_of, rollout_of
from flowtime_model.training.generated import GeneratedScenarios
from flowtime_model.training.recipe import Recipe, RunSettings, parse_stages
from flowtime_model.training.run import Run
from flowtime_model.training.run_folder import RunFolder
from flowtime_model.training.validation import geometric_mean
from flowtime_model.training.workloads import Workload
from flowtime_planner.actor import layout
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound

STAGE = (
    "ppo:focus=streams,rounds=8,validate_every=8,keep=last,scenarios=6,effort=30,steps=160,"
    "horizon=1.5,entropy=0,anchor=0.01,decay=1,warm_up=0,epochs=2,batch=128,critic_epochs=1,"
    "critic_nodes=1,max_kl=1,averaged=4,learning_rate=0.0007"
)
SEEDS = range(3)


def trained(start, seed: int, neighbours: int):
    settings = RunSettings(seed, neighbours=neighbours, tasks=1500, validation_scenarios=1)
    with tempfile.TemporaryDirectory() as folder:
        recipe = Recipe(settings, parse_stages([STAGE]))
        return Run(recipe, Workload(), start, RunFolder(Path(folder)), InProcess()).train()


def main() -> None:
    scenarios = list(map(GeneratedScenarios(1, 3000, focus="streams").draw, range(64)))
    rollouts, shipped = list(map(rollout_of, scenarios)), read_model()

    def cost(planner) -> float:
        return geometric_mean(cost_of(one, planner, "flowtime") for one in rollouts)

    def gap(model) -> str:
        return f"{cost(actor_of(model)) / slack - 1:+.2%}"

    slack, bound = cost(RULES["slack"]), geometric_mean(lower_bound(*one[:2]) for one in scenarios)
    blind = replace(shipped, weights=shipped.weights.copy())
    layout.tensors_of(blind.weights)["from_graph.weight"][:] = 0
    rows = [["Shipped", gap(shipped), gap(replace(shipped, neighbours=0))]]
    rows.append(["Shipped, with its graph layers cut off", *[gap(blind)] * 2])
    for seed in SEEDS:
        models = (trained(blind, seed, neighbours) for neighbours in (layout.NEIGHBOURS, 0))
        rows.append([f"Those trained again, seed {seed}", *map(gap, models)])
    title = f"Gaps to `slack`, whose mean is {slack:.1f} s. The lower bound is {bound:.1f} s."
    print_table(title, ["Weights", "With edges", "Without"], rows)


if __name__ == "__main__":
    main()
