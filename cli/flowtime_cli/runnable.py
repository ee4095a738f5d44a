"""A workflow file as `flowtime run` takes it."""

import re
import secrets
import time
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from flowtime_cli.printing import counted, say
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.limits import MAX_TEXT_LENGTH
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.text import located, shown
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_formats.workflows.result import CommandLine, WorkflowFile, missing_runtime_warning

_MOST_OWN_TYPES = 1000  # more would push what other workflows taught out of the pool


class Runnable(NamedTuple):
    id: str  # new for each run, since a pool takes a known id for a repeat and starts nothing
    spec: WorkflowSpec
    commands: Mapping[str, CommandLine]


def read_runnable(path: Path, options: Mapping[str, Any]) -> Runnable:
    file = read_workflow_file(path)
    with located(shown(path)):
        _check(file)
    expected = missing_runtime_warning(file.spec)
    for warning in file.warnings:
        if warning not in expected:
            say(f"{shown(path)}: {warning}", err=True)
    name = file.id or re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-_") or "run"
    id = f"{name[:80]}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    spec = _with_types(file.spec, file.id or f"{name}@{_place(path)}")
    return Runnable(id, spec.with_options(**options), file.commands)


def _place(path: Path) -> str:
    """A digest of where the file is, as many projects have a pipeline.yaml. A pipe is nowhere."""
    return sha256(bytes(path.resolve() if path.is_file() else Path.cwd())).hexdigest()[:8]


def _check(file: WorkflowFile) -> None:
    if file.format != "native":
        raise InvalidInputError(
            f"it is in the format {quoted(file.format)}, and only a native workflow has commands"
        )
    if file.is_open:
        raise InvalidInputError("it is `open`, so the run would never end")
    if file.paused:
        raise InvalidInputError(f"task {quoted(file.paused[0])} is `paused`, so it would never run")
    lacking = [task.id for task in file.spec.tasks if not (task.noop or task.id in file.commands)]
    if lacking:
        others = f" (and {counted(len(lacking) - 1, 'other')})" if lacking[1:] else ""
        raise InvalidInputError(
            f"task {quoted(lacking[0])}{others} has no `command`; "
            "give it one, or `noop: true` if it has nothing to run"
        )


def _with_types(spec: WorkflowSpec, name: str) -> WorkflowSpec:
    """A pool learns by type, so a task with none is given one that the next run gives it too."""
    are_many = spec.types.count(None) > _MOST_OWN_TYPES

    def type_for(id: str) -> str:
        text = f"{name}/{re.sub(r'[0-9]+', '#', id) if are_many else id}"
        if len(text) <= MAX_TEXT_LENGTH:
            return text
        return f"{text[: MAX_TEXT_LENGTH - 17]}+{sha256(text.encode()).hexdigest()[:16]}"

    types = (task.type if task.noop else task.type or type_for(task.id) for task in spec.tasks)
    return spec.with_column("type", types)
