"""Elects one leader among the replicas, by a Lease. No two machines' clocks are compared.

The Kubernetes client's `leaderelection` blocks its caller, and gives up once it has lost the lead.
This one runs in a thread and stands again. The controller can ask `is_leading` before it acts,
and a leader resigns as it exits, so that the next need not wait for the lease to run out.
"""

import logging
import socket
import threading
import time
import uuid
from datetime import UTC, datetime
from typing import Any

import msgspec

from flowtime_controller.cluster import Cluster, ClusterError
from flowtime_controller.names import object_name

log = logging.getLogger(__name__)

_LONGEST_PERIOD = 2.0


class Election:
    def __init__(self, cluster: Cluster, namespace: str, pool: str, seconds: int) -> None:
        self._cluster, self._seconds = cluster, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = object_name(pool, "leader")
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._seen: tuple[object, float] = (None, 0.0)  # the lease, and since when it is the same
        self._ours: dict[str, Any] = {}
        self._renewed_at = -float("inf")
        self._period, self._is_over = min(seconds / 7, _LONGEST_PERIOD), threading.Event()
        self._campaigner = threading.Thread(target=self._keep_campaigning, daemon=True)

    def __enter__(self) -> None:
        self.stand()  # a wrong address or a missing right ends the command at once
        self._campaigner.start()
        log.info("standing for leader")

    def __exit__(self, *exception: object) -> None:
        """Resigns, so that another replica need not wait for the lease to run out."""
        self._is_over.set()
        self._campaigner.join(self._seconds)  # A renewal in flight would make this write conflict.
        if self.is_leading:
            self._write(self._ours, "")

    @property
    def is_leading(self) -> bool:
        """Whether this replica leads. One that cannot renew stops well before another may start."""
        return time.monotonic() - self._renewed_at < self._seconds * 2 / 3

    def stand(self) -> None:
        """Take the lease if it is free, or renew it."""
        began = time.monotonic()
        try:
            lease = self._cluster.get(f"{self._leases}/{self._name}", dict[str, Any])
        except ClusterError as error:
            if error.status != 404:
                raise
            lease = {"metadata": {"name": self._name}, "spec": {}}
        spec = lease["spec"]
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        is_live = time.monotonic() - self._seen[1] < spec.get("leaseDurationSeconds", 0)
        if is_live and spec.get("holderIdentity") not in (None, "", self._identity):
            self._renewed_at = -float("inf")
        elif self._write(lease, self._identity):
            self._renewed_at = began

    def _keep_campaigning(self) -> None:
        while not self._is_over.wait(self._period):
            try:
                self.stand()
            except Exception as error:  # a credential plugin's too
                log.warning("%s", error)

    def _write(self, lease: dict[str, Any], holder: str) -> bool:
        """Write the lease. Return False if another replica wrote it first."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._seconds, "renewTime": now}
        exists = "resourceVersion" in lease["metadata"]
        where = ("PUT", f"{self._leases}/{self._name}") if exists else ("POST", self._leases)
        try:
            self._ours = msgspec.json.decode(self._cluster.send(*where, lease | {"spec": spec}))
        except ClusterError as error:
            if error.status != 409:
                raise
            return False
        return True
