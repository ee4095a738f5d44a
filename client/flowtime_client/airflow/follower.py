"""The process that a scheduler starts: `python -m` this, the permit's path, the scheduler's pid."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from airflow.configuration import conf
from airflow.providers.cncf.kubernetes.kube_client import get_kube_client

from flowtime_client import Client, ConflictError, FlowtimeError, NotFoundError, Pool, ServiceError
from flowtime_client.airflow.database import Database
from flowtime_client.airflow.guard import Guard
from flowtime_client.airflow.mirror import LEASE, mirror
from flowtime_client.airflow.runs import DagRun
from flowtime_client.errors import UnauthorizedError
from flowtime_client.registration import is_registered, key_in

log = logging.getLogger("flowtime_client.airflow.follower")

_ROUND, _SWEEP = 1.0, 2.0
_REFRESH = 20.0  # Each run is compared this often, even if it seems not to have changed.
_TIMEOUT = 10.0


class Follower:
    def __init__(self, pool: Pool, database: Database, group: str | None) -> None:
        self._pool, self._database, self._group = pool, database, group
        self._numbers: dict[str, int] = {}  # the run of each workflow that may be live
        self._mirrored: dict[str, tuple[DagRun, float]] = {}  # each run as last mirrored, and when
        self._live: dict[str, str] = {}  # workflows by their keys
        self._has_recovered = False
        self.answered_at = time.monotonic()

    def workflow_of(self, key: str) -> str | None:
        return self._live.get(key)

    def round(self) -> None:
        self._pool.status()  # This tells that Flowtime is there, even while no run changes.
        if not self._has_recovered:
            self._recover()
        runs = {run.workflow: run for run in self._database.runs(set(self._numbers.values()))}
        self._numbers |= {id: run.number for id, run in runs.items() if run.state == "running"}
        # A cleared run's new workflow comes before the end of its old one, so its pods have one.
        for id in sorted(self._numbers, key=lambda id: id not in runs):
            if id in runs and runs[id].state != "queued":
                self._follow(runs[id])
            else:
                with suppress(NotFoundError):
                    self._pool.cancel(id)
                self._forget(id)
            self.answered_at = time.monotonic()
        self.answered_at = time.monotonic()

    def _recover(self) -> None:
        """Find the workflows that an earlier follower left. Another Airflow's match no run."""
        running = [w.id for w in self._pool.workflows(state="running") if is_registered(w.id)]
        runs = self._database.runs((), ended_since=time.time() - LEASE)
        numbers = {key_in(run.workflow): run.number for run in runs}
        self._numbers = {id: numbers[key_in(id)] for id in running if key_in(id) in numbers}
        self._has_recovered = True

    def _follow(self, run: DagRun) -> None:
        before, at = self._mirrored.get(run.workflow, (None, 0.0))
        if run == before and time.monotonic() - at < _REFRESH:
            return
        self._mirrored.pop(run.workflow, None)
        try:
            # The second pass reports at once on the tasks that the first has added.
            if self._mirror(run) and self._mirror(run):
                return
        except ConflictError:  # The controller or another scheduler was first.
            return
        except (ServiceError, UnauthorizedError):
            raise
        except Exception as error:
            is_bug = not isinstance(error, FlowtimeError)
            log.warning("Flowtime cannot follow %s: %s", run.workflow, error, exc_info=is_bug)
        self._mirrored[run.workflow] = run, time.monotonic()
        if run.state != "running":
            self._forget(run.workflow)

    def _mirror(self, run: DagRun) -> bool:
        try:
            workflow = self._pool.workflow(run.workflow)
        except NotFoundError:
            workflow = None
        if workflow.state != "running" if workflow else run.state != "running":
            return False
        self._live[key_in(run.workflow)] = run.workflow
        return mirror(self._pool, run, workflow, *self._database.tasks(run), self._group)

    def _forget(self, id: str) -> None:
        del self._numbers[id]
        self._mirrored.pop(id, None)
        if self._live.get(key_in(id)) == id:
            del self._live[key_in(id)]


def _repeat(job: Callable[[], None], seconds: float, on_error: Callable[[], None]) -> None:
    """Run a job for ever. A fault is logged when it begins, and not each time."""
    fault = None
    while True:
        try:
            job()
            fault = None
        except Exception as error:
            on_error()
            if fault != (fault := type(error)):
                is_bug = not isinstance(error, FlowtimeError)
                log.warning("DAG runs go on without Flowtime: %s", error, exc_info=is_bug)
        time.sleep(seconds)


def _start(permit: Path) -> None:
    settings, namespace = os.environ, conf.get("kubernetes_executor", "namespace")
    max_silence = float(settings.get("FLOWTIME_MAX_SILENCE") or 30)
    is_observing = settings.get("FLOWTIME_OBSERVE", "").lower() in ("1", "true", "yes", "on")
    token = settings.get("FLOWTIME_TOKEN")
    client = Client(settings["FLOWTIME_URL"], token=token, timeout=_TIMEOUT, retry_for=0)
    pool = client.pool(settings.get("FLOWTIME_POOL") or "kubernetes")
    follower = Follower(pool, Database(namespace), settings.get("FLOWTIME_GROUP") or None)
    timeout = conf.getfloat("scheduler", "task_queued_timeout")
    guard = Guard(get_kube_client(), namespace, pool, follower.workflow_of, max_silence, timeout)
    failed_at = time.monotonic()  # No pod is gated before the first answer.

    def forbid() -> None:
        nonlocal failed_at
        failed_at = time.monotonic()
        permit.unlink(missing_ok=True)

    def sweep() -> None:
        is_well = guard.sweep(follower.answered_at) and follower.answered_at > failed_at
        if is_well and not is_observing:
            permit.touch()
        else:
            permit.unlink(missing_ok=True)

    for job, seconds in ((follower.round, _ROUND), (sweep, _SWEEP)):
        threading.Thread(target=_repeat, args=[job, seconds, forbid], daemon=True).start()
    log.info("Flowtime's plugin follows DAG runs in pool %s", pool.id)


def main() -> None:
    permit, scheduler = Path(sys.argv[1]), int(sys.argv[2])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the scheduler, which this follows.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    if "Kubernetes" not in conf.get("core", "executor"):
        log.info("Flowtime's plugin is off, as Airflow has no KubernetesExecutor")
        return
    try:
        _start(permit)
    except (FlowtimeError, ValueError) as error:
        log.error("Flowtime's plugin is off, as a FLOWTIME_ variable is wrong: %s", error)
        return
    while os.getppid() == scheduler:
        time.sleep(_ROUND)
    with suppress(OSError):
        permit.unlink(missing_ok=True)
        permit.parent.rmdir()


if __name__ == "__main__":
    main()
