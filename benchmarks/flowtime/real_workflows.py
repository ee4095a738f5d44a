"""The actor against the rules on recorded workflows: on a few fast machines, and on clusters."""

from collections.abc import Iterable
from statistics import fmean

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from benchmarks.flowtime.clusters import clusters
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_model.compare.intervals import paired_gap
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound
from tests.shared_data import SHARED

checks = Checks("flowtime.real_workflows")


def few_fast() -> Iterable[tuple[str, Scenario]]:
    fleet = read_fleet(str(SHARED / "benchmarks/few-fast.csv"))
    for path in sorted((SHARED / "benchmarks/traces").glob("real-*.csv")):
        yield path.stem, Scenario(read_trace(path), fleet, "queue")


def check(runs: Runs, cases: Iterable[tuple[str, Scenario]], where: str) -> None:
    rows, gaps = [], []
    for name, scenario in cases:
        rules, actor = {r: runs.rule(r, scenario) for r in RULES}, runs.actor(scenario)
        best, gap = min(rules, key=lambda r: rules[r].mean()), paired_gap([actor], [rules["slack"]])
        gaps.append(gap.share)
        bound, rule = lower_bound(*scenario[:2]), f"{rules[best].mean():,.1f} `{best}`"
        rows.append([name, bound, rule, actor.mean(), gap])
    summary = f"The actor's mean gap to `slack` is {fmean(gaps):+.2%}"
    print_table(f"{summary}.", ["Trace", "Lower bound", "Best rule", "Actor", "Gap"], rows)
    checks.hold(f"mean gap to slack on {where}", fmean(gaps))
    checks.hold(f"worst gap to slack on {where}", max(gaps))


def main() -> None:
    runs = Runs.from_arguments(__doc__)
    check(runs, few_fast(), "a few fast machines")
    check(runs, (case[:2] for case in clusters()), "clusters")
    checks.finish()


if __name__ == "__main__":
    main()
