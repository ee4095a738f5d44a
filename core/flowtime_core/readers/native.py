"""Flowtime's own format: the body of `POST /workflows`, as JSON or YAML. Nothing is forgiven."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.bounds import check_task_count
from flowtime_core.readers.json_document import convert
from flowtime_core.readers.result import WorkflowFile, missing_runtime_warning
from flowtime_core.specs import OnFailure, TaskSpec, WorkflowSpec, build_workflow

Labels = dict[str, str | list[str]]


class NativeTask(Struct, forbid_unknown_fields=True, gc=False):
    """Every scalar of YAML arrives as text. In JSON, the only numbers in text are `resources`."""

    id: str
    runtime: float | str | None = None
    type: str | None = None
    parents: list[str] | None = None
    requires: Labels | None = None
    resources: dict[str, int | float | str] | None = None
    input_bytes: dict[str, float | str] | None = None
    runtimes: dict[str, float | str] | None = None
    avoids: Labels | None = None
    tolerates: list[str] | None = None
    max_attempts: int | float | str | None = None
    paused: bool | str | None = None
    after: dict[str, str] | None = None
    allow_failure: bool | str | None = None
    exit_handler: bool | str | None = None


class NativeWorkflow(Struct, kw_only=True):
    tasks: list[NativeTask]
    on_failure: OnFailure = "continue"
    priority: int | float | str | None = None
    group: str | None = None
    type: str | None = None


class _Document(NativeWorkflow, forbid_unknown_fields=True):
    id: str | None = None
    open: bool | str | None = None


def read_native(document: dict[str, Any], *, from_yaml: bool) -> WorkflowFile:
    check_task_count(document.setdefault("tasks", []))
    if (on_failure := document.get("on_failure", "continue")) not in ("continue", "cancel"):
        raise InvalidInputError(f"on_failure {quoted(on_failure)} must be 'continue' or 'cancel'")
    native = convert(document, _Document)
    if native.id is not None:
        limits.check_id("workflow", native.id)
    is_open = _flag("open", native.open, from_yaml)
    spec = build_native(native, from_yaml=from_yaml, may_be_empty=is_open)
    paused = tuple(t.id for t in native.tasks if _task_flag(t, "paused", t.paused, from_yaml))
    file = WorkflowFile(spec, "native", missing_runtime_warning(spec), native.id)
    file.is_open, file.paused = is_open, paused
    return file


def build_native(
    workflow: NativeWorkflow, *, from_yaml: bool = False, may_be_empty: bool = False
) -> WorkflowSpec:
    tasks = [task_spec(task, from_yaml=from_yaml) for task in workflow.tasks]
    priority = _whole_number("priority", workflow.priority or 0, from_yaml)
    return build_workflow(
        tasks,
        workflow.on_failure,
        priority,
        workflow.group,
        workflow.type,
        may_be_empty=may_be_empty,
    )


def task_spec(task: NativeTask, *, from_yaml: bool = False) -> TaskSpec:
    attempts, sizes, runtimes = task.max_attempts, task.input_bytes, task.runtimes
    if attempts is not None:
        attempts = _whole_number(f"task {quoted(task.id)}: max_attempts", attempts, from_yaml)
    return TaskSpec(
        task.id,
        None if task.runtime is None else _seconds(task, task.runtime, from_yaml),
        task.type,
        task.parents or (),
        task.requires or {},
        task.resources,
        {name: _bytes(task, size, from_yaml) for name, size in sizes.items()} if sizes else None,
        {kind: _seconds(task, s, from_yaml) for kind, s in runtimes.items()} if runtimes else None,
        task.avoids,
        task.tolerates or (),
        attempts,
        task.after,
        _task_flag(task, "allow_failure", task.allow_failure, from_yaml),
        _task_flag(task, "exit_handler", task.exit_handler, from_yaml),
    )


def write_workflow(spec: WorkflowSpec) -> bytes:
    """Native JSON, from which `read_workflow` gives the same workflow back."""
    return msgspec.json.encode(native_fields(spec))


def native_fields(spec: WorkflowSpec) -> dict[str, object]:
    chosen = {"priority": spec.priority, "group": spec.group, "type": spec.type}
    given = {name: value for name, value in chosen.items() if value}
    return {"on_failure": spec.on_failure, **given, "tasks": spec.tasks()}


def _seconds(task: NativeTask, runtime: float | str, from_yaml: bool) -> float:
    if not isinstance(runtime, str):
        return runtime
    if from_yaml:
        with suppress(ValueError):
            return float(runtime)
    raise InvalidInputError(
        f"task {quoted(task.id)}: runtime {quoted(runtime)} must be a finite number of seconds, "
        "written like 12.5",
        code="invalid_runtime",
    )


def _bytes(task: NativeTask, size: float | str, from_yaml: bool) -> float:
    if not isinstance(size, str):
        return size
    if from_yaml:
        with suppress(ValueError):
            return float(size)
    raise InvalidInputError(
        f"task {quoted(task.id)}: input_bytes {quoted(size)} must be a number of bytes, "
        "written like 1500000 or 1.5e6"
    )


def _task_flag(task: NativeTask, name: str, given: bool | str | None, from_yaml: bool) -> bool:
    return _flag(f"task {quoted(task.id)}: {name}", given, from_yaml) if given else False


def _flag(what: str, given: bool | str | None, from_yaml: bool) -> bool:
    if not isinstance(given, str):
        return bool(given)
    if from_yaml and given.lower() in ("true", "false"):
        return given.lower() == "true"
    raise InvalidInputError(f"{what} {quoted(given)} must be true or false")


def _whole_number(what: str, given: float | str, from_yaml: bool) -> int:
    if from_yaml or not isinstance(given, str):
        with suppress(ValueError, OverflowError):
            if (number := float(given)).is_integer():
                return int(number)
    raise InvalidInputError(f"{what} {quoted(given)} must be a whole number, written like 3")
