"""Argo's Workflow objects: the graph, the branches not taken, and the end."""

import base64
import logging
import re
import zlib
from typing import Any

import msgspec
from msgspec import field

from flowtime_client.registration import key_of
from flowtime_controller.cluster import Cluster
from flowtime_controller.objects import Fields, Object
from flowtime_core.errors import FlowtimeError
from flowtime_core.records.task import TaskSpec
from flowtime_formats.workflows.argo.expansion import read_argo
from flowtime_formats.workflows.argo.names import task_of_node

log = logging.getLogger(__name__)

_LARGEST_STEPS = 64 * 2**20  # in bytes, once unpacked


def workflows_path(namespace: str | None) -> str:
    within = f"namespaces/{namespace}/" if namespace else ""
    return f"/apis/argoproj.io/v1alpha1/{within}workflows"


class Step(Fields, frozen=True):
    name: str = ""
    phase: str = ""


class Progress(Fields, frozen=True):
    phase: str = ""
    nodes: dict[str, Step] | None = None
    compressed_nodes: str = ""  # a large workflow has this in place of `nodes`


class ArgoWorkflow(Object, frozen=True):
    status: Progress = field(default_factory=Progress)

    @property
    def key(self) -> str:
        return key_of(self.metadata.namespace, "argo", self.metadata.name)

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed", "Error")

    def has_succeeded(self, step: str) -> bool:
        return Step(step, "Succeeded") in self._steps()

    def needless(self, tasks: list[str]) -> list[str]:
        """List the `tasks` that will get no pod.

        Such a task is in a step that Argo skipped or omitted, or it succeeded before `argo retry`.
        """
        if not tasks:
            return []
        passed, succeeded = set[str](), set[str]()
        for step in self._steps():
            if step.phase in ("Skipped", "Omitted", "Succeeded"):
                task = task_of_node(self.metadata.name, step.name)
                (succeeded if step.phase == "Succeeded" else passed).add(task)
        return [
            task
            for task in tasks
            if task in succeeded or (passed and not passed.isdisjoint(_enclosing(task)))
        ]

    def _steps(self) -> list[Step]:
        if not (packed := self.status.compressed_nodes):
            return list((self.status.nodes or {}).values())
        try:
            unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)  # which means gzip
            text = unpacker.decompress(base64.b64decode(packed), _LARGEST_STEPS)
            return list(msgspec.json.decode(text, type=dict[str, Step]).values())
        except (ValueError, zlib.error, msgspec.DecodeError) as error:
            log.info("the steps of %s are not gzipped JSON of up to 64 MiB: %s", self.key, error)
            return []


def _enclosing(task: str) -> list[str]:
    return [task[: end.start()] for end in re.finditer(r"[.(\[]|$", task)]


def read_graph(cluster: Cluster, namespace: str, name: str) -> tuple[list[TaskSpec], str | None]:
    """Read the tasks, if the graph is fixed, and the name that similar workflows share."""
    family = None
    try:
        document = cluster.get(f"{workflows_path(namespace)}/{name}", dict[str, Any])
        metadata = document["metadata"]
        labels = metadata.get("labels", {})
        family = (
            labels.get("workflows.argoproj.io/workflow-template")
            or labels.get("workflows.argoproj.io/cron-workflow")
            or metadata.get("generateName", "").rstrip("-")
        )
        return read_argo(document, is_run_by_argo=True).spec.task_specs(), family or None
    except FlowtimeError as error:
        log.info("the graph of %s/%s is not known: %s", namespace, name, error)
        return [], family or None
