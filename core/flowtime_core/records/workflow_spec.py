"""A workflow as the user described it. It is checked once, and never changes."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, TooLargeError, quoted
from flowtime_core.records.controls import Controls, control_fields
from flowtime_core.records.dag import Shape, check_acyclic, shape_of
from flowtime_core.records.task import ANYWHERE, Profile, Task, TaskSpec, check_tasks

OnFailure = Literal["continue", "cancel"]

# These make a task's profile, if it has no `runtimes`. They are quicker to compare than to gather.
_PROFILE_FIELDS = attrgetter(*(name for name in Profile.__struct_fields__ if name != "kinds"))


class WorkflowSpec(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    """Make one with `build_workflow`. A task's place is its index in `tasks`.

    The properties are worked out when first read. Most are columns, with one value for each task.
    """

    tasks: tuple[Task, ...]
    on_failure: OnFailure = "continue"
    priority: int = 0
    group: str | None = None
    type: str | None = None
    deadline: float | None = None
    max_running: int | None = None
    preemptible: bool = False
    lease: float | None = None

    @cached_property
    def controls(self) -> Controls:
        return Controls(**control_fields(self))

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(map(attrgetter("id"), self.tasks))

    @cached_property
    def runtimes(self) -> tuple[float | None, ...]:
        return tuple(map(attrgetter("runtime"), self.tasks))

    @cached_property
    def nominal_runtimes(self) -> list[float | None]:
        if not self.has_kind_runtimes:
            return list(self.runtimes)
        return [task.nominal_runtime for task in self.tasks]

    @cached_property
    def types(self) -> tuple[str | None, ...]:
        return tuple(map(attrgetter("type"), self.tasks))

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        return tuple(map(attrgetter("parents"), self.tasks))

    @cached_property
    def profiles(self) -> list[Profile]:
        """Equal profiles are one object, which makes them cheap to look up."""
        if not self.is_choosy:
            return [ANYWHERE] * len(self.tasks)
        shared, profiles = {ANYWHERE: ANYWHERE}, []
        key = attrgetter("profile") if self.has_kind_runtimes else _PROFILE_FIELDS
        for _, run in groupby(self.tasks, key):
            first, *rest = run
            profile = first.profile
            profiles += [shared.setdefault(profile, profile)] * (1 + len(rest))
        return profiles

    @cached_property
    def is_choosy(self) -> bool:
        """Whether any task cares about more of a machine than its speed, or has holds."""
        return any(
            task.resources
            or task.requires
            or task.avoids
            or task.tolerates
            or task.runtimes
            or task.holds
            for task in self.tasks
        )

    @cached_property
    def moves_data(self) -> bool:
        return self._any("input_bytes")

    @cached_property
    def has_kind_runtimes(self) -> bool:
        return self._any("runtimes")

    @cached_property
    def has_use(self) -> bool:
        return self._any("used")

    @cached_property
    def without_use(self) -> "WorkflowSpec":
        """The workflow as a pool keeps it, since a pool learns use only from reports."""
        return self.with_column("used", [None] * len(self.tasks))

    @cached_property
    def has_conditions(self) -> bool:
        return any(map(self._any, ("after", "allow_failure", "exit_handler")))

    @cached_property
    def has_holds(self) -> bool:
        return self._any("holds")

    @cached_property
    def noops(self) -> list[int]:
        return [place for place, task in enumerate(self.tasks) if task.noop]

    @cached_property
    def contingent(self) -> frozenset[int]:
        """The tasks that run only after a failure, and so are skipped if nothing fails."""
        found: set[int] = set()
        for place in self.shape.order if self.has_conditions else ():
            task = self.tasks[place]
            needed = (parent for parent in task.parents if task.condition_on(parent) != "ended")
            if "failed" in task.after or not found.isdisjoint(needed):
                found.add(place)
        return frozenset(found)

    @cached_property
    def shape(self) -> Shape:
        """The graph's indexes, with a missing runtime counted as 0."""
        return self.shape_with([runtime or 0.0 for runtime in self.nominal_runtimes])

    def shape_with(self, runtimes: list[float]) -> Shape:
        """The waits of `noop` tasks lengthen the paths, and are not counted as work."""
        if not self.noops:
            return shape_of(self.parents, runtimes)
        seconds = [run + task.wait for run, task in zip(runtimes, self.tasks, strict=True)]
        shape = shape_of(self.parents, seconds)
        return shape._replace(runtimes=runtimes, total_runtime=sum(runtimes))

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {id: place for place, id in enumerate(self.ids)}

    @property
    def edges(self) -> int:
        return sum(map(len, self.parents))

    def task_specs(self) -> list[TaskSpec]:
        """Give the tasks as a user would write them. `build_workflow` takes them back."""
        return [task.to_spec(self.ids.__getitem__) for task in self.tasks]

    def options(self) -> dict[str, Any]:
        """Give the fields other than `tasks` that are not at their defaults, by name."""
        defaults = zip(self.__struct_fields__[1:], self.__struct_defaults__, strict=True)
        return {
            name: getattr(self, name) for name, usual in defaults if getattr(self, name) != usual
        }

    def with_options(self, **options: Any) -> "WorkflowSpec":
        """Give a checked copy with these fields changed. It shares what is known of the tasks."""
        changed = replace(self, **options)
        vars(changed).update(vars(self), controls=changed.controls)
        _check_options(changed)
        return changed

    def _any(self, field: str) -> bool:
        return any(map(attrgetter(field), self.tasks))

    def with_column(self, field: str, values: Iterable[Any]) -> "WorkflowSpec":
        """Give a copy in which each task has its own new value of this field, unchecked."""
        pairs = zip(self.tasks, values, strict=True)
        return replace(self, tasks=tuple(replace(task, **{field: new}) for task, new in pairs))


def build_workflow(
    tasks: Sequence[TaskSpec],
    on_failure: OnFailure = "continue",
    priority: int = 0,
    group: str | None = None,
    type: str | None = None,
    *,
    may_be_empty: bool = False,
    **controls: Any,
) -> WorkflowSpec:
    """Check the tasks and their graph."""
    if not (tasks or may_be_empty):
        raise InvalidInputError("the workflow has no tasks", code="empty_workflow")
    check_size("the workflow has", len(tasks), sum(len(task.parents) for task in tasks))
    options = WorkflowSpec((), on_failure, priority, group, type, **controls)
    _check_options(options)
    places = places_of(tasks)
    spec = replace(options, tasks=tuple(check_tasks(tasks, places)))
    check_acyclic(spec.ids, spec.parents, spec.shape)
    return spec


def _check_options(spec: WorkflowSpec) -> None:
    spec.controls.check()
    for what, name in (("group", spec.group), ("the workflow's type", spec.type)):
        if name is not None:
            limits.check_name(what, name)


def places_of(tasks: Iterable[TaskSpec]) -> dict[str, int]:
    """Give each task's place by its id, and refuse an id that is used twice."""
    places: dict[str, int] = {}
    for place, task in enumerate(tasks):
        if places.setdefault(task.id, place) != place:
            raise InvalidInputError(
                f"task id {quoted(task.id)} is used twice", code="duplicate_task"
            )
    return places


def check_size(subject: str, tasks: int, edges: int, *, in_its_life: bool = False) -> None:
    """Refuse a workflow that is too large. The message starts with `subject`."""
    most = limits.MAX_TASKS, limits.MAX_EDGES
    if in_its_life:
        most = limits.MAX_LIFETIME_TASKS, limits.MAX_LIFETIME_EDGES
    for what, size, limit in zip(("tasks", "edges"), (tasks, edges), most, strict=True):
        if size > limit:
            raise TooLargeError(f"{subject} {size:,} {what}; the limit is {limit:,}")
