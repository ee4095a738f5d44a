"""A cluster that never stops: it sends generated workflows and runs its pool's tasks, sped up.

The pool's clock is manual, and moves `speedup` times as fast as the real one. Each task starts and
ends just when its assignment expects. So the cluster needs no state of its own: it runs workflows
that others submit too, and after a restart it goes on from the open assignments.
"""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter

import numpy as np

from flowtime_client import Assignment, Event, Pool
from flowtime_core.amounts import read_amounts
from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_simulator.generator import SHAPES, SIZES, generate_workflow, with_data, with_requests
from flowtime_simulator.orchestrator import ASSIGNMENTS_PER_CALL
from flowtime_simulator.replay import put_machine, submit

_LONGEST_PAUSE = 0.25  # real seconds between calls, so that others' workflows are soon taken up
_MOST_LAG = 1.0  # real seconds that are made up for after a stall
_RETENTION = 24 * 3600.0
_LARGEST_FIGURE = 1e6
_FETCH_SHARE = 0.3  # of a workflow's runtime, were every input fetched
_BREAKS_AT, _MENDED_AT, _CYCLE = 600.0, 2400.0, 3600.0  # on the pool's clock
_FAILS_AFTER = 5.0

# Name, machines, speed, cores, memory, bytes a second and price.
_KINDS = (
    ("fast", 2, 2.0, 32, "256Gi", 250e6, 3.2),
    ("large", 4, 1.0, 32, "256Gi", 125e6, 1.5),
    ("small", 4, 1.0, 16, "64Gi", 125e6, 0.6),
)
FAULTY_MACHINE = "large-1"


def sized_fleet() -> list[MachineSpec]:
    """Machines with capacities, links and prices, of which some fit any generated task."""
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
    sized: bool = False  # tasks ask for resources and pass data
    faulty: str | None = None  # a machine that fails every task for half of each hour

    def __post_init__(self) -> None:
        for name in ("rate", "speedup"):
            if not 0 < (value := getattr(self, name)) <= _LARGEST_FIGURE:
                raise InvalidInputError(
                    f"the {name} is {value}; it must be above 0 and at most {_LARGEST_FIGURE:,.0f}"
                )
        if not 0 <= self.failure_rate <= 1:
            raise InvalidInputError(
                f"the failure rate is {self.failure_rate}; it must be from 0 to 1"
            )


class LiveCluster:
    def __init__(self, pool: Pool, fleet: Sequence[MachineSpec], load: Load) -> None:
        """Make the pool and its machines, or pick up where an earlier cluster stopped."""
        status = pool.configure(clock="manual", retention=_RETENTION)
        for one in fleet:
            put_machine(pool, one)
        self._pool, self._load = pool, load
        self._now = self._next_arrival = status.now
        self._submitted = sum(status.counts.workflows.values())
        self._arrivals, self._luck = np.random.default_rng([load.seed, self._submitted]).spawn(2)
        self._ask_again_at = math.inf
        self._starts: list[tuple[float, str]] = []
        self._ends: list[tuple[float, str]] = []
        self._doomed: set[str] = set()
        self._take(pool.assignments())

    def run(self, seconds: float | None = None) -> None:
        speedup, due = self._load.speedup, time.monotonic()
        deadline = math.inf if seconds is None else due + seconds
        while time.monotonic() < deadline:
            next_end = self._ends[0][0] if self._ends else math.inf
            next_call = min(self._ask_again_at, self._now + _LONGEST_PAUSE * speedup)
            at = min(next_end, self._next_arrival, next_call)
            at = max(at, self._now)
            due = max(due + (at - self._now) / speedup, time.monotonic() - _MOST_LAG)
            time.sleep(max(0.0, due - time.monotonic()))
            self._now = at
            if self._next_arrival <= at:
                self._submit()
            self._report_and_ask()

    def _submit(self) -> None:
        rng = self._arrivals
        shape, size = SHAPES[rng.integers(len(SHAPES))], SIZES[rng.integers(len(SIZES))]
        self._submitted += 1
        workflow = generate_workflow(shape, size, rng)
        if self._load.sized:
            workflow = with_data(with_requests(workflow, rng), rng, _FETCH_SHARE)
        submit(self._pool, f"{shape}-{self._submitted}", workflow, self._now)
        self._next_arrival += rng.exponential(3600 / self._load.rate)

    def _report_and_ask(self) -> None:
        events = self._events()
        while True:
            reply = self._pool.assign(events, at=self._now)
            self._ask_again_at = reply.ask_again_at or math.inf
            self._take(reply.assignments)
            if len(reply.assignments) < ASSIGNMENTS_PER_CALL:
                return
            events = []

    def _events(self) -> list[Event]:
        """What has happened by now. Starts are not worth a call of their own, so they come late."""
        events = []
        for at, id in self._due(self._ends):
            failed = self._luck.random() < self._load.failure_rate or id in self._doomed
            self._doomed.discard(id)
            events.append(Event("failed" if failed else "finished", id, at))
        events += [Event("started", id, at) for at, id in self._due(self._starts)]
        # At one instant an end stays before the start that takes its slot.
        return sorted(events, key=attrgetter("occurred_at"))

    def _due(self, agenda: list[tuple[float, str]]) -> list[tuple[float, str]]:
        due = []
        while agenda and agenda[0][0] <= self._now:
            due.append(heappop(agenda))
        return due

    def _take(self, assignments: Iterable[Assignment]) -> None:
        for one in assignments:
            heappush(self._starts, (one.expected_start, one.id))
            end, is_broken = one.expected_finish, _BREAKS_AT <= self._now % _CYCLE < _MENDED_AT
            if is_broken and one.machine == self._load.faulty:
                end = min(end, one.expected_start + _FAILS_AFTER)
                self._doomed.add(one.id)
            heappush(self._ends, (end, one.id))
