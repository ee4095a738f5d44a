"""What one decision costs in process. The two sides take turns, and medians are compared."""

import time
from heapq import heappop, heappush
from itertools import count, cycle, islice
from statistics import median

import numpy as np
import torch

from benchmarks.speed import Line
from flowtime_core.commands.reports import Report
from flowtime_formats.fleets import read_fleet
from flowtime_model.actor import load_actor
from flowtime_model.model_file import read_model
from flowtime_model.network import ActorNetwork, batch_of, graphs_of
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import rate_for_load
from flowtime_planner.simulate import rollout
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.generator.workflows import generate_workflows
from flowtime_simulator.simulation import LocalScheduler, simulate

TURNS = 7


def against_torch():
    """The baseline is the forward pass alone, on pruned graphs that are already tensors."""
    torch.set_num_threads(1)
    actor, fleet = load_actor(), read_fleet("6x4")
    mix = generate_workflows(300, np.random.default_rng(0))
    trace = generate_trace(rate_for_load(0.6, mix, fleet), 300, 0, mix)
    network = ActorNetwork(read_model().weights).eval()
    decisions = rollout.decisions(rollout_of(Scenario(trace, fleet, "queue")).start(actor))
    batches = [batch_of([graphs_of(one.observation())]) for one in islice(decisions, 0, 5000, 5)]
    whole, forward = [], []
    for _ in range(TURNS):
        result = simulate(trace, fleet, actor, "queue")
        whole.append(result.seconds / result.decisions)
        began = time.perf_counter()
        with torch.inference_mode():
            for batch in batches:
                network(batch)
        forward.append((time.perf_counter() - began) / len(batches))
    ours, theirs = median(whole), median(forward)
    yield Line(
        "One whole simulated decision",
        f"{ours * 1e6:.0f} µs",
        f"{theirs * 1e6:.0f} µs for one torch-geometric forward pass",
        f"1/{theirs / ours:.1f}",
        "decision",
        ours / theirs,
    )


def against_a_small_pool():
    pools = [_FullPool("6x4", 24, 1000), _FullPool("6x167", 1000, 100_000)]
    for pool, settling in zip(pools, (5000, 100_000), strict=True):
        pool.seconds_per_decision(settling)
    turns = [[pool.seconds_per_decision(10_000) for pool in pools] for _ in range(TURNS)]
    small, large = map(median, zip(*turns, strict=True))
    yield Line(
        "The same with 100,000 live tasks and 1,000 machines",
        f"{large * 1e6:.0f} µs",
        f"{small * 1e6:.0f} µs with 1,000 and 24",
        f"{large / small:.2f} times",
        "scale",
        large / small,
    )


class _FullPool:
    """A new workflow arrives whenever the unfinished tasks fall below `live`."""

    def __init__(self, kinds, machines, live):
        self._scheduler, self._live = LocalScheduler(load_actor(), "queue"), live
        self._workflows = cycle(generate_workflows(3000, np.random.default_rng(1)))
        self._numbers, self._ends, self._unfinished = count(), [], 0
        for machine in read_fleet(kinds)[-machines:]:
            self._scheduler.put_machine(0.0, machine, "up")

    def seconds_per_decision(self, decisions):
        scheduler, made, began = self._scheduler, 0, time.perf_counter()
        while made < decisions:
            now, reports = scheduler.pool.now, []
            if self._unfinished < self._live:
                workflow = next(self._workflows)
                scheduler.submit(now, f"w{next(self._numbers)}", workflow)
                self._unfinished += len(workflow.ids)
            else:
                now, _, id = heappop(self._ends)
                reports.append(Report("finished", id))
                self._unfinished -= 1
            for assignment in scheduler.assign(now, reports, 256).assignments:
                heappush(self._ends, (assignment.expected_finish, assignment.number, assignment.id))
                made += 1
        return (time.perf_counter() - began) / made
