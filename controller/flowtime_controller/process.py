"""Runs the controller as a process, with leader election, a health probe and signal handling."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from flowtime_controller.cluster import ClusterError
from flowtime_controller.controller import Controller
from flowtime_controller.election import Election
from flowtime_core.errors import InvalidInputError

log = logging.getLogger(__name__)

_LONGEST_ROUND = 300.0
_POLL_SECONDS = 0.1


def run(controller: Controller, election: Election | None, health: tuple[str, int] | None) -> None:
    """Run until a signal comes. A leader that loses its lease raises, so that it restarts."""
    signals: list[int] = []  # not an Event, whose lock the interrupted code may hold
    is_started = False
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda caught, _: signals.append(caught))
    if health:
        _serve_health(
            health,
            lambda: not is_started or time.monotonic() - controller.round_began_at < _LONGEST_ROUND,
        )
    with election or nullcontext():
        while election and not election.is_leading:
            if signals:
                return
            time.sleep(_POLL_SECONDS)
        log.info("leading" if election else "observing")
        with controller:  # it stops before the lease is given up
            is_started = True
            while not signals:
                if election and not election.is_leading:
                    raise ClusterError("the lease was lost")
                time.sleep(_POLL_SECONDS)


def _serve_health(address: tuple[str, int], is_healthy: Callable[[], bool]) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            self.send_response(200 if is_healthy() else 503)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    try:
        server = ThreadingHTTPServer(address, Handler)
    except OSError as error:
        raise InvalidInputError(f"cannot listen on {address[0]}:{address[1]}: {error}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
