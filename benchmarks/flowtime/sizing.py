"""Full-size nf-core runs with no runtime given: what booking measured use gains over `kube`.

With `--tune`, it finds the load from which the rule does best to book tight sizes. That is done on
generated pipelines, so the recorded runs stay a test.
"""

import csv
import math
import sys
from statistics import geometric_mean

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_model.actor import actor_of
from flowtime_model.model_file import Model, weights_like_slack
from flowtime_model.rollouts import cost_of, rollout_of, run
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import GeneratedScenarios
from flowtime_planner.actor import layout
from flowtime_planner.policy import BASELINES, RULES
from flowtime_simulator.disturbances import Disturbances
from tests.shared_data import SHARED

checks = Checks("flowtime.sizing")

FOLDER = SHARED / "runs"
FLEETS = {"fleet": "eight", "small_fleet": "five"}
TIGHT_FROM = 1.0  # what is booked and what ready tasks request, as a share of the pool


def sized_by_load(crowding: float):
    """`slack` with tight sizes from this load on. Weights spell it out, as no pool has it."""
    weights, column = weights_like_slack(0), layout.FEATURES["candidate"].index
    skip = layout.tensors_of(weights)["skip.weight"][0]
    skip[column("size_crowding")], skip[column("is_tight")] = -1e3, 500 * math.log1p(crowding)
    skip[column("is_squeezed")] = skip[column("is_requested")] = 1e5
    return actor_of(Model(weights))


def tune() -> None:
    scenarios = GeneratedScenarios(library=1, focus="sizes")
    rollouts = [rollout_of(scenarios.draw(seed)) for seed in range(24)]
    policies = {"never": RULES["slack"]} | {load: sized_by_load(load) for load in (0, 1, 1.5, 3)}
    rows = [
        [str(load), geometric_mean(cost_of(one, policy, "flowtime") for one in rollouts)]
        for load, policy in policies.items()
    ]
    print_table("On generated pipelines.", ["Tight from", "Mean flowtime"], rows)


def play(trace, fleet_file, policy, *, sizing):
    fleet, told = read_fleet(str(FOLDER / fleet_file)), Disturbances(missing=1)
    result = run(Scenario(trace, fleet, "hold", "rank", told, {"sizing": sizing}), policy)
    checks.require(not result.unfinished, f"{policy.name} left workflows unfinished")
    return result


def main() -> None:
    actor = actor_of(Runs.from_arguments(__doc__).model)
    rows = {column: [] for column in FLEETS}
    for expected in csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()):
        name, trace = expected["trace"], read_trace(FOLDER / expected["trace"])
        tasks = sum(len(arrival.workflow.ids) for arrival in trace)
        kube = play(trace, expected["fleet"], BASELINES["kube"], sizing=True).mean_flowtime
        is_same = round(kube, 1) == float(expected["kube"])
        checks.require(is_same, f"`kube` gives {kube:.1f} on {name}, and not {expected['kube']}")
        for column in FLEETS:
            sized = play(trace, expected[column], actor, sizing=True)
            by_rule = {
                rule: play(trace, expected[column], RULES[rule], sizing=True).mean_flowtime
                for rule in RULES
            }
            tuned = play(trace, expected[column], sized_by_load(TIGHT_FROM), sizing=True)
            best = min(by_rule, key=by_rule.get)
            means = (sized.lower_bound, by_rule[best], tuned.mean_flowtime, sized.mean_flowtime)
            ratios = [mean / kube for mean in means]
            label = name.removeprefix("traces/").removesuffix(".csv")
            rows[column].append((label, kube, ratios, best, sized.kills, tasks))
    for column, machines in FLEETS.items():
        report(machines, rows[column])
    checks.finish()


def report(machines, rows) -> None:
    _, _, all_ratios, _, kills, tasks = zip(*rows, strict=True)
    means = [geometric_mean(column) for column in zip(*all_ratios, strict=True)]
    killed = sum(kills) / sum(tasks)
    table = [
        [name, kube, *(f"{ratio:.3f}" for ratio in ratios), f"`{best}`", f"{lost / count:.2%}"]
        for name, kube, ratios, best, lost, count in rows
    ]
    table.append(["All", "", *(f"{mean:.3f}" for mean in means), "", f"{killed:.2%}"])
    header = ["Trace", "`kube` on eight, s", "Lower bound", "Best rule", "Sizes by load"]
    header += ["Actor", "Which rule", "Killed"]
    print_table(f"Mean flowtime on {machines} machines, over `kube`'s on eight.", header, table)
    checks.hold(f"actor over kube, on {machines} machines", means[-1])
    checks.hold(f"share of tasks killed, on {machines} machines", killed)


if __name__ == "__main__":
    (tune if sys.argv[1:] == ["--tune"] else main)()
