"""Starts and stops an API process: its socket, its private Redis and uvicorn."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial

import uvicorn
import uvloop

from flowtime_core.errors import FlowtimeError
from flowtime_service.access import check_exposure
from flowtime_service.app import create_app
from flowtime_service.logs import configure_logging
from flowtime_service.private_redis import private_redis
from flowtime_service.rest.protocol import IDLE_SECONDS, Protocol
from flowtime_service.service import Service
from flowtime_service.settings import ServerSettings
from flowtime_service.worker.supervisor import supervised_worker

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 20
_SPARE_FILES = 256  # for Redis, child processes, and connections that are being refused


class _Server(uvicorn.Server):
    """Ends the long polls and replays first, since uvicorn waits for every open request."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.polls.close()
        self._service.turns.close()
        await super().shutdown(sockets)


def run_server(
    settings: ServerSettings, when_listening: Callable[[str], None] = lambda url: None
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the open requests and stop."""
    if settings.redis_replicas and settings.redis_url is None:
        raise FlowtimeError("FLOWTIME_REDIS_REPLICAS needs a Redis URL: the private Redis has none")
    configure_logging(settings)
    # uvicorn raises the signal again once it has drained: unwind, so that Redis is stopped too.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_bind(settings))
        check_exposure(listener.getsockname()[0], settings)
        redis_url = settings.redis_url or stack.enter_context(private_redis(settings.data_dir))
        stack.enter_context(supervised_worker(settings, redis_url))
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(_serve(settings, redis_url, listener, when_listening))


async def _serve(
    settings: ServerSettings,
    redis_url: str,
    listener: socket.socket,
    when_listening: Callable[[str], None],
) -> None:
    service = Service(settings, redis_url)
    config = uvicorn.Config(
        create_app(service),
        http=partial(Protocol, max_connections=_connection_limit(settings)),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    service.policies.prepare()
    _tune_garbage_collection()
    sys.setswitchinterval(0.001)  # the longest that the event loop waits for a thread of ours
    async with service.running():
        with _named_failure(settings):  # two processes can both bind; only one can listen
            listener.listen(config.backlog)
        log.info(f"serving on {_url(listener)}")
        when_listening(_url(listener))
        await _Server(config, service).serve([listener])


def _connection_limit(settings: ServerSettings) -> int:
    """Raise the limit on open files as far as is needed and allowed, and stay below it."""
    wanted = settings.max_connections + _SPARE_FILES
    files, ceiling = (
        wanted if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if files < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a lower ceiling of its own
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, ceiling), hard))
            files = min(wanted, ceiling)
    limit = min(settings.max_connections, max(files - _SPARE_FILES, files // 4))
    if limit < settings.max_connections:
        log.info(f"the system allows {files:,} open files, which is room for {limit:,} connections")
    return limit


def _tune_garbage_collection() -> None:
    """Keep the imported modules out of every collection, and collect less often.

    The first threshold is above what a batch of reports keeps until it is stored, and then frees.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 4, 4)


def _bind(settings: ServerSettings) -> socket.socket:
    """Bind early, so that a busy port fails at once. uvicorn starts listening later."""
    with _named_failure(settings):
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda info: info[0])  # IPv4 first
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextlib.contextmanager
def _named_failure(settings: ServerSettings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        place = f"{settings.host} port {settings.port}"
        raise FlowtimeError(f"cannot listen on {place}: {error}") from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
