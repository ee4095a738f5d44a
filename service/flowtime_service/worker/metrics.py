"""What the worker tells Prometheus, on a port of its own. Every series has a `pool` label."""

import socket
import threading
from collections.abc import Mapping
from http.server import ThreadingHTTPServer
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, MetricsHandler, ProcessCollector

from flowtime_core.errors import FlowtimeError
from flowtime_service.access import Access, Denial, check_exposure
from flowtime_service.settings import ServerSettings
from flowtime_service.tokens import Tokens

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SOME_POOLS = Denial(403, "forbidden", "the token is limited to some pools, and these show all")

_STARTS_AT_ZERO: list[tuple[Counter | Gauge, tuple[str, ...]]] = []
_ALL: list[Counter | Gauge] = []


def _counter(name: str, meaning: str, **label: tuple[str, ...]) -> Counter:
    counter = Counter(f"flowtime_worker_{name}", meaning, ["pool", *label], registry=REGISTRY)
    _STARTS_AT_ZERO.extend((counter, values) for values in product(*label.values()))
    _ALL.append(counter)
    return counter


def _gauge(name: str, meaning: str, *labels: str) -> Gauge:
    gauge = Gauge(f"flowtime_worker_{name}", meaning, ["pool", *labels], registry=REGISTRY)
    _ALL.append(gauge)
    return gauge


LAG = _gauge("lag_commits", "Commits that were unread when the worker last looked at the pool.")
BUSY = _gauge("busy", "1 while the pool has something that the worker has yet to learn from.")
SEEN = _gauge("seen_decisions", "The pool's decisions so far, as of the worker's last look.")
KL = _gauge("kl", "How far the last window moved the candidate.")
LOSS = _gauge("loss", "The last window's mean loss, for the `actor` or the `critic`.", "network")
EXPLAINED_VARIANCE = _gauge(
    "explained_variance", "Of the last window's later costs, by the critic."
)
GAIN = _gauge("gain_ratio", "The share of flowtime that the last candidate saved at the gate.")

UPDATES = _counter(
    "updates_total",
    "PPO's optimiser steps, and generations of evolution strategies.",
    kind=("actor", "critic", "simulation"),
)
SKIPPED_STEPS = _counter("skipped_steps_total", "Actor steps that gradient control refused.")
WINDOWS = _counter("windows_total", "Windows of branched decisions.", outcome=("trained",))
VERDICTS = _counter("verdicts_total", "Candidates judged.", verdict=("promoted", "rejected"))
REVIEWS = _counter("reviews_total", "Times that the traffic changed, and the gate met for that.")
GIVEN_WAY = _counter("given_way_total", "Times that the active model gave way to the shipped one.")
ERRORS = _counter("errors_total", "Times that work on the pool failed. The log has the cause.")


def add_pool(pool: str) -> None:
    """Start the counters at 0, or a rate would miss their first step."""
    for metric, values in _STARTS_AT_ZERO:
        metric.labels(pool, *values)


def remove_pool(pool: str) -> None:
    for metric in _ALL:
        metric.remove_by_labels({"pool": pool})


def note_window(pool: str, figures: Mapping[str, float]) -> None:
    WINDOWS.labels(pool, "trained").inc()
    if "critic_loss" in figures:
        UPDATES.labels(pool, "critic").inc(figures["critic_steps"])
        LOSS.labels(pool, "critic").set(figures["critic_loss"])
        EXPLAINED_VARIANCE.labels(pool).set(figures["explained_variance"])
    if "loss" in figures:
        UPDATES.labels(pool, "actor").inc(figures["steps"])
        SKIPPED_STEPS.labels(pool).inc(figures["skipped"])
        LOSS.labels(pool, "actor").set(figures["loss"])
        KL.labels(pool).set(figures["kl"])


def serve_metrics(settings: ServerSettings, port: int) -> int:
    """Start the metrics server, guarded as the API is, and return its port. 0 picks a free one."""
    access = Access(settings, Tokens(settings))

    class Handler(MetricsHandler):
        registry = REGISTRY
        timeout = 30

        def do_GET(self) -> None:
            headers = {
                name.lower().encode("latin-1"): value.encode("latin-1")
                for name, value in self.headers.items()
            }
            caller = access.identify("GET", headers)
            if not isinstance(caller, Denial) and caller.pools is None:
                super().do_GET()
                return
            denial = caller if isinstance(caller, Denial) else _SOME_POOLS
            self.send_response(denial.status)
            for name, value in {"Content-Type": "text/plain", **denial.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(denial.detail.encode())

    host = settings.host
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        check_exposure(str(address[0]), settings)

        class Server(ThreadingHTTPServer):
            address_family = family

        server = Server((str(address[0]), port), Handler)
    except (OSError, UnicodeError) as error:
        raise FlowtimeError(f"cannot serve metrics on {host} port {port}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
