"""The counters and histograms of this process. They are updated while requests are served."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from starlette.types import Scope

from flowtime_core.commands.assigning import Request
from flowtime_core.commands.policy import Placement, Policy
from flowtime_core.commands.transaction import Transaction
from flowtime_core.records.attempt import OBSERVED
from flowtime_core.state import events
from flowtime_service.metrics.groups import GROUP_COUNTERS, GroupCounters
from flowtime_service.store.locked_pool import DEFAULT_POOL
from flowtime_service.store.pools import Store

# fmt: off
_FLOWTIME_BOUNDS = (
    0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 2700, 3600,
    7200, 14400, 28800, 86400, 259200,
)
_DECISION_BOUNDS = (25e-6, 50e-6, 1e-4, 2e-4, 4e-4, 8e-4, 0.0016, 0.005, 0.025, 0.1)
_REQUEST_BOUNDS = (25e-5, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
# fmt: on

# A long poll puts its waiting time in the scope under this key, so that it is not taken as latency.
SECONDS_WAITED = "flowtime.seconds_waited"

_NO_CALL = ("", 0.0, 0)  # the policy asked for, the seconds taken, and the decisions made
_UNROUTED = ("other", "other")
_DECIDERS_KEPT = 32  # each promoted model is a new series, and an old one never counts again
_DLT_KINDS = {"/dlt": "single", "/dlt/batch": "batch"}


class _Histogram(Histogram):
    def observe_many(self, amount: float, count: int) -> None:
        """Do in one step what `count` calls of `observe` would."""
        self._sum.inc(amount * count)
        self._buckets[bisect_left(self._upper_bounds, amount)].inc(count)


class PoolFamilies:
    """The counters and histograms that have a `pool` label."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, ["pool", *labels], "flowtime", registry=registry)

        def histogram(
            name: str, meaning: str, buckets: Sequence[float] = _FLOWTIME_BOUNDS
        ) -> _Histogram:
            return _Histogram(
                name, meaning, ["pool"], "flowtime", registry=registry, buckets=buckets
            )

        self.flowtime = histogram(
            "workflow_flowtime_seconds", "From a workflow's arrival to its last task's finish."
        )
        self.lower_bound = histogram(
            "workflow_lower_bound_seconds", "Its critical path on the fastest machine."
        )
        self.decision = histogram(
            "decision_duration_seconds",
            "The time to choose one task's machine.",
            buckets=_DECISION_BOUNDS,
        )
        self.assignments = counter("assignments", "Tasks given a machine.", "policy", "model")
        self.fallbacks = counter("fallbacks", "Assignments that a rule made for the actor.")
        self.timeouts = counter("timeouts", "Attempts revoked by `task_timeout`.")
        self.kills = counter("sizing_kills", "Attempts that outgrew the memory of their size.")
        self.submitted = counter("workflows_submitted", "New workflows.")
        self.ended = counter("workflows_ended", "Ended workflows.", "state")
        self.attempts = counter("assignments_ended", "Ended attempts at tasks.", "state")
        self.lapses = counter("leases_expired", "Workflows cancelled as their leases ran out.")
        self.by_group = {field: counter(*about, "group") for field, about in GROUP_COUNTERS.items()}

    def remove(self, pool: str) -> None:
        for family in (*vars(self).values(), *self.by_group.values()):
            if family is not self.by_group:
                family.remove_by_labels({"pool": pool})


class PoolSeries:
    """One pool's series, which start at 0. A pool that is deleted and made again gets new ones."""

    def __init__(self, families: PoolFamilies, pool: str, epoch: bytes) -> None:
        self.epoch = epoch
        self._pool, self._assignments = pool, families.assignments
        self._deciders: dict[tuple[str, str], Counter] = {}  # by policy and model, last used last
        self._fallbacks = families.fallbacks.labels(pool)
        self._timeouts = families.timeouts.labels(pool)
        self._lapses = families.lapses.labels(pool)
        self._groups = GroupCounters(families.by_group, pool)
        self._kills = families.kills.labels(pool)
        self._submitted = families.submitted.labels(pool)
        self._flowtime = families.flowtime.labels(pool)
        self._lower_bound = families.lower_bound.labels(pool)
        self._decision = families.decision.labels(pool)
        self._ended = {
            state: families.ended.labels(pool, state)
            for state in ("finished", "failed", "cancelled")
        }
        self._attempts = {
            state: families.attempts.labels(pool, state)
            for state in ("finished", "failed", "lost", "revoked", "skipped", "declined")
        }

    def add(
        self, transaction: Transaction, wanted_policy: str, seconds: float, decisions: int
    ) -> None:
        deciders: dict[tuple[str, str], int] = defaultdict(int)
        ends: dict[str, int] = defaultdict(int)
        for event in transaction.events:
            if type(event) is events.Assigned:
                deciders[event.policy, event.model or ""] += 1
            elif type(event) is events.Closed or type(event) is events.Settled:
                ends[event.state] += 1
                if type(event) is events.Closed and event.reason == "timeout":
                    self._timeouts.inc()
                if type(event) is events.Closed and event.cause == "out_of_memory":
                    killed = transaction.find_assignment(event.assignment)
                    if killed and killed.outgrew_size:
                        self._kills.inc()
            elif type(event) is events.Submitted:
                self._submitted.inc()
            elif type(event) is events.Lapsed and event.workflow is not None:
                self._lapses.inc()
        for decider, count in deciders.items():
            self._assignments_by(decider).inc(count)
            if decider[0] not in (wanted_policy, OBSERVED):
                self._fallbacks.inc(count)
        for state, count in ends.items():
            self._attempts[state].inc(count)
        self._groups.add(transaction)
        for workflow in transaction.ended:
            self._ended[workflow.state].inc()
            if workflow.flowtime is not None and workflow.lower_bound is not None:
                self._flowtime.observe(workflow.flowtime)
                self._lower_bound.observe(workflow.lower_bound)
        if decisions:
            self._decision.observe_many(seconds / decisions, decisions)

    def _assignments_by(self, decider: tuple[str, str]) -> Counter:
        kept = self._deciders
        known = kept.pop(decider, None)
        kept[decider] = known or self._assignments.labels(self._pool, *decider)
        if len(kept) > _DECIDERS_KEPT:
            oldest = next(iter(kept))
            del kept[oldest]
            self._assignments.remove(self._pool, *oldest)
        return kept[decider]


class Recorder:
    def __init__(self, store: Store, most_pools: int) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "flowtime", "registry": self.registry}
        durations = Histogram(
            "request_duration_seconds",
            "The time to answer.",
            ["method", "route"],
            buckets=_REQUEST_BOUNDS,
            **common,
        )
        requests = Counter(
            "requests", "Requests answered.", ["method", "route", "status"], **common
        )
        self._dlt = Counter(
            "dlt_requests", "Calls for divisible load.", ["kind", "status"], **common
        )
        # `labels` costs more than the update that follows it.
        self._requests_of, self._durations_of = cache(requests.labels), cache(durations.labels)
        for kind in _DLT_KINDS.values():
            self._dlt.labels(kind, 200)
        self._families = PoolFamilies(self.registry)
        self.pools: dict[str, PoolSeries] = {}
        self._store = store
        self._most_pools = most_pools
        # An entry goes with its transaction, so one that is rolled back is never counted.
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
        """Count a request by its route's template, so that no URL can make a new series."""
        route = scope.get("route")
        known = scope["method"] in (getattr(route, "methods", None) or ())
        method, path = (scope["method"], route.path) if route and known else _UNROUTED
        self._requests_of(method, path, status).inc()
        self._durations_of(method, path).observe(seconds - scope.get(SECONDS_WAITED, 0.0))
        if kind := _DLT_KINDS.get(path.removeprefix("/v1")):
            self._dlt.labels(kind, status).inc()

    def choose_pools(self, names: Sequence[str]) -> list[str]:
        """Choose the pools that have series: `default`, then by name, so all processes agree."""
        chosen = sorted(names, key=lambda name: (name != DEFAULT_POOL, name))[: self._most_pools]
        for pool in self.pools.keys() - set(chosen):
            self._forget(pool)
        return chosen

    def series_of(self, pool: str) -> PoolSeries:
        """The pool's series, which are made on first use."""
        series, epoch = self.pools.get(pool), self._store.epoch_of(pool)
        if series is None or series.epoch != epoch:
            self._forget(pool)
            series = self.pools[pool] = PoolSeries(self._families, pool, epoch)
        return series

    def forget_deleted_pools(self) -> None:
        """Drop their series. Read every pool first: another process may have deleted one."""
        for pool, series in list(self.pools.items()):
            if series.epoch != self._store.epoch_of(pool):
                self._forget(pool)

    def _forget(self, pool: str) -> None:
        if self.pools.pop(pool, None):
            self._families.remove(pool)

    def _committed(self, transaction: Transaction) -> None:
        pool = transaction.pool.name
        if pool in self.pools or len(self.pools) < self._most_pools:
            self.series_of(pool).add(transaction, *self._calls.get(transaction, _NO_CALL))
