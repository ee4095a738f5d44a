"""Eight callers that each ask only for their own workflow, beside one caller for the whole pool."""

from collections.abc import Sequence
from math import floor, inf
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from benchmarks.common.checks import Checks
from benchmarks.common.tables import print_table
from flowtime_core.commands import assigning
from flowtime_core.commands.reports import Report
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.caller import Wait
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_simulator.generator.demands import with_requests
from flowtime_simulator.generator.workflows import generate_workflows
from flowtime_simulator.orchestrator import Orchestrator, Reply
from flowtime_simulator.simulation import LocalScheduler

CALLERS, RUNS, TARGET = 8, 20, 0.03
_NODE = read_amounts("", {"cpu": 16, "memory": "128Gi"})
FLEETS = {
    "Slots": [MachineSpec(f"m{n}", speed, 2) for n, speed in enumerate((1.0, 1.0, 2.0, 4.0))],
    "Capacities": [MachineSpec(f"m{n}", 1.0, 4096, capacity=_NODE) for n in range(2)],
}

checks = Checks("flowtime.callers")


class Callers(LocalScheduler):
    """Each workflow has a caller, which asks at once after its own submission and reports.

    Otherwise it has a call waiting, or with an `interval` it asks that often, as a `Runner` does.
    The caller that freed the room always asks first, which is the worst order for the others.
    """

    def __init__(self, policy, interval: float = 0.0, *, leaves_room: bool = True) -> None:
        super().__init__(policy)
        self._interval, self._leaves_room = interval, leaves_room
        self._due: dict[str, float] = {}  # when each caller next asks, if something has changed

    def submit(self, at, id, workflow) -> None:
        super().submit(at, id, workflow)
        self._begin(at).set_waiting(id, Wait(inf, True), True)
        self._due[id] = at

    def assign(self, at: float, reports: Sequence[Report], limit: int) -> Reply:
        owners = [self.pool.assignments[report.assignment].workflow for report in reports]
        self._begin(at).receive(reports)
        self._due = dict.fromkeys(owners, at) | {
            id: due for id, due in self._due.items() if id not in owners
        }
        made, has_changed = [], bool(reports)
        while True:
            if has_changed:
                for id, live in self.pool.workflows.items():
                    self._due.setdefault(id, self._next_call(live.submitted_at, at))
            if (id := next((id for id, due in self._due.items() if due <= at), None)) is None:
                return Reply(made, [], min(self._due.values(), default=None))
            del self._due[id]
            new = self._ask(at, id, limit) if id in self.pool.workflows else []
            made, has_changed = made + new, bool(new)

    def _next_call(self, first: float, now: float) -> float:
        every = self._interval
        return first + (floor((now - first) / every + 1e-9) + 1) * every if every else now

    def _ask(self, at: float, id: str, limit: int) -> list:
        work = self._begin(at)
        scope = assigning.scope_of(work, assigning.Request(limit, id))
        scope = scope if self._leaves_room else replace(scope, others=())
        return [placed.assignment for placed in assigning.assign(work, self._policy, scope)]


def eight_workflows(seed: int, has_requests: bool) -> list[Arrival]:
    """Generate workflows that arrive within two minutes, so that they all compete."""
    rng = np.random.default_rng(seed)
    specs = generate_workflows(CALLERS, rng, sizes=range(10, 61))
    specs = [with_requests(spec, rng) for spec in specs] if has_requests else specs
    return list(map(Arrival, sorted(rng.uniform(0, 120, CALLERS).tolist()), specs))


def mean_flowtime(fleet: str, scheduler_of, runs: int = RUNS) -> float:
    traces = (eight_workflows(seed, fleet == "Capacities") for seed in range(runs))
    results = [Orchestrator(trace, FLEETS[fleet], scheduler_of()).run() for trace in traces]
    return fmean(flowtime for result in results for flowtime in result.flowtimes)


def main() -> None:
    rows, worst = [], -inf
    for fleet in FLEETS:
        for name, policy in (("`slack`", RULES["slack"]), ("Actor", load_actor(None))):
            whole, *means = (
                mean_flowtime(fleet, scheduler_of)
                for scheduler_of in (
                    lambda policy=policy: LocalScheduler(policy),
                    lambda policy=policy: Callers(policy),
                    lambda policy=policy: Callers(policy, 1.0),
                    lambda policy=policy: Callers(policy, leaves_room=False),
                )
            )
            gaps = [mean / whole - 1 for mean in means]
            worst = max(worst, *gaps[:2])
            rows.append([fleet, name, whole, *(f"{gap:+.1%}" for gap in gaps)])
    header = ["Machines", "Policy", "One caller", "Eight that wait", "Eight that ask each second"]
    print_table("Mean flowtimes in seconds.", [*header, "If no room were left"], rows)
    checks.require(worst <= TARGET, f"eight callers are {worst:.1%} slower than one")
    checks.hold("worst gap to one caller", worst)
    checks.finish()


if __name__ == "__main__":
    main()
