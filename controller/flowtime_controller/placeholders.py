"""Pause pods that show an autoscaler the demand of held pods, which it cannot see itself.

They name a scheduler that does not exist, and the controller marks them `Unschedulable` itself.
If kube-scheduler saw them, it would bind one in any room that a task left, and the next pod would
have to wait for that one to be deleted or preempted.
"""

import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import msgspec

from flowtime_controller.cluster import Cluster, ClusterError, Refusals
from flowtime_controller.needs import USUAL_RESOURCES, requests_of
from flowtime_controller.objects import Pod
from flowtime_controller.options import Options
from flowtime_controller.watch import Watch

LABEL = "flowtime.io/placeholder-for"  # its value is the held pod's uid
_LOWEST_PRIORITY = -10  # Cluster Autoscaler adds no node for a pod below this
_TICKS_AFTER_REFUSAL = 30
_SCHEDULER = "flowtime-placeholder"
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "It stands for a pod that Flowtime holds for lack of room, and is never run.",
}


class Placeholders:
    """Each is made from a PodTemplate, which also owns it. So none outlives the chart's release."""

    def __init__(self, cluster: Cluster, options: Options, watch: Watch[Pod]) -> None:
        self._cluster, self._options, self._watch = cluster, options, watch
        self._wish: tuple[dict[str, Pod], Container[str] | None] = {}, None  # as given to `want`
        self._retry_at = 0.0
        self._refusals = Refusals("autoscalers may not see the held pods")

    @property
    def _path(self) -> str:
        return f"/api/v1/namespaces/{self._options.own_namespace}"

    def want(self, pods: Iterable[Pod], held: Container[str] | None = None) -> None:
        """Name the pods that need one, the most urgent first. `update` then makes them.

        `held` has the uids of all the pods that wait only for room, if those are known.
        """
        counted = ((pod.uid, pod) for pod in pods if pod.spec.priority >= _LOWEST_PRIORITY)
        self._wish = dict(islice(counted, self._options.max_placeholders)), held

    def update(self) -> None:
        """Make and delete placeholders."""
        try:
            kept, missing = self._delete_needless()
            if time.monotonic() >= self._retry_at:
                for pod in kept:
                    if not pod.is_unschedulable:  # an earlier try was cut short
                        self._mark(pod.path)
                self._make(missing)
        except Exception as error:  # a credential plugin's too
            self._refusals.note(error)
            self._retry_at = time.monotonic() + _TICKS_AFTER_REFUSAL * self._options.tick

    def _delete_needless(self) -> tuple[list[Pod], list[Pod]]:
        """Delete those that are no longer of use. List the others, and the pods that lack one."""
        pods, (wanted, held) = self._watch.all(), self._wish
        gated = (pod.uid for pod in pods if pod.is_gated)
        waiting = {uid for uid in gated if held is None or uid in held or uid in wanted}
        waiting.update(uid for uid, pod in wanted.items() if not pod.is_gated)  # yet to be made
        own = {uid: pod for pod in pods if (uid := self._stands_for(pod))}
        # One stays while its pod waits for room, so that the demand does not flicker. But one
        # that is too small may seem to fit a node where its pod does not.
        useful = [
            uid
            for uid, pod in own.items()
            if uid in waiting and not _is_smaller(pod, wanted.get(uid, pod))
        ]
        kept = useful[: self._options.max_placeholders]
        missing = [pod for uid, pod in wanted.items() if uid in waiting and uid not in own]
        for uid in own.keys() - kept:
            with _unless(404):
                self._cluster.send("DELETE", own[uid].path)
        return [own[uid] for uid in kept], missing[: self._options.max_placeholders - len(kept)]

    def _stands_for(self, pod: Pod) -> str | None:
        uid = pod.metadata.labels.get(LABEL)
        return (
            uid if uid and pod.name == f"{self._options.own_namespace}/{self._name(uid)}" else None
        )

    def _name(self, uid: str) -> str:
        return f"{self._options.placeholder_template}-{uid}"

    def _make(self, pods: list[Pod]) -> None:
        if not pods:
            return
        path = f"{self._path}/podtemplates/{self._options.placeholder_template}"
        template = self._cluster.get(path, dict[str, Any])
        for pod in pods:
            with _unless(409):
                self._cluster.send("POST", f"{self._path}/pods", self._manifest(template, pod))
                self._mark(f"{self._path}/pods/{self._name(pod.uid)}")

    def _mark(self, path: str) -> None:
        with _unless(404):
            self._cluster.patch(f"{path}/status", {"status": {"conditions": [_UNSCHEDULABLE]}})

    def _manifest(self, template: dict[str, Any], pod: Pod) -> dict[str, Any]:
        metadata, spec = template["template"].get("metadata", {}), template["template"]["spec"]
        owner = {key: template["metadata"][key] for key in ("name", "uid")}
        requests = {name: f"{amount}m" for name, amount in requests_of(pod).items()}
        # Any other request needs an equal limit.
        limits = {name: each for name, each in requests.items() if name not in USUAL_RESOURCES}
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
                "schedulerName": _SCHEDULER,
                "nodeSelector": pod.spec.node_selector,
                "affinity": {"nodeAffinity": affinity},
                "tolerations": msgspec.to_builtins(pod.spec.tolerations),
            },
        }


@contextmanager
def _unless(status: int) -> Iterator[None]:
    """Pass over a refusal that only means that the watch had not yet shown the last change."""
    try:
        yield
    except ClusterError as error:
        if error.status != status:
            raise


def _is_smaller(placeholder: Pod, pod: Pod) -> bool:
    return not requests_of(pod) <= requests_of(placeholder)
