"""Every metric's name, labels and meaning."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from prometheus_client import ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from flowtime_service.metrics.census import Census, PoolCensus
from flowtime_service.metrics.histogram import Histogram
from flowtime_service.metrics.recorder import PoolTally, Recorder, RouteTally

Rows = Iterable[tuple[Sequence[str], float]]

_PROCESS = ProcessCollector(registry=None)
_DLT_KINDS = {"/dlt": "single", "/dlt/batch": "batch"}


class Scrape(Collector):
    """With no census, Redis is away: the counters are still given, but no stale gauge is."""

    def __init__(self, recorder: Recorder, census: Census | None, redis_errors: int) -> None:
        self._recorder = recorder
        self._census = census
        self._redis_errors = redis_errors

    def collect(self) -> Iterator[Metric]:
        census = self._census
        standing = census.pools if census else {}
        # A counter that begins at 0 has a rate from its first step.
        yield from _pool_counts(dict.fromkeys(standing, PoolTally(b"")) | self._recorder.pools)
        yield from _pool_states(standing)
        yield from _requests(self._recorder.routes)
        yield _gauge("redis_up", "1 if this scrape could read Redis.", "", [((), bool(census))])
        errors = [((), self._redis_errors)]
        yield _counter("redis_errors", "Commands that Redis failed or refused.", "", errors)
        unreadable = [((), census.unreadable)] if census else []
        yield _gauge("unreadable_pools", "Pools whose stored data is damaged.", "", unreadable)
        yield from _PROCESS.collect()


def _pool_counts(pools: Mapping[str, PoolTally]) -> Iterator[Metric]:
    for name, field, meaning in (
        ("workflow_flowtime", "flowtime", "From a workflow's arrival to its last task's finish."),
        ("workflow_lower_bound", "lower_bound", "Its critical path on the fastest machine."),
        ("decision_duration", "decision", "The time to choose one task's machine."),
    ):
        rows = (((pool,), getattr(tally, field)) for pool, tally in pools.items())
        yield _histogram(f"{name}_seconds", meaning, "pool", rows)
    assignments = (
        ((pool, policy, model or ""), count)
        for pool, tally in pools.items()
        for (policy, model), count in tally.assignments.items()
    )
    yield _counter("assignments", "Tasks given a machine.", "pool policy model", assignments)
    fallbacks = _each(pools, "fallbacks")
    yield _counter("fallbacks", "Assignments that a rule made for the actor.", "pool", fallbacks)
    yield _counter("workflows_submitted", "New workflows.", "pool", _each(pools, "submitted"))
    yield _counter("workflows_ended", "Ended workflows.", "pool state", _split(pools, "ended"))
    attempts = _split(pools, "attempts")
    yield _counter("assignments_ended", "Ended attempts at tasks.", "pool state", attempts)


def _pool_states(pools: Mapping[str, PoolCensus]) -> Iterator[Metric]:
    yield _gauge("tasks", "Tasks of running workflows.", "pool state", _split(pools, "tasks"))
    yield _gauge("machines", "Registered machines.", "pool state", _split(pools, "machines"))
    yield _gauge("slots", "Slots of the machines that are up.", "pool", _each(pools, "slots"))
    busy = (((pool,), one.busy_slots / max(one.slots, 1)) for pool, one in pools.items())
    yield _gauge("utilisation_ratio", "The share of those slots that hold a task.", "pool", busy)
    yield _gauge("workflows_running", "Running workflows.", "pool", _each(pools, "workflows"))
    ages = _each(pools, "oldest_age")
    yield _gauge("oldest_workflow_age_seconds", "The oldest running one's age.", "pool", ages)
    active = (((pool, one.active_model), 1) for pool, one in pools.items() if one.active_model)
    yield _gauge("active_model", "1 for the model that places the tasks.", "pool version", active)


def _requests(routes: Mapping[tuple[str, str], RouteTally]) -> Iterator[Metric]:
    durations = ((labels, tally.duration) for labels, tally in routes.items())
    yield _histogram("request_duration_seconds", "The time to answer.", "method route", durations)
    answers = {
        (method, route, str(status)): count
        for (method, route), tally in routes.items()
        for status, count in tally.statuses.items()
    }
    yield _counter("requests", "Requests answered.", "method route status", answers.items())
    dlt = Counter({(kind, "200"): 0 for kind in _DLT_KINDS.values()})
    for (_, route, status), count in answers.items():
        if kind := _DLT_KINDS.get(route.removeprefix("/v1")):
            dlt[kind, status] += count
    yield _counter("dlt_requests", "Calls for divisible load.", "kind status", dlt.items())


def _each(pools: Mapping[str, object], field: str) -> Rows:
    return (((pool,), getattr(one, field)) for pool, one in pools.items())


def _split(pools: Mapping[str, object], field: str) -> Rows:
    by_state = attrgetter(field)
    return (((pool, k), v) for pool, one in pools.items() for k, v in by_state(one).items())


def _counter(name: str, meaning: str, labels: str, rows: Rows) -> Metric:
    return _filled(CounterMetricFamily(f"flowtime_{name}", meaning, labels=labels.split()), rows)


def _gauge(name: str, meaning: str, labels: str, rows: Rows) -> Metric:
    return _filled(GaugeMetricFamily(f"flowtime_{name}", meaning, labels=labels.split()), rows)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, rows: Rows) -> Metric:
    for values, value in rows:
        family.add_metric(values, value)
    return family


def _histogram(
    name: str, meaning: str, labels: str, rows: Iterable[tuple[Sequence[str], Histogram]]
) -> Metric:
    family = HistogramMetricFamily(f"flowtime_{name}", meaning, labels=labels.split())
    for values, histogram in rows:
        family.add_metric(values, histogram.buckets(), histogram.total)
    return family
