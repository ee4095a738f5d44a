"""Clusters with capacities and data: `slack` against `kube` and a separate implementation."""

import csv
from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_model.actor import actor_of
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import BASELINES, RULES
from tests.shared_data import SHARED

checks = Checks("flowtime.clusters")

FOLDER = SHARED / "clusters"
KUBE_TOLERANCE, SLACK_TOLERANCE = 0.02, 0.05


def clusters() -> Iterator[tuple[str, Scenario, dict[str, str]]]:
    for row in csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()):
        trace, fleet = read_trace(FOLDER / row["trace"]), read_fleet(str(FOLDER / row["fleet"]))
        name = row["trace"].removeprefix("traces/").removesuffix(".csv")
        yield name, Scenario(trace, fleet, "hold"), row


def actor_cell(result) -> str:
    others = "".join(f" (with `{name}`)" for name in result.deciders if name != "actor")
    return (
        f"{result.mean_flowtime:,.1f}{others}" if "actor" in result.deciders else "`slack` answers"
    )


def main() -> None:
    runs, rows, ratios = Runs.from_arguments(__doc__), [], []
    for name, scenario, expected in clusters():
        kube, slack = run(scenario, BASELINES["kube"]), run(scenario, RULES["slack"])
        others = {
            rule: run(scenario, RULES[rule]).mean_flowtime for rule in RULES if rule != "slack"
        }
        off = kube.mean_flowtime / float(expected["kube"]) - 1
        checks.require(abs(off) <= KUBE_TOLERANCE, f"`kube` is {off:+.1%} off on {name}")
        tails = [[one.percentile(share) for one in (kube, slack)] for share in (95, 100)]
        against = (float(expected["slack"]), kube.mean_flowtime)
        ratios.append([slack.mean_flowtime / mean for mean in against] + [s / k for k, s in tails])
        second = min(others, key=others.get)
        rows.append(
            [
                name,
                slack.lower_bound,
                kube.mean_flowtime,
                slack.mean_flowtime,
                f"{others[second]:,.1f} `{second}`",
                actor_cell(run(scenario, actor_of(runs.model))),
                *(f"{k:,.0f} / {s:,.0f}" for k, s in tails),
            ]
        )
    header = ["Trace", "Lower bound", "`kube`", "`slack`", "Best other rule", "Actor"]
    header += ["95th: `kube` / `slack`", "Worst: `kube` / `slack`"]
    print_table("Flowtimes in seconds.", header, rows)
    reference, mean, p95, worst = (
        geometric_mean(column) - 1 for column in zip(*ratios, strict=True)
    )
    print(f"`slack` against `kube`: mean {mean:+.1%}, 95th {p95:+.1%}, worst {worst:+.1%}.")
    print(f"`slack` against the separate implementation: {reference:+.1%}.")
    checks.require(reference <= SLACK_TOLERANCE, "`slack` is above the separate implementation")
    checks.hold("gap to kube in the mean", mean)
    checks.hold("gap to kube in the 95th percentile", p95)
    checks.hold("gap to kube in the worst flowtime", worst)
    checks.finish()


if __name__ == "__main__":
    main()
