"""What pods use, from the samples of the metrics API."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from flowtime_controller.cluster import Cluster, Refusals
from flowtime_controller.needs import thousandths
from flowtime_controller.objects import Fields, Pod, Quantities
from flowtime_controller.options import Options
from flowtime_formats.workflows.argo.locks import read_duration

_LEAST_COVERED = 0.5  # A run that was sampled for less than this share may have peaked unseen.
_KEPT_SECONDS = 600  # after a deleted pod's last sample, for its end to be reported


class _Name(Fields, frozen=True):
    name: str
    namespace: str


class _ContainerSample(Fields, frozen=True):
    usage: Quantities


class _Sample(Fields, frozen=True):
    """The mean cores over `window`, and the working set at its end. It has no pod's uid."""

    metadata: _Name
    timestamp: datetime
    window: str
    containers: tuple[_ContainerSample, ...] | None = None


@dataclass
class _Use:
    sampled_at: float = 0.0
    seconds: float = 0.0
    core_seconds: float = 0.0
    peak: float = 0.0


class Usage:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self._cluster = cluster
        scopes = [f"namespaces/{name}/" for name in options.namespaces] or [""]
        self._paths = [f"/apis/metrics.k8s.io/v1beta1/{scope}pods" for scope in scopes]
        self._uses: dict[str, _Use] = {}  # by uid
        self._refusals = Refusals("what pods use is not known, so no size is learnt", logging.INFO)

    def sample(self, pods: Sequence[Pod]) -> None:
        """Add the latest samples, given all of the cluster's pods."""
        running = {pod.name: pod for pod in pods if pod.spec.node_name and not pod.has_ended}
        for path in self._paths if running else ():
            try:
                for sample in self._cluster.list_all(path, _Sample)[0]:
                    if pod := running.get(f"{sample.metadata.namespace}/{sample.metadata.name}"):
                        self._add(pod, sample)
            except Exception as error:  # a credential plugin's too
                self._refusals.note(error)
        known, oldest = {pod.uid for pod in pods}, time.time() - _KEPT_SECONDS
        self._uses = {
            u: use for u, use in self._uses.items() if u in known or use.sampled_at > oldest
        }

    def _add(self, pod: Pod, sample: _Sample) -> None:
        at, seconds = sample.timestamp.timestamp(), read_duration(pod.name, sample.window)
        use = self._uses.get(pod.uid) or _Use(pod.metadata.creation_timestamp.timestamp())
        # It may have been read before, or be of an earlier pod of this name.
        if at > use.sampled_at and seconds and sample.containers:
            used = sum((thousandths(each.usage) for each in sample.containers), Counter[str]())
            use.sampled_at, use.seconds = at, use.seconds + seconds
            use.core_seconds += seconds * used["cpu"] / 1000
            use.peak = max(use.peak, used["memory"] / 1000)
            self._uses[pod.uid] = use

    def of(self, pod: Pod) -> dict[str, float] | None:
        """Give an ended pod's mean cores and peak bytes, if enough of its run was sampled."""
        use = self._uses.get(pod.uid)
        if use is None or use.seconds < _LEAST_COVERED * pod.seconds_run:
            return None
        return {"cpu": use.core_seconds / use.seconds, "memory": use.peak}
