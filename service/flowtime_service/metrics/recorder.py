"""What this process has done, counted as it happens. All of it is on a request's path."""

from collections import Counter, defaultdict
from time import perf_counter
from weakref import WeakKeyDictionary

from starlette.types import Scope

from flowtime_core import events
from flowtime_core.dispatch import Placement
from flowtime_core.policy import Policy
from flowtime_core.transaction import Request, Transaction
from flowtime_service.metrics.histogram import Histogram
from flowtime_service.store.pools import Store

# fmt: off
_FLOWTIME_BOUNDS = (
    0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 2700, 3600,
    7200, 14400, 28800, 86400, 259200,
)
_DECISION_BOUNDS = (25e-6, 50e-6, 1e-4, 2e-4, 4e-4, 8e-4, 0.0016, 0.005, 0.025, 0.1)
_REQUEST_BOUNDS = (25e-5, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
# fmt: on

_NO_CALL = ("", 0.0, 0)  # the policy asked for, the seconds taken, and the decisions made
_UNROUTED = ("other", "other")
_DECIDERS_KEPT = 32  # each promoted model is a new series, and an old one never counts again


class PoolTally:
    """One life of one pool: a pool that is deleted and made again has a new `epoch`."""

    def __init__(self, epoch: bytes) -> None:
        self.epoch = epoch
        self.submitted = 0
        self.ended = dict.fromkeys(("finished", "failed", "cancelled"), 0)
        self.attempts = dict.fromkeys(("finished", "failed", "lost", "revoked"), 0)
        self.assignments: dict[tuple[str, str | None], int] = {}  # by policy and model
        self.fallbacks = 0
        self.flowtime = Histogram(_FLOWTIME_BOUNDS)
        self.lower_bound = Histogram(_FLOWTIME_BOUNDS)
        self.decision = Histogram(_DECISION_BOUNDS)

    def add(self, transaction: Transaction, wanted_policy: str) -> None:
        for event in transaction.events:
            if type(event) is events.Assigned:
                self._count_assignment((event.policy, event.model))
                self.fallbacks += event.policy != wanted_policy
            elif type(event) is events.Closed:
                self.attempts[event.state] += 1
            elif type(event) is events.Submitted:
                self.submitted += 1
        for workflow in transaction.ended:
            self.ended[workflow.state] += 1
            if workflow.flowtime is not None and workflow.lower_bound is not None:
                self.flowtime.observe(workflow.flowtime)
                self.lower_bound.observe(workflow.lower_bound)

    def _count_assignment(self, decider: tuple[str, str | None]) -> None:
        counts = self.assignments
        counts[decider] = counts.pop(decider, 0) + 1  # the last used goes last
        if len(counts) > _DECIDERS_KEPT:
            del counts[next(iter(counts))]


class RouteTally:
    def __init__(self) -> None:
        self.statuses: Counter[int] = Counter()
        self.duration = Histogram(_REQUEST_BOUNDS)


class Recorder:
    def __init__(self, store: Store) -> None:
        self.pools: dict[str, PoolTally] = {}
        self.routes: defaultdict[tuple[str, str], RouteTally] = defaultdict(RouteTally)
        self._store = store
        # The policy asked for, the seconds for each decision, and how many were made. An entry
        # goes with its transaction, so one that is rolled back is never counted.
        self._calls: WeakKeyDictionary[Transaction, tuple[str, float, int]] = WeakKeyDictionary()
        store.observers.append(self._committed)

    def timed_assign(self, work: Transaction, policy: Policy, asked: Request) -> list[Placement]:
        began, events_before = perf_counter(), len(work.events)
        placements = work.assign(policy, asked)
        if placements and len(work.events) > events_before:
            _, seconds, count = self._calls.get(work, _NO_CALL)
            seconds, count = seconds + perf_counter() - began, count + len(placements)
            self._calls[work] = (work.pool.settings.policy, seconds, count)
        return placements

    def answered(self, scope: Scope, status: int, seconds: float) -> None:
        """Labels come from the route's template, so no request can make a new series."""
        route = scope.get("route")
        known = scope["method"] in (getattr(route, "methods", None) or ())
        tally = self.routes[(scope["method"], route.path) if route and known else _UNROUTED]
        tally.statuses[status] += 1
        tally.duration.observe(seconds)

    def forget_deleted_pools(self) -> None:
        """Call it when every pool has just been read, since another process may have deleted it."""
        epoch_of = self._store.epoch_of
        self.pools = {name: one for name, one in self.pools.items() if one.epoch == epoch_of(name)}

    def _committed(self, transaction: Transaction) -> None:
        name = transaction.pool.name
        tally, epoch = self.pools.get(name), self._store.epoch_of(name)
        if tally is None or tally.epoch != epoch:
            tally = self.pools[name] = PoolTally(epoch)
        wanted_policy, seconds, count = self._calls.get(transaction, _NO_CALL)
        tally.add(transaction, wanted_policy)
        if count:
            tally.decision.observe(seconds / count, count)
