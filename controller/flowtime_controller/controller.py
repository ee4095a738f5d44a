"""The controller's loop: report the cluster's changes, ask what to run, and ungate those pods."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from flowtime_client import FlowtimeError, Pool
from flowtime_controller.adoption import Adoption
from flowtime_controller.argo_follower import ArgoFollower
from flowtime_controller.cluster import Cluster
from flowtime_controller.dispatcher import Dispatcher
from flowtime_controller.gates import Gates
from flowtime_controller.holds import Holds
from flowtime_controller.intake import Intake
from flowtime_controller.nodes import Nodes
from flowtime_controller.objects import Node, Pod
from flowtime_controller.options import Options
from flowtime_controller.placeholders import Placeholders
from flowtime_controller.reports import OutOfStepError, Reports
from flowtime_controller.runs import Runs
from flowtime_controller.sizes import Sizes
from flowtime_controller.usage import Usage
from flowtime_controller.watch import Watch

log = logging.getLogger(__name__)

_SHORTEST_ROUND = 0.01  # changes come in bursts, and one call can carry them all
_LONGEST_STOP = 2.0


class Controller:
    def __init__(self, cluster: Cluster, pool: Pool, options: Options) -> None:
        self._pool, self._options = pool, options
        self._wake, self._is_stopped = threading.Event(), threading.Event()
        self._threads = ThreadPoolExecutor(8)
        self._node_watch = Watch(cluster, "/api/v1/nodes", Node, self._wake)
        self._pod_watch = Watch(cluster, "/api/v1/pods", Pod, self._wake)  # any may take room
        self._placeholders = Placeholders(cluster, options, self._pod_watch)
        self._usage, self._holds = Usage(cluster, options), Holds(options)
        self._sizes = Sizes(cluster, pool, options)
        self._gates = Gates(cluster, options, self._sizes)
        self._nodes, self._reports = Nodes(), Reports(pool)
        self._runs = Runs(pool, self._reports, self._threads)
        self._argo = ArgoFollower(cluster, options, self._runs, self._reports, self._wake)
        shared = (options, self._runs, self._reports, self._nodes, self._gates, self._sizes)
        self._adoption = Adoption(pool, options, self._runs)
        self._intake = Intake(self._pod_watch, *shared, self._argo, self._usage, self._adoption)
        self._dispatcher = Dispatcher(*shared)
        # Each has its own thread, since the loop may wait for Flowtime.
        jobs: list[Callable[[], None]] = [self._loop]
        jobs.append(partial(self._repeat, self._sample, options.sample_every))
        if not options.observe:
            jobs.append(partial(self._repeat, self._release_overdue, options.tick / 2))
        if options.max_placeholders and not options.observe:
            jobs.append(partial(self._repeat, self._placeholders.update, options.tick / 2))
        self._jobs = [threading.Thread(target=job, daemon=True) for job in jobs]
        self._swept_at = self._audited_at = 0.0
        self.round_began_at = time.monotonic()

    def __enter__(self) -> None:
        self._node_watch.start()
        self._pod_watch.start()
        for watch in self._argo.watches:
            watch.start(optional=True)
        for job in self._jobs:
            job.start()

    def __exit__(self, *exception: object) -> None:
        self._is_stopped.set()
        self._wake.set()
        for job in self._jobs:
            job.join(_LONGEST_STOP)
        self._gates.stop()
        self._node_watch.stop()
        self._pod_watch.stop()
        for watch in self._argo.watches:
            watch.stop()

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        while not self._is_stopped.wait(seconds):
            try:
                job()
            except Exception:  # Without its thread, held pods would wait for good.
                log.exception("a periodic job failed")

    def _sample(self) -> None:
        self._usage.sample(self._pod_watch.all())

    def _release_overdue(self) -> None:
        pods = list(filter(self._options.covers, self._pod_watch.all()))
        self._gates.sweep([pod for pod in pods if pod.is_gated])
        for pod, why in self._holds.overdue(pods):
            self._gates.release(pod, sized=self._sizes.of_held(pod), why=why)

    def _loop(self) -> None:
        is_loaded, pause = False, 0.0
        while not self._is_stopped.wait(pause):
            self.round_began_at = time.monotonic()
            self._gates.asked_at = min(self._gates.asked_at, self.round_began_at)
            self._wake.clear()
            try:
                if not is_loaded:
                    self._load()
                self._round()
            except OutOfStepError as error:
                log.info("reading the pool again: %s", error)
                is_loaded, pause = False, self._options.tick / 10
            except Exception as error:
                log.warning("%s", error, exc_info=not isinstance(error, FlowtimeError))
                self._placeholders.want([])  # A forecast would grow stale.
                is_loaded, pause = False, self._options.tick
            else:
                is_loaded, self._gates.asked_at = True, math.inf
                if not (self._intake.has_backlog or self._reports.needs_assign):
                    self._wake.wait(self._options.tick)
                pause = self.round_began_at + _SHORTEST_ROUND - time.monotonic()

    def _load(self) -> None:
        """Rebuild all state from the pool and the cluster. Every recovery is such a reload."""
        self._configure()
        self._nodes.reload(self._pool)
        self._runs.load()
        self._argo.reload()
        self._intake.reload()
        self._audited_at, self._reports.needs_assign = time.monotonic(), True
        count = len(self._runs.by_key)
        log.info("pool %s has %d of this cluster's workflows", self._pool.id, count)

    def _configure(self) -> None:
        """Set the pool up. The engine owns retries and timeouts, and only it can stop a pod."""
        sizing: dict[str, Any] = {"sizing": True} if self._options.sizing else {}
        self._pool.configure(
            dispatch="hold", retry_delay=None, max_losses=None, task_timeout=None, **sizing
        )

    def _round(self) -> None:
        is_sweeping = time.monotonic() - self._swept_at >= self._options.tick
        self._tell_pool(is_sweeping)
        if (self._reports.needs_assign or is_sweeping) and not self._options.observe:
            self._dispatcher.assign()
            if is_sweeping and not self._reports.needs_assign:  # the pool has no more room
                self._dispatcher.size(held := self._dispatcher.held())
                self._dispatcher.release_preemptors(held)
                if self._options.max_placeholders:
                    uids = {pod.uid for _, pod in held}
                    self._placeholders.want(self._dispatcher.backlog(held), held=uids)
        else:
            self._reports.needs_assign = False
            self._reports.send()
        self._intake.forget_ended()
        if is_sweeping:
            self._adoption.sweep()
            self._runs.close_idle(self._options.linger)
            if time.monotonic() - self._audited_at >= self._options.audit_every:
                self._audited_at = time.monotonic()
                self._intake.forget_refusals()
                self._runs.audit()

    def _tell_pool(self, is_sweeping: bool) -> None:
        """Send the cluster's changes. A report may name only machines and tasks that were sent."""
        self._intake.take_changes()
        self._argo.take_changes()
        for node, is_gone in self._node_watch.take():
            self._nodes.note(node, is_gone)
        adopted = self._intake.sort()
        self._dispatcher.take_back_from_gone_nodes()
        revoked = self._nodes.send(self._pool, self._threads)
        if any(revoked):
            raise OutOfStepError("a node went away with tasks on it")
        self._reports.needs_assign |= bool(revoked)
        if is_sweeping:
            self._swept_at = time.monotonic()
            self._dispatcher.sweep()
        self._reports.send_reopenings()
        self._dispatcher.follow_nodes()
        self._argo.update_runs()
        self._dispatcher.send_changes()
        self._intake.follow_adopted(adopted)
        self._reports.send_reopenings()
        self._dispatcher.send_changes()
        self._runs.clear_touched()
