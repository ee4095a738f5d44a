"""What preemption gains for urgent workflows on the clusters, and how much work it loses.

Every tenth workflow has a higher priority, and the rest are preemptible or not. An urgent one's
wait is its flowtime less what it takes on the empty cluster. Work is in core-seconds.
"""

from collections.abc import Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from benchmarks.flowtime.clusters import clusters
from benchmarks.flowtime.deadlines import with_options
from flowtime_core.commands.reports import Report
from flowtime_model.rollouts import run
from flowtime_model.scenario import Scenario
from flowtime_planner.policy import RULES
from flowtime_simulator.orchestrator import Orchestrator, Reply
from flowtime_simulator.simulation import LocalScheduler

checks = Checks("flowtime.preemption")

EVERY = 10
SLACK = RULES["slack"]


class Outcome(NamedTuple):
    wait: float
    others: float  # their mean flowtime
    stops: int
    lost: float  # as a share of the work that finished


class CountingScheduler(LocalScheduler):
    """Adds up the work of the attempts that are reported, by how they ended."""

    def __init__(self) -> None:
        super().__init__(SLACK)
        self.work, self.stops = {"finished": 0.0, "lost": 0.0}, 0

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply:
        for report in reports:
            attempt = self.pool.assignments[report.assignment]
            self.work[report.type] += (at - attempt.started_at) * dict(attempt.resources)["cpu"]
            self.stops += report.type == "lost"
        return super().assign(at, reports, limit)


def outcome(scenario: Scenario, alone: dict[int, float], is_preemptible: bool) -> Outcome:
    options = {
        n: {"priority": 1} if n in alone else {"preemptible": is_preemptible}
        for n in range(len(scenario.trace))
    }
    scheduler = CountingScheduler()
    result = Orchestrator(with_options(scenario, options).trace, scenario.fleet, scheduler).run()
    checks.require(not result.unfinished, "a workflow did not finish")
    wait = fmean(result.flowtimes[n] - took for n, took in alone.items())
    others = fmean(took for n, took in enumerate(result.flowtimes) if n not in alone)
    lost = scheduler.work["lost"] / scheduler.work["finished"]
    return Outcome(wait, others, scheduler.stops, lost)


def main() -> None:
    require_reference_data()
    rows, pairs = [], []
    for name, scenario, expected in clusters():
        alone = {
            n: run(scenario._replace(trace=[scenario.trace[n]]), SLACK).mean_flowtime
            for n in range(0, len(scenario.trace), EVERY)
        }
        off, on = (outcome(scenario, alone, is_preemptible) for is_preemptible in (False, True))
        pairs.append((off, on))
        both = (f"{off.wait:,.0f} / {on.wait:,.0f}", f"{off.others:,.0f} / {on.others:,.0f}")
        bound = f"{float(expected['lower_bound']):,.0f}"
        rows.append([name, bound, *both, f"{on.stops:,}", f"{on.lost:.1%}"])
    header = ["Trace", "Lower bound", "Urgent: wait", "Others: flowtime", "Stops", "Work lost"]
    print_table("Means in seconds, without / with preemption.", header, rows)
    wait = sum(on.wait for _, on in pairs) / sum(off.wait for off, _ in pairs) - 1
    others = geometric_mean(on.others / off.others for off, on in pairs) - 1
    lost = fmean(on.lost for _, on in pairs)
    print(f"Urgent waits {wait:+.1%}, the others' flowtime {others:+.1%}, work lost {lost:.1%}.")
    checks.hold("change in the urgent workflows' wait", wait)
    checks.hold("share of the work that is lost", lost)
    checks.finish()


if __name__ == "__main__":
    main()
