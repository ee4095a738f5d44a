"""The actor against the rules on recorded workflows: on a few fast machines, and on clusters.

Run as `OMP_NUM_THREADS=1 python -m benchmarks.flowtime.real_workflows`. It fails if a target is
missed.
"""

from collections.abc import Iterable
from statistics import fmean

from benchmarks.common.runs import Benchmark, print_table
from benchmarks.flowtime.clusters import clusters
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.files import read_trace
from flowtime_model.compare.intervals import paired_gap
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_simulator.results import lower_bound
from tests.shared_data import SHARED

MOST_ABOVE_SLACK = 0.01
LEAST_BELOW_ON_FEW_FAST, LEAST_BELOW_ON_CLUSTERS = 0.02, 0.03


def few_fast() -> Iterable[tuple[str, Scenario]]:
    fleet = read_fleet(str(SHARED / "benchmarks/few-fast.csv"))
    for path in sorted((SHARED / "benchmarks/traces").glob("real-*.csv")):
        yield path.stem, Scenario(read_trace(path), fleet, "queue")


def check(benchmark: Benchmark, cases: Iterable[tuple[str, Scenario]], least_below: float) -> None:
    rows, gaps = [], []
    for name, scenario in cases:
        rules, actor = {r: benchmark.rule(r, scenario) for r in RULES}, benchmark.actor(scenario)
        best, gap = min(rules, key=lambda r: rules[r].mean()), paired_gap([actor], [rules["slack"]])
        gaps.append(gap.share)
        benchmark.expect(gap.share <= MOST_ABOVE_SLACK, f"{name}: the actor's gap is {gap}")
        bound, rule = lower_bound(*scenario[:2]), f"{rules[best].mean():,.1f} `{best}`"
        rows.append([name, bound, rule, actor.mean(), gap])
    summary = f"The actor's mean gap to `slack` is {fmean(gaps):+.2%}"
    print_table(f"{summary}.", ["Trace", "Lower bound", "Best rule", "Actor", "Gap"], rows)
    benchmark.expect(fmean(gaps) <= -least_below, f"{summary}; the target is {-least_below:.0%}")


def main() -> None:
    benchmark = Benchmark.from_arguments(__doc__)
    check(benchmark, few_fast(), LEAST_BELOW_ON_FEW_FAST)
    check(benchmark, (case[:2] for case in clusters()), LEAST_BELOW_ON_CLUSTERS)
    benchmark.finish()


if __name__ == "__main__":
    main()
