"""What a scrape gives: this process's counters, and gauges of the pools as they are now."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowtime_core.errors import plain
from flowtime_service.metrics.census import Census, PoolCensus
from flowtime_service.metrics.recorder import Recorder

Rows = Iterable[tuple[Sequence[str], float]]


class Scrape(Collector):
    """`census` is None while Redis is away. The pools' gauges are then left out."""

    def __init__(self, recorder: Recorder, census: Census | None, redis_errors: int) -> None:
        self._recorder = recorder
        self._census = census
        self._redis_errors = redis_errors

    def collect(self) -> Iterator[Metric]:
        census = self._census
        pools = census.pools if census else {}
        for pool in pools:
            self._recorder.series_of(pool)  # a counter must be seen at 0 to have a first rate
        yield from self._recorder.registry.collect()
        yield from _pool_states(pools)
        yield _gauge("redis_up", "1 if Redis answered this scrape.", "", [((), bool(census))])
        yield CounterMetricFamily(
            "flowtime_redis_errors", "Commands that Redis failed or refused.", self._redis_errors
        )
        for name, field, meaning in (
            ("redis_writable", "writable", "1 if Redis is a primary that takes writes."),
            ("redis_full", "full", "1 if Redis has reached its maxmemory."),
            ("unreadable_pools", "unreadable", "Pools whose stored data is damaged."),
            ("pools_left_out", "left_out", "Pools whose gauges this scrape lacks."),
            ("waiting_polls", "polls", "Calls for assignments that wait in this process."),
        ):
            yield _gauge(name, meaning, "", [((), getattr(census, field))] if census else [])


def _pool_states(pools: Mapping[str, PoolCensus]) -> Iterator[Metric]:
    yield _gauge("tasks", "Tasks of running workflows.", "pool state", _split(pools, "tasks"))
    yield _gauge("machines", "Registered machines.", "pool state", _split(pools, "machines"))
    health = _split(pools, "health")
    yield _gauge("machines_by_health", "Machines that are not down.", "pool health", health)
    overdue = _each(pools, "overdue")
    yield _gauge("overdue_assignments", "Those far past their expected finish.", "pool", overdue)
    yield _gauge("slots", "Slots of the machines that are up.", "pool", _each(pools, "slots"))
    busy = _each(pools, "utilisation")
    yield _gauge(
        "utilisation_ratio", "The largest share held of slots or a resource.", "pool", busy
    )
    for field, meaning in (
        ("capacity", "What the machines that are up have."),
        ("held", "What tasks hold of it."),
        ("occupied", "What others use of it."),
        ("demand", "What ready tasks need, unless they are paused."),
    ):
        yield _gauge(f"resource_{field}", meaning, "pool resource", _split(pools, field))
    yield _gauge(
        "cost", "Of the attempts ended since the pool was made.", "pool", _each(pools, "cost")
    )
    yield _gauge("workflows_running", "Running workflows.", "pool", _each(pools, "workflows"))
    ages = _each(pools, "oldest_age")
    yield _gauge("oldest_workflow_age_seconds", "The oldest running one's age.", "pool", ages)
    active = (((pool, one.active_model), 1) for pool, one in pools.items() if one.active_model)
    yield _gauge("active_model", "1 for the model that places the tasks.", "pool version", active)


def _each(pools: Mapping[str, PoolCensus], field: str) -> Rows:
    return (((pool,), getattr(one, field)) for pool, one in pools.items())


def _split(pools: Mapping[str, PoolCensus], field: str) -> Rows:
    return (((pool, k), v) for pool, one in pools.items() for k, v in getattr(one, field).items())


def _gauge(name: str, meaning: str, labels: str, rows: Rows) -> Metric:
    family = GaugeMetricFamily(f"flowtime_{name}", meaning, labels=labels.split())
    # Names that escape alike share one series, since Prometheus would drop a repeated one.
    series: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for values, value in rows:
        series[tuple(map(_escaped, values))] += value
    for values, value in series.items():
        family.add_metric(values, value)
    return family


def _escaped(label: str) -> str:
    """Escape the control characters. Prometheus's own format does that for line feeds only."""
    return "\n".join(map(plain, label.split("\n")))
