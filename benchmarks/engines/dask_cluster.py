"""Flowtime beside Dask's own scheduler: one local cluster, one stream of workflows.

    python -m benchmarks.engines.dask_cluster [--fleet 6x1] [--policy slack]

A task sleeps for its runtime over its worker's speed, so the cluster needs little CPU. A flowtime
is measured at the caller, from `compute` to the result, so it includes every round trip. The stream
draws from one generated workflow of each shape. "Learnt" runs start knowing no runtime at all.
"""

import argparse
import logging
import sys
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import dask
import distributed
import numpy as np

from benchmarks.common.checks import Checks
from flowtime_client import Client
from flowtime_client.dask import DaskOrchestrator
from flowtime_formats.fleets import read_fleet
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import SHAPES, generate_workflow
from tests.servers import ApiServer

checks = Checks("engines.dask_cluster")

DASK = "Dask's own scheduler"
TASKS = 20


def work(runtime, size, *parents):
    """`size` bytes, each of which is the task's depth."""
    time.sleep(runtime / distributed.get_worker().state.total_resources["speed"])
    return np.full(size, 1 + max((parent[-1] for parent in parents), default=0), np.uint8)


def as_dask(workflow, scale, size):
    """The workflow as a delayed value with keys of its own, and each key's runtime."""
    run, tasks, runtimes = uuid.uuid4().hex, [], {}
    for kind, runtime, parents in zip(
        workflow.types, workflow.runtimes, workflow.parents, strict=True
    ):
        key = f"{kind}-{run}-{len(tasks)}"
        runtimes[key] = runtime * scale
        above = [tasks[parent] for parent in parents]
        tasks.append(dask.delayed(work)(runtime * scale, size, *above, dask_key_name=key))
    exits = [task for task, below in zip(tasks, workflow.shape.children, strict=True) if not below]
    join = dask.delayed(work)(0, 1, *exits, dask_key_name=f"join-{run}")
    return join, runtimes | {join.key: 0}


def bytes_sent(dask_worker):
    return dask_worker.transfer_outgoing_bytes_total


def play(cluster, trace, scale, size, compute):
    """Each workflow's flowtime, its result, and the bytes that moved between workers in all."""
    graphs = [as_dask(arrival.workflow, scale, size) for arrival in trace]
    before = sum(cluster.run(bytes_sent).values())
    start = time.monotonic() - trace[0].at

    def one(arrival, graph):
        time.sleep(max(0, start + arrival.at - time.monotonic()))
        result = compute(*graph)
        return time.monotonic() - start - arrival.at, result.item()

    with ThreadPoolExecutor(len(trace)) as callers:
        flowtimes, results = zip(*callers.map(one, trace, graphs), strict=True)
    return flowtimes, results, sum(cluster.run(bytes_sent).values()) - before


def through_flowtime(orchestrator, given, graph, runtimes):
    return graph.compute(scheduler=orchestrator.get, runtimes=runtimes if given else None)


def make_stream(options, capacity):
    """The trace, and the factor that brings its runtimes to `--task-seconds` on average."""
    rng = np.random.default_rng(options.seed)
    workflows = [generate_workflow(shape, TASKS, rng) for shape in SHAPES]
    scale = options.task_seconds / np.mean([workflow.runtimes for workflow in workflows])
    rate = 3600 * options.load * capacity / (TASKS * options.task_seconds)
    return generate_trace(rate, options.workflows, options.seed, workflows), float(scale)


def start_cluster(fleet):
    dask.config.set({"distributed.worker.profile.enabled": False})  # it costs more than the tasks
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    quiet = {"silence_logs": logging.ERROR}
    workers = {
        machine.id: {
            "cls": distributed.Nanny,
            "options": {"nthreads": machine.slots, "resources": {"speed": machine.speed}}
            | local
            | quiet,
        }
        for machine in fleet
    }
    scheduler = {"cls": distributed.Scheduler, "options": local}
    return distributed.SpecCluster(workers, scheduler, **quiet)


def deciders(pool):
    tasks = (task for each in pool.workflows() for task in pool.workflow(each.id).tasks)
    return {pool.assignment(task.assignment).policy for task in tasks}


def show(name, flowtimes, baseline, moved=0):
    mean, p95, worst = np.mean(flowtimes), np.percentile(flowtimes, 95), np.max(flowtimes)
    change = mean / np.mean(baseline) - 1
    print(f"{name:34}{mean:8.2f}{p95:8.2f}{worst:8.2f}{change:+10.0%}{moved / 1e6:10,.0f}")


def parse_options(checks, defaults):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fleet", default="6x1")
    parser.add_argument("--load", type=float, default=0.6, help="offered work over capacity")
    parser.add_argument("--workflows", type=int, default=30)
    parser.add_argument("--task-seconds", type=float, default=0.5, help="mean, at speed 1")
    parser.add_argument("--policy", nargs="+", default=["slack", "actor"])
    parser.add_argument("--dispatch", default="hold", choices=["hold", "queue"])
    parser.add_argument("--megabytes", type=float, default=0, help="of each task's result")
    parser.add_argument("--rounds", type=int, default=1, help="in each, every way takes its turn")
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(**defaults)
    return checks.parse(parser, "rounds")


def play_under_flowtime(run, cluster, flowtime, policy, dispatch, is_given):
    pool = flowtime.pool(uuid.uuid4().hex)
    pool.configure(policy=policy, dispatch=dispatch, learning=False)
    with DaskOrchestrator(cluster, pool) as orchestrator:
        played = run(partial(through_flowtime, orchestrator, is_given))
    if (decided := deciders(pool)) != {policy}:
        raise SystemExit(f"{policy}: the decisions were made by {decided}")
    return played


def main(checks, **defaults):
    options = parse_options(checks, defaults)
    fleet = read_fleet(options.fleet)
    trace, scale = make_stream(options, sum(machine.speed * machine.slots for machine in fleet))
    with (
        ApiServer() as api,
        Client(api.url) as flowtime,
        start_cluster(fleet) as local,
        distributed.Client(local) as cluster,
    ):
        cluster.wait_for_workers(len(fleet))
        size = max(1, round(options.megabytes * 1e6))
        run = partial(play, cluster, trace, scale, size)
        cluster.gather(cluster.map(work, [0.0] * 50, size=1, pure=False))  # warm the workers
        ways = {DASK: partial(run, lambda graph, _: graph.compute(scheduler=cluster))}
        for policy, runtimes in product(options.policy, ("given", "learnt")):
            settings = (policy, options.dispatch, runtimes == "given")
            ways[f"{policy}, runtimes {runtimes}"] = partial(
                play_under_flowtime, run, cluster, flowtime, *settings
            )
        flowtimes, moved, results = defaultdict(list), defaultdict(list), set()
        for _, (way, play_it) in product(range(options.rounds), ways.items()):
            seconds, result, sent = play_it()
            print(f"{way}: {np.mean(seconds):.2f} s, {sent / 1e6:,.0f} MB", file=sys.stderr)
            flowtimes[way] += seconds
            moved[way].append(sent)
            results.add(result)
    checks.require(len(results) == 1, "the results differ from Dask's own")

    print(f"{'flowtime, seconds':34}{'mean':>8}{'p95':>8}{'worst':>8}{'vs Dask':>10}  MB moved")
    for way in ways:
        show(way, flowtimes[way], flowtimes[DASK], np.mean(moved[way]))
    top = max(machine.speed for machine in fleet)
    bounds = [arrival.workflow.shape.critical_path * scale / top for arrival in trace]
    show("lower bound", bounds, flowtimes[DASK])
    for way in list(ways)[1:]:
        checks.hold(f"gap to Dask: {way}", np.mean(flowtimes[way]) / np.mean(flowtimes[DASK]) - 1)
        if options.megabytes:
            checks.hold(f"bytes over Dask's: {way}", sum(moved[way]) / sum(moved[DASK]))
    checks.finish()


if __name__ == "__main__":
    main(checks)
