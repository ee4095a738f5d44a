"""Argo Workflows that have run, as `kubectl get` and `argo get` print them, alone or in a list."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import field
from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.task import TaskSpec
from flowtime_formats.documents.json_document import convert, parse_json
from flowtime_formats.documents.text import decode, located
from flowtime_formats.documents.yaml_document import parse_yaml
from flowtime_formats.history.argo_nodes import Graph, Node
from flowtime_formats.history.runs import FAILED, NoRunError, Notes, Run, build_run, with_parents
from flowtime_formats.workflows.argo.documents import Document, Found, Templates
from flowtime_formats.workflows.argo.locks import read_parallelism
from flowtime_formats.workflows.argo.manifest import (
    Container,
    Fields,
    Manifest,
    Metadata,
    Resources,
    Spec,
    Template,
    TemplateUse,
)
from flowtime_formats.workflows.argo.names import task_of_node
from flowtime_formats.workflows.argo.pods import Pods
from flowtime_formats.workflows.argo.scope import Budget, NoFixedGraphError, Scope

FORMAT = "argo"

_UNDER_WAY = ("Pending", "Running")
_LAST_NAME = re.compile(r"([\w-]{1,256})(?:\([^()]*\))*$")

_NO_USE = "Argo does not record what pods used, so its tasks cannot be sized."
_PENDING = "An Argo task's runtime includes the time that its pod was pending."
_NO_TEMPLATE = "Pods with no known request, since their template is missing (--templates): {:,}."
_NOT_READ = "Pods for which {what}: {{:,}}."
_UNLIMITED = "Runs with locks or a template's parallelism, which the replay does not apply: {:,}."


class _Status(Fields):
    phase: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    nodes: dict[str, Node] | None = None
    compressed_nodes: str | None = None
    offload_node_status_version: str | None = None


class _Record(Fields):
    status: _Status
    metadata: Metadata = field(default_factory=Metadata)


class _PatchedContainer(Container):
    name: str = ""


class _Patch(Fields):
    containers: list[_PatchedContainer] = []


def workflows_among(documents: Sequence[object]) -> list[Document]:
    """Find the Workflows with a status. Argo's own command may leave out their kind."""
    found: list[Any] = []
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else document
        found += items if isinstance(items, list) else [document]
    return [
        one
        for one in found
        if isinstance(one, dict)
        and one.get("kind") in ("Workflow", None)
        and isinstance(one.get("metadata"), dict)
        and isinstance(one.get("status"), dict)
    ]


def read_run(workflow: Document, libraries: Sequence[Document] = ()) -> Run:
    """Read what ran, or raise `NoRunError` if it has not ended or no pod succeeded."""
    name = str(workflow["metadata"].get("name") or "")
    with located(f"the workflow {quoted(name)}"):
        status = convert(workflow, _Record).status
        nodes = _nodes_of(status)
        graph = Graph(nodes)
        pods = _Pods(workflow, libraries, nodes)
        tasks = [
            pods.task(name, node) if node else TaskSpec("join", noop=True) for node in graph.tasks
        ]
        times = [time for one in nodes.values() for time in (one.started_at, one.finished_at)]
        seconds = [time.timestamp() for time in times if time]
        began = status.started_at.timestamp() if status.started_at else min(seconds)
        ended = status.finished_at.timestamp() if status.finished_at else max(seconds)
        failed = sum(one.type == "Pod" and one.phase != "Succeeded" for one in nodes.values())
        notes = {_PENDING: 1, _NO_USE: 1, FAILED: failed, **pods.notes()}
        run = build_run(FORMAT, with_parents(tasks, graph.parents), began, ended - began, notes)
        return run._replace(spec=run.spec.with_options(**pods.options()))


def _nodes_of(status: _Status) -> dict[str, Node]:
    if status.phase in _UNDER_WAY:
        raise NoRunError(f"it has not finished: it is {status.phase}")
    if status.finished_at and not (status.phase or status.started_at):  # These come last.
        raise InvalidInputError("its status has no phase and no startedAt, so it is cut short")
    nodes = status.nodes or {}
    if status.compressed_nodes and not nodes:
        with located("status.compressedNodes"):
            try:
                packed = base64.b64decode(status.compressed_nodes)
            except ValueError:
                raise InvalidInputError("it is not base64; the file may be cut short") from None
            nodes = convert(parse_json(decode(packed)[0]), dict[str, Node])
    if status.offload_node_status_version and not nodes:
        raise InvalidInputError(
            "Argo keeps its nodes in a database; save it with `argo get NAME -o json`"
        )
    if not nodes:
        raise NoRunError("it has no status.nodes; save it with `argo get NAME -o json`")
    if not status.phase and any(node.phase in _UNDER_WAY for node in nodes.values()):
        raise NoRunError("it has not finished: some of its nodes still run")
    if not any(node.type == "Pod" and node.is_task for node in nodes.values()):
        raise NoRunError("it has no finished task: no pod ran and succeeded")
    return nodes


class _Pods:
    """Finds what each pod asked for, from its template and the inputs that it really had."""

    def __init__(
        self, workflow: Document, libraries: Sequence[Document], nodes: dict[str, Node]
    ) -> None:
        manifest = convert({**workflow, "spec": workflow.get("spec") or {}}, Manifest)
        try:
            self._templates = Templates(manifest, libraries)
        except NoFixedGraphError:
            own = replace(manifest.spec, workflow_template_ref=None)
            self._templates = Templates(replace(manifest, spec=own), libraries)
        self._spec: Spec = self._templates.spec
        given = self._spec.arguments.by_name if self._spec.arguments else {}
        values = {f"workflow.parameters.{name}": one.value for name, one in given.items()}
        self._scope, self._nodes = Scope(Budget(), values), nodes
        self._pods = Pods(replace(self._spec, pod_spec_patch=None))
        self._without_template = 0
        self._has_limits = bool(self._spec.synchronization)

    def task(self, workflow: str, node: Node) -> TaskSpec:
        id, (start, end) = task_of_node(workflow, node.name), node.span
        name = (node.template_ref.template if node.template_ref else node.template_name) or None
        if node.type != "Pod":
            return TaskSpec(id, end - start, name, noop=True)
        boundary = self._nodes.get(node.boundary_id)
        around = self._template_of(boundary, None) if boundary else None
        if not (found := self._template_of(node, around)):
            self._without_template += 1
            return TaskSpec(id, end - start, name)
        caller = around.template if around else None
        self._has_limits |= any(
            one and (one.synchronization or one.parallelism is not None)
            for one in (found.template, caller)
        )
        scope = self._scope.entering(node.inputs or found.template.inputs, None)
        task = self._pods.task(id, found.name, self._patched(found.template, scope), caller, scope)
        return replace(task, runtime=end - start)

    def options(self) -> dict[str, Any]:
        return {
            "priority": self._scope.whole_number("priority", self._spec.priority or 0),
            "max_running": read_parallelism(self._spec.parallelism, self._scope) or None,
        }

    def notes(self) -> Notes:
        notes = Counter({_NO_TEMPLATE: self._without_template, _UNLIMITED: int(self._has_limits)})
        for what, tasks in self._pods.left_out.items():
            if not what.startswith("is a daemon"):  # That advice is for a workflow yet to run.
                notes[_NOT_READ.format(what=what)] = len(tasks)
        return notes

    def _template_of(self, node: Node, around: Found | None) -> Found | None:
        if node.template_name or node.template_ref:
            is_local = not node.template_scope.startswith(("namespaced/", "cluster/"))
            use = TemplateUse(template=node.template_name, template_ref=node.template_ref)
            with suppress(InvalidInputError):
                library = "" if is_local else f"{node.template_scope}/"
                return self._templates.find(use, library, self._scope)
        elif around and (own := _LAST_NAME.search(node.name[-4 * limits.MAX_TEXT_LENGTH :])):
            for call in around.template.calls:
                if call.name == own[1] and call.inline:
                    return Found(call.inline, call.name, around.library)
        return None

    def _patched(self, template: Template, scope: Scope) -> Template:
        """Apply what a podSpecPatch asks for the main container, the usual way to vary requests."""
        kind = "script" if template.script else "container"
        if not (main := getattr(template, kind)):
            return template
        for patch in filter(None, (self._spec.pod_spec_patch, template.pod_spec_patch)):
            if (text := scope.resolve(patch)) is None:
                return replace(template, pod_spec_patch=patch)
            with located("podSpecPatch"):
                containers = [c for d in parse_yaml(text) for c in convert(d, _Patch).containers]
            for new in (one.resources for one in containers if one.name == "main"):
                old, new = main.resources or Resources(), new or Resources()
                requests = (old.requests or {}) | (new.requests or {})
                main = Container(Resources(requests, (old.limits or {}) | (new.limits or {})))
        return replace(template, pod_spec_patch=None, **{kind: main})
