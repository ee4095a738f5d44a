"""Keeps one worker running beside `flowtime serve`."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from flowtime_service.settings import ServerSettings
from flowtime_service.store.log import random_id

log = logging.getLogger(__name__)

_STOP_SECONDS = 3.0  # to save its state. A kill loses only the last few seconds of learning
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0


@contextlib.contextmanager
def supervised_worker(settings: ServerSettings, redis_url: str) -> Iterator[None]:
    if settings.no_worker:
        yield
        return
    # The URL may hold a password, so it stays off the command line.
    environment = {**os.environ, "FLOWTIME_REDIS_URL": redis_url, "FLOWTIME_HOST": settings.host}
    environment["FLOWTIME_NO_TOKEN"] = str(settings.no_token)
    environment.pop("FLOWTIME_PORT", None)  # a flag may have overridden one that is not valid
    stopping = threading.Event()
    keeper = threading.Thread(target=_keep_running, args=(environment, stopping), name="worker")
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def _keep_running(environment: dict[str, str], stopping: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", "flowtime_service.worker.process", random_id().decode()]
    pause = _FIRST_PAUSE
    while not stopping.is_set():
        began = time.monotonic()
        try:
            fate = f"ended with status {_run(command, environment, stopping)}"
        except OSError as error:
            fate = f"cannot be started: {error}"
        if time.monotonic() - began > _LONGEST_PAUSE:
            pause = _FIRST_PAUSE
        if not stopping.is_set():
            log.error(f"the worker {fate}; starting another in {pause:g} s")
        stopping.wait(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _run(command: list[str], environment: dict[str, str], stopping: threading.Event) -> int:
    # The worker gets its own process group, which Ctrl-C does not reach. It gets no session of its
    # own, because Linux would then give it an equal share of the processors despite its priority.
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, process_group=0
    ) as child:
        while child.poll() is None and not stopping.wait(0.5):
            pass
        child.terminate()
        try:
            return child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            return child.wait()
