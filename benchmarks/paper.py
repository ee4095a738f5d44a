"""Table 1 of the GOODRL paper, beside our rules and the actor on fresh traces.

Run as `OMP_NUM_THREADS=1 python -m benchmarks.paper`. It fails if the actor is not below the
paper's GOODRL, or if a `paper-` rule's mean over the whole trace is over 2% from any of its rows.
A shorter stretch cannot bear that test: from one thousand to the next, those rules' means have a
standard deviation of up to 1.8%. No backlog builds at these loads, so length itself changes little.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from benchmarks.flowtimes import Benchmark, paper_workflows, print_table
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival, Trace
from flowtime_model.compare.intervals import paired_gap
from flowtime_model.scenario import Scenario
from flowtime_simulator.generator import poisson_arrivals
from flowtime_simulator.results import lower_bound

TOLERANCE = 0.02
BASELINES = ("paper-est", "paper-peft", "paper-heft")
BLOCK, BLOCKS = 1000, 5

# (fleet, arrivals an hour, workflows): EST, PEFT, HEFT, GPHH and GOODRL, each a mean of 30 traces.
TABLE_1 = {
    ("5x5", 5.4, 1000): (1243.15, 551.30, 509.95, 408.24, 413.29),
    ("5x5", 9, 1000): (1152.40, 510.55, 478.44, 430.28, 414.61),
    ("6x4", 5.4, 1000): (1083.02, 438.40, 391.61, 322.52, 277.65),
    ("6x4", 9, 1000): (990.20, 391.17, 357.95, 300.20, 283.79),
    ("5x5", 5.4, 3000): (1235.14, 551.33, 508.10, 407.81, 408.41),
    ("5x5", 9, 3000): (1153.02, 510.22, 477.07, 427.04, 413.27),
    ("6x4", 5.4, 3000): (1081.28, 438.62, 390.64, 386.77, 277.27),
    ("6x4", 9, 3000): (992.46, 389.94, 356.08, 358.40, 282.98),
    ("5x5", 5.4, 5000): (1231.70, 550.53, 507.91, 408.38, 407.39),
    ("5x5", 9, 5000): (1146.62, 509.61, 477.12, 427.88, 413.68),
    ("6x4", 5.4, 5000): (1076.75, 437.53, 389.24, 386.95, 277.44),
    ("6x4", 9, 5000): (992.92, 388.68, 356.47, 297.40, 283.25),
}


@cache
def balanced_trace(rate: float) -> Trace:
    """Each block holds the four workflows equally often, in a random order.

    Their critical paths differ 95-fold, so a free draw moves the mean of 1,000 by about 4%.
    """
    workflows, rng = paper_workflows(), np.random.default_rng(0)
    picks = np.concatenate([rng.permutation(BLOCK) % len(workflows) for _ in range(BLOCKS)])
    times = poisson_arrivals(rate, len(picks), rng)
    return [Arrival(at, workflows[pick]) for at, pick in zip(times, picks, strict=True)]


def rows(benchmark: Benchmark) -> Iterator[list[object]]:
    played = {}
    for (fleet, rate, count), (*published, gphh, goodrl) in TABLE_1.items():
        name = f"{fleet}, {rate}, {count:,}"
        scenario = Scenario(balanced_trace(rate), read_fleet(fleet), "queue")
        baselines = []
        for rule, theirs in zip(BASELINES, published, strict=True):
            flowtimes = benchmark.rule(rule, scenario._replace(order="listed"))
            ours, whole = flowtimes[:count].mean(), flowtimes.mean() / theirs - 1
            miss = f"{rule} on {name} is {whole:+.1%} from the paper; the limit is {TOLERANCE:.0%}"
            benchmark.expect(abs(whole) <= TOLERANCE, miss)
            baselines.append(f"{theirs:,.1f} / {ours:,.1f} ({ours / theirs - 1:+.1%})")
        if (fleet, rate) not in played:
            played[fleet, rate] = benchmark.actor(scenario)
        actor, slack = played[fleet, rate][:count], benchmark.rule("slack", scenario)[:count]
        miss = f"the actor has {actor.mean():.1f} on {name}; the paper's GOODRL has {goodrl}"
        benchmark.expect(actor.mean() < goodrl, miss)
        bound = lower_bound(scenario.trace[:count], scenario.fleet)
        gap_to_slack = paired_gap([actor], [slack])
        yield [name, *baselines, gphh, goodrl, slack.mean(), actor.mean(), gap_to_slack, bound]


def main() -> None:
    benchmark = Benchmark.from_arguments(__doc__)
    baselines = [f"{name}, paper / ours" for name in ("EST", "PEFT", "HEFT")]
    ours = ["slack", "Actor", "Gap to slack", "Lower bound"]
    print_table(
        "Mean flowtime in seconds, under `queue`. The paper's figures are means of 30 traces. Ours "
        "are from one seeded trace of 5,000 workflows for each rate, whose first 1,000 and 3,000 "
        "serve the shorter rows; each thousand holds the four workflows equally often. The "
        "paper's rules vary by about 2% from one thousand to the next, so only the mean over "
        "the whole trace is held to 2% of each row. The gap's 95% interval is from ten batches of "
        "consecutive workflows.",
        ["Fleet, rate, workflows", *baselines, "GPHH, paper", "GOODRL, paper", *ours],
        rows(benchmark),
    )
    benchmark.finish()


if __name__ == "__main__":
    main()
