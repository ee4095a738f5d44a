"""Flowtime's own format: the body of `POST /workflows`, as JSON or YAML. It is read strictly."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, inspect

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.controls import Controls, control_fields
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import OnFailure, WorkflowSpec, build_workflow
from flowtime_formats.documents.bounds import check_task_count
from flowtime_formats.documents.json_document import convert
from flowtime_formats.workflows.result import (
    CommandLine,
    WorkflowFile,
    missing_runtime_warning,
    warning_about,
)

T = TypeVar("T", bound=Struct)

_HOW_TO_WRITE = {
    float: "a finite number, written like 12.5 or 1.5e6",
    int: "a whole number, written like 3",
    bool: "true or false",
}
_NOT_IN_A_COMMAND = re.compile(r"[\0\ud800-\udfff]")


class NativeTask(TaskSpec, frozen=True, gc=False):
    paused: bool = False
    command: CommandLine | None = None


class NativeWorkflow(Controls, frozen=True, kw_only=True):
    tasks: list[NativeTask]
    on_failure: OnFailure = "continue"
    group: str | None = None
    type: str | None = None

    def spec(self, *, may_be_empty: bool = False) -> WorkflowSpec:
        options = {"group": self.group, "type": self.type, **control_fields(self)}
        return build_workflow(self.tasks, self.on_failure, may_be_empty=may_be_empty, **options)


class _Document(NativeWorkflow, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str | None = None
    open: bool = False


def read_native(document: dict[str, Any], *, from_yaml: bool) -> WorkflowFile:
    check_task_count(document.setdefault("tasks", []))
    if (on_failure := document.get("on_failure", "continue")) not in ("continue", "cancel"):
        raise InvalidInputError(f"on_failure {quoted(on_failure)} must be 'continue' or 'cancel'")
    native = convert_native(document, _Document, from_yaml=from_yaml)
    if native.id is not None:
        limits.check_id("workflow", native.id)
    spec = native.spec(may_be_empty=native.open)
    paused = tuple(task.id for task in native.tasks if task.paused)
    warnings = missing_runtime_warning(spec)
    commands = {task.id: _command(task) for task in native.tasks if task.command is not None}
    pasted = [id for id, command in commands.items() if "\xa0" in "".join(command)]
    warnings += warning_about("a no-break space in `command`, which is not read as a space", pasted)
    return WorkflowFile(spec, "native", warnings, native.id, native.open, paused, commands)


def _command(task: NativeTask) -> CommandLine:
    """A refusal never quotes the command, which may hold a secret."""
    words = [task.command] if isinstance(task.command, str) else task.command
    if task.noop:
        fault = "is a noop, which runs nowhere, so it cannot have a `command`"
    elif not (task.command and words and words[0].strip()):
        fault = "has an empty `command`"
    elif any(map(_NOT_IN_A_COMMAND.search, words)):
        fault = "has a NUL or half of a surrogate pair in its `command`"
    else:
        return task.command
    raise InvalidInputError(f"task {quoted(task.id)} {fault}")


def convert_native(document: dict[str, Any], kind: type[T], *, from_yaml: bool = False) -> T:
    """Check a parsed workflow against `kind`, a `NativeWorkflow`. The document is changed."""
    if not from_yaml:
        with suppress(InvalidInputError):  # Most JSON has the right types as it stands.
            return convert(document, kind)
    tasks = document.get("tasks")
    for task in tasks if isinstance(tasks, list) else ():
        if isinstance(task, dict):
            _read_scalars(task, NativeTask, from_yaml)
    _read_scalars(document, kind, from_yaml)
    return convert(document, kind)


def write_workflow(spec: WorkflowSpec) -> bytes:
    """Native JSON, from which `read_workflow` gives the same workflow back."""
    return msgspec.json.encode(native_fields(spec))


def native_fields(spec: WorkflowSpec) -> dict[str, Any]:
    return {"on_failure": spec.on_failure, **spec.options(), "tasks": spec.task_specs()}


def _read_scalars(fields: dict[str, Any], kind: type[Struct], from_yaml: bool) -> None:
    """Give numbers and flags their types, and drop the optional fields that are null.

    Every scalar of YAML arrives as text, so that an id such as 007 stays as it was written.
    """
    scalars, optional = _layout(kind)
    for name, value in tuple(fields.items()):
        if value is None:
            if name in optional:
                del fields[name]
        elif (scalar := scalars.get(name)) and type(value) is not scalar:
            try:
                fields[name] = _read(value, scalar, from_yaml)
            except ValueError as error:
                owner = f"task {quoted(fields.get('id'))}: " if kind is NativeTask else ""
                raise InvalidInputError(
                    f"{owner}{name} {quoted(error.args[0])} must be {_HOW_TO_WRITE[scalar]}",
                    code="invalid_runtime" if name in ("runtime", "runtimes") else "invalid_input",
                ) from None


def _read(value: object, scalar: type, from_yaml: bool) -> object:
    """Read a value, or each value of a mapping. A ValueError carries the one at fault."""
    if isinstance(value, dict):
        return {key: _read(each, scalar, from_yaml) for key, each in value.items()}
    if not (isinstance(value, str) or (scalar is int and isinstance(value, float))):
        return value  # if its type is wrong, `convert` says so
    try:
        if from_yaml or not isinstance(value, str):
            if scalar is bool:
                return {"true": True, "false": False}[str(value).lower()]
            if (number := float(value)).is_integer() or scalar is float:
                return scalar(number)
    except (KeyError, ValueError):
        pass
    raise ValueError(value)


@cache
def _layout(kind: type[Struct]) -> tuple[dict[str, type], set[str]]:
    """Give the fields that hold numbers or flags, with their types, and the optional fields."""
    fields = msgspec.structs.fields(kind)
    scalars = {field.name: _scalar_in(inspect.type_info(field.type)) for field in fields}
    optional = {field.name for field in fields if not field.required}
    return {name: scalar for name, scalar in scalars.items() if scalar}, optional


def _scalar_in(info: inspect.Type) -> type | None:
    match info:
        case inspect.UnionType(types=(only, inspect.NoneType())):
            return _scalar_in(only)
        case inspect.DictType(value_type=values):
            return _scalar_in(values)
    return {inspect.FloatType: float, inspect.IntType: int, inspect.BoolType: bool}.get(type(info))
