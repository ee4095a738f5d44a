"""Lifts the gates that Flowtime does not, since a controller that has stopped lifts none."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from flowtime_client.api.workflows import TaskStatus
from flowtime_client.errors import FlowtimeError
from flowtime_client.pool import Pool
from flowtime_client.registration import GATE, REGISTERED_LABEL, airflow_run, airflow_task, key_of

log = logging.getLogger(__name__)

_REST = 300.0  # No pod is gated for this long, once the controller has left one unattended.
_TIME_TO_START = 60.0  # what a released pod is left, to be bound and to pull its image
_REQUEST_TIMEOUT = 10


class Guard:
    """`kubernetes` is a `CoreV1Api`, and `workflow_of` gives the live workflow of a run's key."""

    def __init__(
        self,
        kubernetes: Any,
        namespace: str,
        pool: Pool,
        workflow_of: Callable[[str], str | None],
        max_silence: float,
        queued_timeout: float,
    ) -> None:
        self._kubernetes, self._namespace, self._pool = kubernetes, namespace, pool
        self._workflow_of, self._max_silence = workflow_of, max_silence
        self._max_hold = max(queued_timeout - _TIME_TO_START, queued_timeout / 2) or math.inf
        self._attended_at: dict[str, float] = {}  # by the pod's uid
        self._rests_until = 0.0

    def sweep(self, answered_at: float) -> bool:
        """Release what is due, and return whether new pods may be gated.

        `answered_at` is when the follower last reached both the pool and Airflow's database.
        """
        pods, now = self._gated_pods(), time.monotonic()
        self._attended_at = {
            p.metadata.uid: self._attended_at.get(p.metadata.uid, now) for p in pods
        }
        if now - answered_at > self._max_silence:
            why = f"Flowtime has not answered for {self._max_silence:g} s"
        elif now < self._rests_until:
            why = "Flowtime's controller has lately left a pod unattended"
        else:
            self._check(pods, now)
            return now >= self._rests_until
        for pod in pods:
            self._lift(pod, why)
        return False

    def _gated_pods(self) -> list[Any]:
        pending = self._kubernetes.list_namespaced_pod(
            self._namespace,
            label_selector=f"{REGISTERED_LABEL},kubernetes_executor",
            field_selector="spec.nodeName=",
            resource_version="0",  # The API server's cache will do.
            _request_timeout=_REQUEST_TIMEOUT,
        )
        live = (pod for pod in pending.items if not pod.metadata.deletion_timestamp)
        return [pod for pod in live if GATE in _gates_of(pod)]

    def _check(self, pods: list[Any], now: float) -> None:
        tasks_of = cache(self._tasks_of)
        for pod in pods:
            uid, notes = pod.metadata.uid, pod.metadata.annotations or {}
            if time.time() - pod.metadata.creation_timestamp.timestamp() > self._max_hold:
                self._lift(pod, "Airflow's task_queued_timeout is near")
            elif len(_gates_of(pod)) > 1:  # The controller leaves it until the other gate goes.
                self._attended_at[uid] = now
            elif (silence := now - self._attended_at[uid]) > self._max_silence / 2:
                tasks = tasks_of(
                    key_of(self._namespace, "airflow", airflow_run(pod.metadata.labels))
                )
                task = tasks.get(airflow_task(notes.get("task_id", ""), notes.get("map_index", -1)))
                if task and self._waits_for_room(task):
                    self._attended_at[uid] = now
                elif silence > self._max_silence:
                    self._lift(pod, f"nothing has attended to it for {self._max_silence:g} s")
                    if task and task.state in ("blocked", "ready", "assigned"):
                        self._rests_until = now + _REST

    def _tasks_of(self, key: str) -> dict[str, TaskStatus]:
        with suppress(FlowtimeError):
            if id := self._workflow_of(key):
                return {task.id: task for task in self._pool.workflow(id).tasks}
        return {}

    def _waits_for_room(self, task: TaskStatus) -> bool:
        """Whether a controller has taken the task up, and has had no chance to release its pod."""
        if task.reason == "limit":  # There is room, but it may be kept for a larger task.
            with suppress(FlowtimeError):
                return any(one.state == "running" for one in self._pool.assignments())
        return task.reason in ("busy", "backoff", "max_running", "holds")

    def _lift(self, pod: Any, why: str) -> None:
        name, path = pod.metadata.name, f"/spec/schedulingGates/{_gates_of(pod).index(GATE)}"
        patch = [
            {"op": "test", "path": f"{path}/name", "value": GATE},
            {"op": "remove", "path": path},
        ]
        try:
            self._kubernetes.patch_namespaced_pod(
                name, self._namespace, patch, _request_timeout=_REQUEST_TIMEOUT
            )
        except Exception as error:  # The controller may have been first. The next sweep will tell.
            log.info("Flowtime's plugin did not release pod %s: %s", name, error)
        else:
            log.warning("Pod %s is left to kube-scheduler: %s", name, why)


def _gates_of(pod: Any) -> list[str]:
    return [gate.name for gate in pod.spec.scheduling_gates or ()]
