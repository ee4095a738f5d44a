"""A cluster that never stops: it sends generated workflows and runs its pool's tasks, sped up.

The pool's clock is manual, and moves `speedup` times as fast as the real one. Each task starts and
ends when its assignment expects, or near that if the load is `sized`. So the cluster runs workflows
that others submit too, and after a restart it goes on from the open assignments.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import itemgetter
from typing import Any

import numpy as np

from flowtime_client import Adapter, Attempt, Pool, Runner
from flowtime_client.api.assignments import EventType
from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import MAX_SLOTS, check_range
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_simulator.generator.demands import with_data, with_requests
from flowtime_simulator.generator.gpus import needing_gpus
from flowtime_simulator.generator.samples import with_use
from flowtime_simulator.generator.workflows import SHAPES, SIZES, generate_workflow
from flowtime_simulator.replay import RemoteScheduler

_LONGEST_PAUSE = 0.25  # real seconds between calls, so that others' workflows are soon taken up
_MAX_LAG = 1.0  # the most real seconds that it catches up after a stall
_RETENTION = 24 * 3600.0
_MAX_FACTOR = 1e6
_FETCH_SHARE = 0.3  # of a workflow's runtime, were every input fetched
_BREAKS_AT, _MENDED_AT, _CYCLE = 600.0, 2400.0, 3600.0  # on the pool's clock
_FAILS_AFTER = 5.0
_RUNTIME_ERROR = 0.2  # A sized task takes up to this share more or less than expected.
_GROUPS = {"research": 0.5, "analytics": 0.3, "clinical": 0.2}  # with their shares of the arrivals
_URGENT_GROUP, _DEADLINES = "clinical", (0.8, 2.5)  # as multiples of the critical path at speed 1
_WORKFLOWS_KEPT = 200

# Name, machines, speed, cores, memory, bytes a second and price.
_KINDS = (
    ("fast", 2, 2.0, 32, "256Gi", 250e6, 3.2),
    ("large", 4, 1.0, 32, "256Gi", 125e6, 1.5),
    ("small", 4, 1.0, 16, "64Gi", 125e6, 0.6),
)
FAULTY_MACHINE = "large-1"


def sized_fleet() -> list[MachineSpec]:
    """Make machines with capacities, links and prices. Some of them fit any generated task."""
    return [
        MachineSpec(
            f"{kind}-{number}",
            speed,
            MAX_SLOTS,
            capacity=read_amounts(kind, {"cpu": cores, "memory": memory}),
            bandwidth=link,
            kind=kind,
            price=price,
        )
        for kind, count, speed, cores, memory, link, price in _KINDS
        for number in range(1, count + 1)
    ]


@dataclass(frozen=True)
class Load:
    rate: float = 30.0  # arrivals in an hour of the pool's clock
    speedup: float = 60.0
    failure_rate: float = 0.005
    seed: int = 0
    sized: bool = False  # with groups and deadlines, and tasks' requests, use, data and causes
    faulty: str | None = None  # a machine that fails every task for half of each hour
    gpus: bool = False  # the heaviest stages need a machine with a GPU

    def __post_init__(self) -> None:
        for name in ("rate", "speedup"):
            if not 0 < (value := getattr(self, name)) <= _MAX_FACTOR:
                raise InvalidInputError(
                    f"the {name} is {value}; it must be above 0 and at most {_MAX_FACTOR:,.0f}"
                )
        check_range("the failure rate", self.failure_rate, 0, 1)


class LiveCluster(Adapter):
    def __init__(self, pool: Pool, fleet: Sequence[MachineSpec], load: Load) -> None:
        """Make the pool and its machines, or pick up where an earlier cluster stopped."""
        status = pool.configure(clock="manual", retention=_RETENTION)
        self._scheduler, self._load = RemoteScheduler(pool), load
        for machine in fleet:
            self._scheduler.put_machine(None, machine, None)
        self._now = self._next_arrival = status.now
        self._submitted = sum(status.counts.workflows.values())
        rng = np.random.default_rng([load.seed, self._submitted])
        self._arrivals, self._failures = rng.spawn(2)
        self._starts: list[tuple[float, str]] = []  # a heap, as is the next
        self._ends: list[tuple[float, str, EventType, dict[str, Any]]] = []  # with their reports
        self._own: dict[str, WorkflowSpec] = {}  # the latest sized ones, with what their tasks use
        self._runner = Runner(pool, self)
        self._runner.resume()

    def run(self, seconds: float | None = None) -> None:
        speedup, due = self._load.speedup, time.monotonic()
        deadline = math.inf if seconds is None else due + seconds
        while time.monotonic() < deadline:
            next_end = self._ends[0][0] if self._ends else math.inf
            next_call = min(self._runner.ask_again_at, self._now + _LONGEST_PAUSE * speedup)
            at = min(next_end, self._next_arrival, next_call)
            at = max(at, self._now)
            due = max(due + (at - self._now) / speedup, time.monotonic() - _MAX_LAG)
            time.sleep(max(0.0, due - time.monotonic()))
            self._now = at
            if self._next_arrival <= at:
                self._submit()
            self._report_due()
            self._runner.step(at)

    def _submit(self) -> None:
        rng = self._arrivals
        shape, size = SHAPES[rng.integers(len(SHAPES))], SIZES[rng.integers(len(SIZES))]
        self._submitted += 1
        id, workflow = f"{shape}-{self._submitted}", generate_workflow(shape, size, rng)
        if self._load.gpus:
            workflow = needing_gpus(workflow)
        if self._load.sized:
            workflow = self._own[id] = _dressed(workflow, rng, self._load.seed)
            if len(self._own) > _WORKFLOWS_KEPT:
                del self._own[next(iter(self._own))]
        self._scheduler.submit(self._now, id, workflow)
        self._next_arrival += rng.exponential(3600 / self._load.rate)

    def start(self, attempt: Attempt) -> None:
        assignment, rng = attempt.assignment, self._failures
        start, end = assignment.expected_start, assignment.expected_finish
        fails, fields = rng.random() < self._load.failure_rate, dict[str, Any]()
        if own := self._own.get(assignment.workflow):
            end += (end - start) * rng.uniform(-_RUNTIME_ERROR, _RUNTIME_ERROR)
            used = own.tasks[own.index_of[assignment.task]].used
            fields = {"used": used.to_spec() if used else None}
            is_too_large = used and (used.memory or 0) > assignment.resources.get(
                "memory", math.inf
            )
            if is_too_large or (fails and rng.random() < 0.3):
                fails, fields = True, {"cause": "out_of_memory", "detail": "exit status 137"}
            elif fails:
                fields = {"cause": "task", "detail": "exit status 1"}
        is_broken = _BREAKS_AT <= self._now % _CYCLE < _MENDED_AT
        if is_broken and assignment.machine == self._load.faulty:
            end, fails, fields = min(end, start + _FAILS_AFTER), True, {}
        heappush(self._starts, (start, attempt.id))
        heappush(self._ends, (end, attempt.id, "failed" if fails else "finished", fields))

    def stop(self, attempt: Attempt) -> None:
        attempt.report("lost", occurred_at=self._now)

    def _report_due(self) -> None:
        """Report what has happened by now. A start gets no call of its own, so it comes late."""
        due = []
        while self._ends and self._ends[0][0] <= self._now:
            due.append(heappop(self._ends))
        while self._starts and self._starts[0][0] <= self._now:
            due.append((*heappop(self._starts), "started", {}))
        # The sort is stable, so an end stays before the start that takes its slot at that instant.
        for at, id, type, fields in sorted(due, key=itemgetter(0)):
            if attempt := self._runner.attempts.get(id):
                attempt.report(type, occurred_at=at, **fields)


def _dressed(workflow: WorkflowSpec, rng: np.random.Generator, seed: int) -> WorkflowSpec:
    """Give a workflow all that a shared cluster's have. One group's come with deadlines."""
    workflow = with_use(with_data(with_requests(workflow, rng), rng, _FETCH_SHARE), rng, seed)
    group = str(rng.choice(list(_GROUPS), p=list(_GROUPS.values())))
    deadline = math.ceil(workflow.shape.critical_path * rng.uniform(*_DEADLINES))
    return workflow.with_options(group=group, deadline=deadline if group == _URGENT_GROUP else None)
