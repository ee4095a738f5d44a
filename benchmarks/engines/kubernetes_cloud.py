"""Sizing and placeholders beside a tuned kube-scheduler, on a real control plane.

    python -m benchmarks.engines.kubernetes_cloud [tune] [fixed] [autoscaled] [short]

The engine, the kubelets, the autoscaler and the metrics API are stand-ins, and the clock skips from
one event to the next. kube-scheduler packs nodes (`MostAllocated`), with Flowtime and without.
"""

import argparse
import logging
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from benchmarks.engines.stepped_cluster import (
    Alone,
    Clock,
    SteppedCluster,
    SteppedController,
    SteppedPool,
)
from benchmarks.engines.stepped_stream import PODS, WORKFLOWS, Stream
from flowtime_client import Client
from flowtime_controller.options import Options
from flowtime_formats.traces.files import read_trace
from tests.controller import manifests
from tests.controller.autoscaler import NODES, Autoscaler
from tests.controller.control_plane import ControlPlane
from tests.servers import ApiServer, RedisServer
from tests.shared_data import SHARED

checks = Checks("engines.kubernetes_cloud")

MAX_HOLD, MAX_SILENCE, LINGER = 540, 30, 120  # the controller's defaults
# None is kube-scheduler alone. The others are the controller's options.
WAYS = {
    "alone": None,
    "unsized": {},
    "sized": {"sizing": True},
    "no-look-ahead": {"look_ahead": False},
}


class Fleet(NamedTuple):
    cores: int  # of a node, each with 4 GiB
    nodes: int = 1  # that always stay
    idle: float | None = None  # the seconds after which the autoscaler, if any, removes a node


class Outcome(NamedTuple):
    flowtime: float
    core_hours: float
    evictions: int


def long_tasks():
    """The first 12 workflows of up to 120 tasks, at their own times. Larger ones take too long."""
    trace = read_trace(SHARED / "runs/traces/128gib-0.85.csv")
    return [each for each in trace if len(each.workflow.ids) <= 120][:12]


def short_tasks():
    return read_trace(SHARED / "clusters/traces/equal-0.75.csv")[:10]


def lower_bound(arrivals):
    def critical_path(workflow):
        ends = {}
        for task in workflow.task_specs():
            ends[task.id] = task.runtime + max((ends[id] for id in task.parents), default=0)
        return max(ends.values())

    return fmean(critical_path(each.workflow) for each in arrivals)


class Bench(ExitStack):
    def start(self, policy):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.plane, self.policy = self.enter_context(ControlPlane(folder, packs=True)), policy
        self.plane.add_namespace("work")
        self.plane.install("flowtime", "controller.observe=false", "controller.sizing=true")
        self.plane.wait_for_rights("flowtime", verb="patch", resource="pods")
        redis = self.enter_context(RedisServer(appendonly="no"))
        self.client = self.enter_context(Client(self.enter_context(ApiServer(redis.url)).url))

    def _scheduler(self, way, clock):
        cluster = SteppedCluster(self.plane.folder / "flowtime.kubeconfig", clock)
        if WAYS[way] is None:
            return Alone(cluster)
        pool = SteppedPool(self.client._transport, uuid.uuid4().hex)
        pool.clock = clock
        pool.configure(clock="manual", policy=self.policy)
        times = (MAX_HOLD, MAX_SILENCE, LINGER)
        return SteppedController(cluster, pool, Options([], False, *times, "flowtime", **WAYS[way]))

    def play(self, arrivals, fleet, way, has_graph=False):
        began, clock, memory = time.monotonic(), Clock(), f"{4 * fleet.cores}Gi"
        clock.install()
        room = {"memory": memory}
        self.plane.add_nodes(
            *(manifests.node(f"n{n}", fleet.cores, allocatable=room) for n in range(fleet.nodes))
        )
        admin, scheduler = SteppedCluster(self.plane.kubeconfig, clock), self._scheduler(way, clock)
        scaler = fleet.idle and Autoscaler(admin, fleet.cores, memory, idle=fleet.idle)
        stream = Stream(admin, scheduler, arrivals, is_held=way != "alone", has_graph=has_graph)
        with scheduler:
            flowtimes = stream.play(scaler, MAX_HOLD)
        seconds = fleet.nodes * clock.now + (scaler.node_seconds(clock.now) if scaler else 0)
        outcome = Outcome(fmean(flowtimes), seconds * fleet.cores / 3600, stream.evictions)
        print(f"{way}, {fleet}: {outcome}, in {time.monotonic() - began:.0f} s", file=sys.stderr)
        for path in (PODS, "/api/v1/namespaces/flowtime/pods", WORKFLOWS, NODES):
            while self.plane.admin.get(f"{path}?limit=1", dict)["items"]:
                self.plane.admin.send("DELETE", f"{path}?limit=50", {"gracePeriodSeconds": 0})
        return outcome


def tune(bench, options):
    streams = {"long": long_tasks(), "short": short_tasks()}
    for name in options.streams:
        tasks = [task for each in streams[name] for task in each.workflow.task_specs()]
        least = max(max(t.resources["cpu"], t.resources["memory"] / 2**32) for t in tasks)
        sizes = [cores for cores in options.cores if cores >= least]
        fleets = [Fleet(cores, idle=idle) for cores, idle in product(sizes, options.idle)]
        rows = [(f.cores, f.idle, *bench.play(streams[name], f, "alone")[:2]) for f in fleets]
        header = ["Cores of a node", "Idle seconds", "Mean flowtime", "Core-hours"]
        print_table(f"kube-scheduler alone under the autoscaler, on {name} tasks.", header, rows)


def compare(bench, options, part, arrivals, cases, has_graph=False):
    """Print each case's runs, and hold its means as gaps to kube-scheduler's."""
    cases = [(way, fleet) for way, fleet in cases if way in options.ways]
    runs = {case: [] for case in cases}
    for _, (way, fleet) in product(range(options.runs), cases):
        runs[way, fleet].append(bench.play(arrivals, fleet, way, has_graph))
    rows, alone = [], None
    for (way, fleet), outcomes in runs.items():
        flowtimes, core_hours, evictions = zip(*outcomes, strict=True)
        listed = ["; ".join(f"{x:,.1f}" for x in some) for some in (flowtimes, core_hours)]
        rows.append([way, fleet.cores, *listed, sum(evictions)])
        if way == "alone":
            alone = fmean(flowtimes), fmean(core_hours)
        elif alone:
            name = f"{part}, {way}"
            checks.hold(f"{name}: gap in flowtime", fmean(flowtimes) / alone[0] - 1)
            if fleet.idle:
                checks.hold(f"{name}: gap in core-hours", fmean(core_hours) / alone[1] - 1)
    pods = sum(len(each.workflow.ids) for each in arrivals)
    caption = f"{part}: {pods} pods, with a lower bound of {lower_bound(arrivals):,.0f} s."
    header = ["Way", "Cores of a node", "Mean flowtime", "Core-hours", "Evictions"]
    print_table(caption, header, rows)


def fixed(bench, options):
    for nodes in (5, 8):  # the trace's own fleets
        cases = [(way, Fleet(32, nodes)) for way in ("alone", "sized")]
        compare(bench, options, f"{nodes} nodes", long_tasks(), cases)


def autoscaled(bench, options):
    """A node of 18 cores just fits the largest request."""
    cases = [(way, Fleet(18, idle=10)) for way in ("alone", "unsized", "sized")]
    compare(bench, options, "autoscaled", long_tasks(), cases)


def short(bench, options):
    cases = [(way, Fleet(28, idle=10)) for way in ("alone", "no-look-ahead", "unsized")]
    compare(bench, options, "short", short_tasks(), cases, has_graph=True)


PARTS = {"tune": tune, "fixed": fixed, "autoscaled": autoscaled, "short": short}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(PARTS)}; all but the first by default"
    )
    parser.add_argument("--policy", default="actor")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    tuning = parser.add_argument_group("what `tune` tries")
    tuning.add_argument(
        "--streams", nargs="+", choices=["long", "short"], default=["long", "short"]
    )
    tuning.add_argument("--cores", nargs="+", type=int, default=[18, 24, 28, 32, 48])
    tuning.add_argument("--idle", nargs="+", type=int, default=[10, 60, 600])
    options = checks.parse(parser, "parts", "ways", "runs")
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    require_reference_data()
    logging.getLogger("flowtime_controller").addHandler(logging.StreamHandler())
    with Bench() as bench:
        bench.start(options.policy)
        for part in options.parts or list(PARTS)[1:]:
            PARTS[part](bench, options)
    checks.finish()


if __name__ == "__main__":
    main()
