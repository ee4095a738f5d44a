"""Cost against flowtime as `cost_weight` rises, on a fleet whose fast machines cost more for work.

It also draws docs/images/prices.png.
"""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from benchmarks.flowtime.clusters import actor_cell
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_model.actor import actor_of
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_planner.policy import RULES
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import generate_workflows
from tests.shared_data import ROOT

checks = Checks("flowtime.prices")

WEIGHTS = (0, 30, 100, 300, 1000, 3000)
COUNT, LOAD = 2000, 0.25
# An hour costs the square of the speed, so the same work costs in proportion to it.
FLEET = [
    MachineSpec(f"m{speed}-{number}", float(speed), price=float(speed**2))
    for speed, count in ((1, 24), (2, 12), (4, 6))
    for number in range(count)
]


def scenario_at(weight):
    mix = generate_workflows(100, np.random.default_rng(11))
    trace = generate_trace(rate_for_load(LOAD, mix, FLEET), COUNT, 11, mix)
    return Scenario(trace, FLEET, "queue", settings={"cost_weight": weight})


def objective(result, weight):
    return result.mean_flowtime + weight * result.cost / COUNT


def draw(results):
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for name, column in (("slack", 0), ("actor", 1)):
        shown = {w: pair[column] for w, pair in results.items() if name in pair[column].deciders}
        points = [(one.cost / COUNT, one.mean_flowtime) for one in shown.values()]
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
        for weight, point in zip(shown, points, strict=True) if name == "slack" else ():
            axes.annotate(
                f"{weight:,}", point, xytext=(0, 7), textcoords="offset points", rotation=60
            )
    axes.axhline(results[0][0].lower_bound, color="grey", linestyle=":", label="lower bound")
    axes.set(
        xlabel="Mean cost of a workflow",
        ylabel="Mean flowtime, s",
        ylim=(0, 1.2 * axes.get_ylim()[1]),
    )
    axes.set_title("Each point is labelled with its cost_weight", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs/images/prices.png", dpi=110)


def main():
    runs = Runs.from_arguments(__doc__)
    policies = (RULES["slack"], actor_of(runs.model))
    results = {w: [run(scenario_at(w), policy) for policy in policies] for w in WEIGHTS}
    gaps = {w: objective(actor, w) / objective(rule, w) - 1 for w, (rule, actor) in results.items()}
    rows = [
        [
            f"{weight:,}",
            rule.lower_bound,
            rule.mean_flowtime,
            f"{rule.cost / COUNT:.2f}",
            actor_cell(actor),
            f"{actor.cost / COUNT:.2f}",
            f"{gaps[weight]:+.2%}",
        ]
        for weight, (rule, actor) in results.items()
    ]
    header = ["`cost_weight`", "Lower bound", "`slack`", "Its cost", "Actor", "Its cost"]
    print_table("Means for a workflow.", [*header, "Flowtime + weighted cost, actor to rule"], rows)
    draw(results)
    checks.hold("mean gap to slack", np.mean(list(gaps.values())))
    checks.hold("worst gap to slack", max(gaps.values()))
    checks.finish()


if __name__ == "__main__":
    main()
