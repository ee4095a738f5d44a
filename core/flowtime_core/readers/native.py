"""Flowtime's own format: the body of `POST /workflows`, as JSON or YAML. Nothing is forgiven."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.bounds import check_task_count
from flowtime_core.readers.json_document import convert
from flowtime_core.readers.result import WorkflowFile, missing_runtime_warning
from flowtime_core.specs import OnFailure, TaskSpec, WorkflowSpec, build_workflow


class NativeTask(Struct, forbid_unknown_fields=True, gc=False):
    id: str
    runtime: float | str | None = None  # text only from YAML
    type: str | None = None
    parents: list[str] | None = None
    requires: dict[str, str] | None = None


class _Document(Struct, forbid_unknown_fields=True):
    tasks: list[NativeTask]
    id: str | None = None
    on_failure: OnFailure = "continue"


def read_native(document: dict[str, Any], *, from_yaml: bool) -> WorkflowFile:
    check_task_count(document["tasks"])
    if (on_failure := document.get("on_failure", "continue")) not in ("continue", "cancel"):
        raise InvalidInputError(f"on_failure {quoted(on_failure)} must be 'continue' or 'cancel'")
    native = convert(document, _Document)
    if native.id is not None:
        limits.check_id("workflow", native.id)
    spec = build_native(native.tasks, native.on_failure, from_yaml=from_yaml)
    return WorkflowFile(spec, "native", missing_runtime_warning(spec), native.id)


def build_native(
    tasks: Sequence[NativeTask], on_failure: OnFailure, *, from_yaml: bool = False
) -> WorkflowSpec:
    specs = [
        TaskSpec(
            task.id,
            _number(task.id, task.runtime, from_yaml)
            if isinstance(task.runtime, str)
            else task.runtime,
            task.type,
            task.parents or (),
            task.requires or {},
        )
        for task in tasks
    ]
    return build_workflow(specs, on_failure)


def write_workflow(spec: WorkflowSpec) -> bytes:
    """Native JSON, from which `read_workflow` gives the same workflow back."""
    return msgspec.json.encode(native_fields(spec))


def native_fields(spec: WorkflowSpec) -> dict[str, object]:
    return {"on_failure": spec.on_failure, "tasks": spec.tasks()}


def _number(task: str, runtime: str, from_yaml: bool) -> float:
    if from_yaml:
        try:
            return float(runtime)
        except ValueError:
            pass
    raise InvalidInputError(
        f"task {quoted(task)}: runtime {quoted(runtime)} must be a finite number of seconds, "
        "written like 12.5",
        code="invalid_runtime",
    )
