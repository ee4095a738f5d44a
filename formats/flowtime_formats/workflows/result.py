"""What reading a workflow file gives."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flowtime_core.errors import quoted
from flowtime_core.records.amounts import is_little_memory
from flowtime_core.records.workflow_spec import WorkflowSpec

_TASKS_NAMED = 3

CommandLine = str | list[str]  # a line for a shell, or words that no shell reads


class WorkflowFile(NamedTuple):
    spec: WorkflowSpec
    format: str
    warnings: list[str]
    id: str | None = None  # only the native format names its workflow
    is_open: bool = False
    paused: tuple[str, ...] = ()  # ids of tasks
    commands: Mapping[str, CommandLine] = {}  # by task, and apart from what a pool is given


def warning_about(what: str, tasks: Sequence[str]) -> list[str]:
    """Make one warning for all the tasks that share a fault, or none if there are no tasks."""
    if not tasks:
        return []
    names = ", ".join(map(quoted, tasks[:_TASKS_NAMED]))
    more = ", ..." if len(tasks) > _TASKS_NAMED else ""
    return [f"{what}: {len(tasks):,} task{'s' if len(tasks) > 1 else ''} ({names}{more})"]


def missing_runtime_warning(spec: WorkflowSpec) -> list[str]:
    if None not in spec.nominal_runtimes:
        return []
    runtimes = zip(spec.ids, spec.nominal_runtimes, strict=True)
    what = "no runtime, so it is estimated when scheduling and counted as 0 in the totals"
    return warning_about(what, [task for task, runtime in runtimes if runtime is None])


def little_memory_warning(spec: WorkflowSpec) -> list[str]:
    what = "under 1 MB of memory, since a plain number is bytes; write 4000Mi or 4Gi"
    return warning_about(what, [task.id for task in spec.tasks if is_little_memory(task.resources)])


def with_runtimes_of(file: WorkflowFile, past: WorkflowSpec) -> WorkflowFile:
    """Give each task that has no runtime the one that it had in a past run, if it ran."""
    took = dict(zip(past.ids, past.runtimes, strict=True))
    tasks, outdated = file.spec.tasks, missing_runtime_warning(file.spec)
    runtimes = (took.get(task.id) if task.runtime is None else task.runtime for task in tasks)
    spec = file.spec.with_column("runtime", runtimes)
    others = [warning for warning in file.warnings if warning not in outdated]
    return file._replace(spec=spec, warnings=missing_runtime_warning(spec) + others)
