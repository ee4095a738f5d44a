"""Gates the executor's pods while the follower vouches for Flowtime, and keeps the follower up.

Every Airflow process imports this before Airflow is ready, so it imports little.
"""

import atexit
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from airflow.policies import hookimpl

from flowtime_client.registration import GATE, REGISTERED_LABEL

log = logging.getLogger(__name__)

OUTCOME_VARIABLE = "FLOWTIME_OUTCOME_FILE"

_PERMIT_SECONDS = 10.0
_RESTART_SECONDS = 10.0

# The follower touches this file for as long as gating is safe. Only a scheduler has one.
_permit: Path | None = None


def start_follower() -> None:
    """Start the follower, once. It is a process, because the scheduler forks and threads do not."""
    global _permit
    if _permit is None and os.environ.get("FLOWTIME_URL"):
        _permit = Path(tempfile.mkdtemp(prefix="flowtime-")) / "permit"
        is_stopping = threading.Event()
        atexit.register(is_stopping.set)
        threading.Thread(target=_keep_running, args=[_permit, is_stopping], daemon=True).start()


def _keep_running(permit: Path, is_stopping: threading.Event) -> None:
    command = [sys.executable, "-m", "flowtime_client.airflow.follower", permit, str(os.getpid())]
    # It ends with 0 when it has nothing to do, or when the scheduler stops.
    while subprocess.call([str(word) for word in command], stdin=subprocess.DEVNULL):
        if is_stopping.wait(_RESTART_SECONDS):
            return


@hookimpl
def pod_mutation_hook(pod: Any) -> None:
    try:
        if _permit and "kubernetes_executor" in pod.metadata.labels:
            _mark(pod, _permit)
    except Exception:  # Airflow would fail the task.
        log.exception("Flowtime could not mark a pod, which runs without it")


def _mark(pod: Any, permit: Path) -> None:
    from airflow.configuration import conf
    from kubernetes.client import V1EnvVar, V1PodSchedulingGate

    # The follower watches no other namespace, so it could not lift a gate there.
    if pod.metadata.namespace != conf.get("kubernetes_executor", "namespace"):
        return
    pod.metadata.labels[REGISTERED_LABEL] = "true"
    worker = pod.spec.containers[0]
    if worker.termination_message_policy != "FallbackToLogsOnError":  # it needs an empty file
        path = worker.termination_message_path or "/dev/termination-log"
        worker.env = [*(worker.env or ()), V1EnvVar(name=OUTCOME_VARIABLE, value=path)]
    gates = pod.spec.scheduling_gates or []
    # The API server refuses a gated pod that names its node, or has the same gate twice.
    can_be_gated = not pod.spec.node_name and all(gate.name != GATE for gate in gates)
    is_kube_schedulers = pod.spec.scheduler_name in (None, "default-scheduler")
    if can_be_gated and is_kube_schedulers and _is_fresh(permit):
        pod.spec.scheduling_gates = [*gates, V1PodSchedulingGate(name=GATE)]


def _is_fresh(permit: Path) -> bool:
    try:
        return time.time() - permit.stat().st_mtime < _PERMIT_SECONDS
    except FileNotFoundError:
        return False
