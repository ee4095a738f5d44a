"""Starts and stops a worker process. `flowtime serve` runs this module as its child."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import threading

from flowtime_core.errors import FlowtimeError, InvalidInputError
from flowtime_model.executors import THREAD_LIMITS
from flowtime_service.logs import configure_logging
from flowtime_service.settings import ServerSettings, load_settings
from flowtime_service.store.durability import refuse_eviction
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.log import random_id
from flowtime_service.worker.metrics import serve_metrics

log = logging.getLogger("flowtime_service.worker")

_NICENESS = 10  # requests come first, but a busy machine does not starve it


def run_worker(settings: ServerSettings, supervisor: bytes | None = None) -> None:
    """Work until SIGTERM or SIGINT. A `supervisor`'s token lets a restart keep its leases."""
    if settings.redis_url is None:
        raise InvalidInputError(
            "give the service's Redis with --redis-url or FLOWTIME_REDIS_URL. "
            "A service with a private Redis runs its own worker"
        )
    link = Link(settings.redis_url, settings.redis_replicas)
    configure_logging(settings)
    os.nice(_NICENESS)
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))  # torch reads them when it is imported
    if settings.metrics_port is not None:
        try:
            port = serve_metrics(settings, settings.metrics_port)
            log.info("the worker serves its metrics", extra={"port": port})
        except FlowtimeError as error:
            if supervisor is None:
                raise
            log.error(f"{error.detail}; the worker goes on without them")
    asyncio.run(_work(link, supervisor, settings))


async def _work(link: Link, supervisor: bytes | None, settings: ServerSettings) -> None:
    from flowtime_service.worker.loop import Worker

    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    log.info("the worker has started", extra={"pid": os.getpid()})
    try:
        if supervisor is None:  # or else `serve` has made this check
            with contextlib.suppress(UnavailableError):
                await refuse_eviction(link)
        await Worker(link, supervisor or random_id(), settings.online).run(stopping)
    finally:
        await link.close()


def _end_with_parent() -> None:
    """Stop when standard input closes, which happens however the parent dies."""
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    run_worker(load_settings(), supervisor=sys.argv[1].encode())
