"""Pause pods that show an autoscaler the demand of held pods, which it cannot see itself."""

import logging
import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec

from flowtime_controller.cluster import Cluster, ClusterError
from flowtime_controller.needs import requests_of
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options

log = logging.getLogger(__name__)

LABEL = "flowtime.io/placeholder-for"  # its value is the held pod's uid
_LOWEST_PRIORITY = -10  # Cluster Autoscaler adds no node for a pod below this
_SHARED = ("cpu", "memory", "ephemeral-storage")  # any other request needs an equal limit
_TICKS_AFTER_REFUSAL = 30


class Placeholders:
    """Each is made from a PodTemplate, which also owns it. So none outlives the chart's release."""

    def __init__(self, cluster: Cluster, options: Options) -> None:
        self._cluster, self._options = cluster, options
        self._wanted: list[str] = []  # the uids of held pods
        self._retry_at = 0.0
        self._refusals: set[object] = set()  # the kinds that have been logged

    @property
    def _path(self) -> str:
        return f"/api/v1/namespaces/{self._options.own_namespace}"

    def want(self, pods: Iterable[Pod]) -> None:
        """Name the pods that need one, the most urgent first. `update` then makes them."""
        counted = (pod.uid for pod in pods if pod.spec.priority >= _LOWEST_PRIORITY)
        self._wanted = list(islice(counted, self._options.max_placeholders))

    def update(self, pods: Sequence[Pod]) -> None:
        """Make and delete placeholders, given all of the cluster's pods."""
        try:
            missing = self._delete_needless(pods)
            if missing and time.monotonic() >= self._retry_at:
                self._make(missing)
        except Exception as error:  # a credential plugin's too
            kind = error.status if isinstance(error, ClusterError) else type(error)
            if kind not in self._refusals:
                log.warning("autoscalers may not see the held pods: %s", error)
            self._refusals.add(kind)
            self._retry_at = time.monotonic() + _TICKS_AFTER_REFUSAL * self._options.tick

    def _delete_needless(self, pods: Sequence[Pod]) -> list[Pod]:
        """Delete those that are no longer of use, and list the pods that lack one."""
        gated = {pod.uid: pod for pod in pods if pod.is_gated}
        own = {uid: pod for pod in pods if (uid := self._stands_for(pod))}
        # A released pod may be unable to preempt, so its node is cleared for it.
        needed = {
            pod.status.nominated_node_name
            for pod in pods
            if pod.status.nominated_node_name and not (pod.spec.node_name or pod.has_ended)
        }
        # One stays for as long as its pod is held, so that the demand does not flicker.
        useful = [
            uid
            for uid, pod in own.items()
            if uid in gated and not pod.has_ended and pod.spec.node_name not in needed
        ]
        kept = useful[: self._options.max_placeholders]
        missing = [gated[uid] for uid in self._wanted if uid in gated and uid not in own]
        for uid in own.keys() - kept:
            self._send("DELETE", own[uid].path, {"gracePeriodSeconds": 0}, harmless=404)
        return missing[: self._options.max_placeholders - len(kept)]

    def _stands_for(self, pod: Pod) -> str | None:
        uid = pod.metadata.labels.get(LABEL)
        return (
            uid if uid and pod.name == f"{self._options.own_namespace}/{self._name(uid)}" else None
        )

    def _name(self, uid: str) -> str:
        return f"{self._options.placeholder_template}-{uid}"

    def _make(self, pods: list[Pod]) -> None:
        path = f"{self._path}/podtemplates/{self._options.placeholder_template}"
        template = self._cluster.get(path, dict[str, Any])
        for pod in pods:
            self._send("POST", f"{self._path}/pods", self._manifest(template, pod), harmless=409)

    def _send(self, method: str, path: str, body: object, harmless: int) -> None:
        try:
            self._cluster.send(method, path, body)
        except ClusterError as error:
            if error.status != harmless:  # the watch had not yet shown the last change
                raise

    def _manifest(self, template: dict[str, Any], pod: Pod) -> dict[str, Any]:
        metadata, spec = template["template"].get("metadata", {}), template["template"]["spec"]
        owner = {key: template["metadata"][key] for key in ("name", "uid")}
        requests = {name: f"{amount}m" for name, amount in requests_of(pod).items()}
        limits = {name: amount for name, amount in requests.items() if name not in _SHARED}
        container = spec["containers"][0] | {"resources": {"requests": requests, "limits": limits}}
        affinity = msgspec.to_builtins(pod.spec.affinity.node_affinity)
        if not pod.spec.affinity.node_affinity.required.node_selector_terms:
            del affinity["requiredDuringSchedulingIgnoredDuringExecution"]  # it may not be empty
        return {
            "metadata": {
                "name": self._name(pod.uid),
                "labels": metadata.get("labels", {}) | {LABEL: pod.uid},
                "annotations": metadata.get("annotations", {}) | {"flowtime.io/pod": pod.name},
                "ownerReferences": [{"apiVersion": "v1", "kind": "PodTemplate", **owner}],
            },
            "spec": spec
            | {
                "containers": [container],
                "nodeSelector": pod.spec.node_selector,
                "affinity": {"nodeAffinity": affinity},
                "tolerations": msgspec.to_builtins(pod.spec.tolerations),
            },
        }
