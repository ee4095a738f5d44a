"""What users describe: workflows and machines, checked once and never changed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from flowtime_core import limits
from flowtime_core.dag import Shape, find_cycle, shape_of
from flowtime_core.errors import InvalidInputError, TooLargeError, quoted

OnFailure = Literal["continue", "cancel"]
Requires = tuple[tuple[str, str], ...]

_CYCLE_TASKS_NAMED = 20


class TaskSpec(Struct, frozen=True, omit_defaults=True):
    """One task as a user writes it."""

    id: str
    runtime: float | None = None
    type: str | None = None
    parents: Sequence[str] = ()
    requires: dict[str, str] = {}


class WorkflowSpec(Struct, frozen=True, dict=True, array_like=True):
    """A checked workflow, one column for each task field. Make it with `build_workflow`."""

    ids: tuple[str, ...]
    runtimes: tuple[float | None, ...]
    types: tuple[str | None, ...]
    parents: tuple[tuple[int, ...], ...]
    requires: tuple[Requires, ...]
    on_failure: OnFailure = "continue"

    @cached_property
    def shape(self) -> Shape:
        """The graph's indexes, with a missing runtime counted as 0."""
        return shape_of(self.parents, [runtime or 0.0 for runtime in self.runtimes])

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {task: index for index, task in enumerate(self.ids)}

    @property
    def edges(self) -> int:
        return sum(map(len, self.parents))

    def tasks(self) -> list[TaskSpec]:
        """The tasks as a user would write them: `build_workflow` gives this workflow back."""
        columns = zip(self.ids, self.runtimes, self.types, self.parents, self.requires, strict=True)
        return [
            TaskSpec(task, runtime, kind, tuple(self.ids[p] for p in parents), dict(requires))
            for task, runtime, kind, parents, requires in columns
        ]


class MachineSpec(Struct, frozen=True, array_like=True):
    id: str
    speed: float
    slots: int = 1
    labels: dict[str, str] = {}

    def check(self) -> None:
        limits.check_id("machine", self.id)
        name = f"machine {quoted(self.id)}"
        if not limits.MIN_SPEED <= self.speed <= limits.MAX_SPEED:
            raise InvalidInputError(
                f"{name}: speed {self.speed} must be a number "
                f"from {limits.MIN_SPEED:g} to {limits.MAX_SPEED:g}"
            )
        if not 1 <= self.slots <= limits.MAX_SLOTS:
            raise InvalidInputError(
                f"{name}: slots {quoted(self.slots)} must be from 1 to {limits.MAX_SLOTS}"
            )
        limits.check_labels(name, self.labels)


def build_workflow(tasks: Sequence[TaskSpec], on_failure: OnFailure = "continue") -> WorkflowSpec:
    """Check the tasks and their graph. An edge given twice counts once."""
    _check_size(tasks)
    index_of: dict[str, int] = {}
    for index, task in enumerate(tasks):
        _check_task(task)
        if index_of.setdefault(task.id, index) != index:
            raise InvalidInputError(
                f"task id {quoted(task.id)} is used twice", code="duplicate_task"
            )
    spec = WorkflowSpec(
        ids=tuple(index_of),
        runtimes=tuple(None if t.runtime is None else float(t.runtime) for t in tasks),
        types=tuple(task.type for task in tasks),
        parents=tuple(_parent_indexes(task, index_of) for task in tasks),
        requires=tuple(tuple(sorted(t.requires.items())) if t.requires else () for t in tasks),
        on_failure=on_failure,
    )
    if len(spec.shape.order) < len(tasks):
        raise _cycle_error([spec.ids[i] for i in find_cycle(spec.parents, spec.shape.order)])
    return spec


def _check_size(tasks: Sequence[TaskSpec]) -> None:
    if not tasks:
        raise InvalidInputError("the workflow has no tasks", code="empty_workflow")
    if len(tasks) > limits.MAX_TASKS:
        raise TooLargeError(
            f"the workflow has {len(tasks):,} tasks; the limit is {limits.MAX_TASKS:,}"
        )
    edges = sum(len(task.parents) for task in tasks)
    if edges > limits.MAX_EDGES:
        raise TooLargeError(f"the workflow has {edges:,} edges; the limit is {limits.MAX_EDGES:,}")


def _check_task(task: TaskSpec) -> None:
    if not task.id:
        raise InvalidInputError("a task has an empty id", code="invalid_id")
    limits.check_text("task id", task.id)
    if task.type is not None:
        limits.check_text("task type", task.type)
    if task.requires:
        limits.check_labels(f"task {quoted(task.id)}", task.requires)
    if task.runtime is not None and not 0 <= task.runtime <= limits.MAX_RUNTIME:
        raise InvalidInputError(
            f"task {quoted(task.id)}: runtime {quoted(task.runtime)} must be a finite number "
            f"of seconds, not negative and at most {limits.MAX_RUNTIME:g}",
            code="invalid_runtime",
        )


def _parent_indexes(task: TaskSpec, index_of: dict[str, int]) -> tuple[int, ...]:
    try:
        return tuple(sorted({index_of[parent] for parent in task.parents}))
    except KeyError as missing:
        raise InvalidInputError(
            f"task {quoted(task.id)} has an unknown parent {quoted(missing.args[0])}",
            code="unknown_parent",
        ) from None


def _cycle_error(cycle: list[str]) -> InvalidInputError:
    names = [quoted(task, limits.MAX_TEXT_LENGTH + 2) for task in cycle[:_CYCLE_TASKS_NAMED]]
    if len(cycle) > _CYCLE_TASKS_NAMED:
        names.append(f"({len(cycle) - _CYCLE_TASKS_NAMED:,} more)")
    path = " -> ".join([*names, names[0]])
    return InvalidInputError(f"the tasks form a cycle: {path}", code="cycle")
