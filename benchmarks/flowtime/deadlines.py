"""Deadlines on the clusters, against having none and against earliest-deadline-first.

Every third workflow has a deadline of twice its lower bound. Earliest-deadline-first is played as
priorities: those workflows go first, in the order of their deadlines, and `slack` orders the rest.
"""

from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.common.checks import Checks
from benchmarks.common.runs import Runs
from benchmarks.common.tables import print_table
from benchmarks.flowtime.clusters import clusters
from flowtime_core.state.fleet import Fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES, Planner

checks = Checks("flowtime.deadlines")

EVERY, TIMES_THE_BOUND = 3, 2.0


class Outcome(NamedTuple):
    late: float  # the share of those with a deadline
    mean: float  # of all workflows

    def __str__(self) -> str:
        return f"{self.late:.1%}, {self.mean:,.0f}"


def deadlines_of(scenario: Scenario) -> dict[int, float]:
    """Give the deadlines by place in the trace."""
    fleet = Fleet((machine, True) for machine in scenario.fleet)
    chosen = list(enumerate(scenario.trace))[::EVERY]
    return {n: TIMES_THE_BOUND * fleet.lower_bound(workflow) for n, (_, workflow) in chosen}


def with_options(scenario: Scenario, options: dict[int, dict[str, object]]) -> Scenario:
    trace = [
        Arrival(at, workflow.with_options(**options[n]) if n in options else workflow)
        for n, (at, workflow) in enumerate(scenario.trace)
    ]
    return scenario._replace(trace=trace)


def variants(scenario: Scenario, deadlines: dict[int, float]) -> tuple[Scenario, Scenario]:
    """Give the scenario under earliest-deadline-first, and with its deadlines."""
    latest_first = sorted(deadlines, key=lambda n: -scenario.trace[n].at - deadlines[n])
    ranks = {n: {"priority": rank} for rank, n in enumerate(latest_first, 1)}
    given = {n: {"deadline": deadline} for n, deadline in deadlines.items()}
    return with_options(scenario, ranks), with_options(scenario, given)


def outcome(scenario: Scenario, policy: Planner, deadlines: dict[int, float]) -> Outcome:
    result = run(scenario, policy)
    checks.require(not result.unfinished, "a workflow did not finish")
    late = fmean(result.flowtimes[n] > deadline for n, deadline in deadlines.items())
    return Outcome(late, result.mean_flowtime)


def main() -> None:
    actor, slack = actor_of(Runs.from_arguments(__doc__).model), RULES["slack"]
    rows, outcomes = [], []
    for name, scenario, expected in clusters():
        deadlines = deadlines_of(scenario)
        earliest_first, given = variants(scenario, deadlines)
        ways = ((scenario, slack), (earliest_first, slack), (given, slack), (given, actor))
        outcomes.append([outcome(*way, deadlines) for way in ways])
        rows.append([name, f"{float(expected['lower_bound']):,.0f}", *outcomes[-1]])
    columns = list(zip(*outcomes, strict=True))
    late = [fmean(one.late for one in column) for column in columns]
    means = [geometric_mean(one.mean for one in column) for column in columns]
    added = [mean / means[0] - 1 for mean in means]
    rows.append(["All", "", *(f"{a:.1%}, {b:+.1%}" for a, b in zip(late, added, strict=True))])
    header = ["Trace", "Lower bound", "`slack`, no deadlines", "Earliest first", "`slack`", "Actor"]
    print_table("The share that is late, and the mean flowtime in seconds.", header, rows)
    checks.hold("share late beyond earliest-deadline-first", late[2] - late[1])
    checks.hold("added to the mean, over what earliest-deadline-first adds", added[2] / added[1])
    checks.finish()


if __name__ == "__main__":
    main()
