"""What users describe: workflows and machines, checked once and never changed."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Literal, get_args

from msgspec import Struct

from flowtime_core import limits
from flowtime_core.amounts import ONE, Amounts, Requests, read_amounts, read_requests, write_amounts
from flowtime_core.dag import Shape, check_acyclic, shape_of
from flowtime_core.errors import InvalidInputError, TooLargeError, quoted

OnFailure = Literal["continue", "cancel"]
# How a parent must end, where it need not finish. With `ran`, it must either finish or fail.
Condition = Literal["failed", "ended", "ran"]
_CONDITIONS: dict[str, Condition] = {name: name for name in get_args(Condition)}
# Labels sorted by name. Several values, sorted, mean any of them.
Requires = tuple[tuple[str, str | tuple[str, ...]], ...]
LabelChoices = Mapping[str, str | Sequence[str]]  # the same, as a user writes it


class TaskSpec(Struct, frozen=True, omit_defaults=True):
    """One task as a user writes it."""

    id: str
    runtime: float | None = None
    type: str | None = None
    parents: Sequence[str] = ()
    requires: LabelChoices = {}
    resources: Mapping[str, float | str] | None = None
    input_bytes: Mapping[str, float] | None = None  # by parent
    runtimes: Mapping[str, float] | None = None  # by kind of machine
    avoids: LabelChoices | None = None
    tolerates: Sequence[str] = ()
    max_attempts: int | None = None
    after: Mapping[str, str] | None = None  # a `Condition` by parent
    allow_failure: bool = False
    exit_handler: bool = False


class Conditions(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    """How a task treats its parents' failures, and how its own failure is treated."""

    after: tuple[tuple[str, Condition], ...] = ()  # sorted by the parent's id
    allow_failure: bool = False  # its own failure does not fail the workflow
    exit_handler: bool = False  # a failure before it fails the workflow even though it runs

    @cached_property
    def by_parent(self) -> dict[str, Condition]:
        return dict(self.after)


NO_CONDITIONS = Conditions()


class Needs(Struct, frozen=True, array_like=True, cache_hash=True, forbid_unknown_fields=True):
    """What a task asks for beyond its runtime and labels. Every tuple is sorted."""

    resources: Requests = ()
    avoids: Requires = ()
    tolerates: tuple[str, ...] = ()
    runtimes: tuple[tuple[str, float], ...] = ()
    max_attempts: int | None = None


NO_NEEDS = Needs()


class Profile(Struct, frozen=True, cache_hash=True):
    """All that decides which machines a task may use."""

    requires: Requires = ()
    avoids: Requires = ()
    tolerates: tuple[str, ...] = ()
    resources: Requests = ()
    kinds: tuple[str, ...] = ()  # the only ones, where the task has no other runtime


ANYWHERE = Profile()


def cpu_request(thousandths: int) -> Requests:
    return (("cpu", thousandths),) if thousandths else ()


def choices(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


class WorkflowSpec(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    """A checked workflow, one column for each task field. Make it with `build_workflow`."""

    ids: tuple[str, ...]
    runtimes: tuple[float | None, ...]
    types: tuple[str | None, ...]
    parents: tuple[tuple[int, ...], ...]
    requires: tuple[Requires, ...]
    on_failure: OnFailure = "continue"
    needs: tuple[Needs, ...] = ()  # empty when no task has any
    input_bytes: tuple[tuple[float | None, ...], ...] = ()  # as `parents`, or empty if none given
    priority: int = 0
    group: str | None = None
    type: str | None = None
    conditions: tuple[Conditions, ...] = ()  # empty when no task has any

    def conditions_of(self, task: int) -> Conditions:
        return self.conditions[task] if self.conditions else NO_CONDITIONS

    @cached_property
    def contingent(self) -> frozenset[int]:
        """The tasks that run only after a failure, and so are skipped if nothing fails."""
        found: set[int] = set()
        for task in self.shape.order if self.conditions else ():
            after = self.conditions[task].by_parent
            needed = (p for p in self.parents[task] if after.get(self.ids[p]) != "ended")
            if "failed" in after.values() or not found.isdisjoint(needed):
                found.add(task)
        return frozenset(found)

    def needs_of(self, task: int) -> Needs:
        return self.needs[task] if self.needs else NO_NEEDS

    @cached_property
    def is_choosy(self) -> bool:
        """Whether machines differ to any task in more than their speed."""
        return bool(self.needs) or any(self.requires)

    @cached_property
    def profiles(self) -> list[Profile]:
        if not self.is_choosy:
            return [ANYWHERE] * len(self.ids)
        distinct: dict[tuple[Requires, Needs, bool], Profile] = {}
        column = []
        for task, requires in enumerate(self.requires):
            needs = self.needs_of(task)
            key = (requires, needs, self.runtimes[task] is None)
            if key not in distinct:
                kinds = tuple(kind for kind, _ in needs.runtimes) if key[2] else ()
                distinct[key] = Profile(
                    requires, needs.avoids, needs.tolerates, needs.resources, kinds
                )
            column.append(distinct[key])
        return column

    @cached_property
    def nominal_runtimes(self) -> list[float | None]:
        """Each task's `runtime`, else the mean of its `runtimes`, else None."""
        nominal = list(self.runtimes)
        for task, needs in enumerate(self.needs):
            if needs.runtimes and nominal[task] is None:
                nominal[task] = fmean(seconds for _, seconds in needs.runtimes)
        return nominal

    @cached_property
    def shape(self) -> Shape:
        """The graph's indexes, with a missing runtime counted as 0."""
        return shape_of(self.parents, [runtime or 0.0 for runtime in self.nominal_runtimes])

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {task: index for index, task in enumerate(self.ids)}

    @property
    def edges(self) -> int:
        return sum(map(len, self.parents))

    def tasks(self) -> list[TaskSpec]:
        """The tasks as a user would write them: `build_workflow` gives this workflow back."""
        return [self._task(task) for task in range(len(self.ids))]

    def _task(self, task: int) -> TaskSpec:
        parents = [self.ids[parent] for parent in self.parents[task]]
        sizes = self.input_bytes[task] if self.input_bytes else ()
        own = (self.ids[task], self.runtimes[task], self.types[task])
        asks = (self.requires[task], self.needs_of(task))
        return task_spec(*own, parents, *asks, sizes, self.conditions_of(task))


def task_spec(
    id: str,
    runtime: float | None,
    type: str | None,
    parents: Sequence[str],
    requires: Requires,
    needs: Needs,
    sizes: Sequence[float | None],
    conditions: Conditions,
) -> TaskSpec:
    inputs = {
        parent: size for parent, size in zip(parents, sizes, strict=False) if size is not None
    }
    return TaskSpec(
        id,
        runtime,
        type,
        tuple(parents),
        dict(requires),
        write_amounts(needs.resources) or None,
        inputs or None,
        dict(needs.runtimes) or None,
        dict(needs.avoids) or None,
        needs.tolerates,
        needs.max_attempts,
        dict(conditions.after) or None,
        conditions.allow_failure,
        conditions.exit_handler,
    )


class MachineSpec(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    id: str
    speed: float
    slots: int = 1
    labels: dict[str, str] = {}
    capacity: Amounts | None = None  # without one, only its slots limit the machine
    occupied: Amounts = ()  # what others use of the capacity
    bandwidth: float | None = None  # bytes a second; without one, fetching is free
    kind: str | None = None
    price: float | None = None  # for an hour of the whole machine
    taints: tuple[str, ...] = ()  # sorted

    def admits(self, profile: Profile) -> bool:
        """Whether such a task may run here, given room."""
        if profile is ANYWHERE:
            return not self.taints
        capacity = None if self.capacity is None else dict(self.capacity)
        return (
            all(self.labels.get(name) in choices(value) for name, value in profile.requires)
            and not any(self.labels.get(name) in choices(value) for name, value in profile.avoids)
            and all(taint in profile.tolerates for taint in self.taints)
            and (not profile.kinds or self.kind in profile.kinds)
            and (capacity is None or all(n <= capacity.get(r, 0) for r, n in profile.resources))
        )

    @property
    def default_cpu(self) -> int:
        """What a task that names no resources holds here: one cpu, or all if there is less."""
        return min(ONE, dict(self.capacity).get("cpu", 0)) if self.capacity else 0

    def held_by(self, resources: Requests) -> Requests:
        """Give what a task that asks for these resources holds on this machine."""
        return resources or cpu_request(self.default_cpu)

    def price_of(self, resources: Requests) -> float:
        """Of a second of a task: it pays for its largest share of the slots or of any resource."""
        capacity, resources = dict(self.capacity or ()), self.held_by(resources)
        shares = [need / capacity[name] for name, need in resources if capacity.get(name)]
        return min(1.0, max([1 / self.slots, *shares])) * (self.price or 0.0) / 3600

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
        for amounts in (self.capacity or (), self.occupied):
            read_amounts(name, write_amounts(amounts))
        if self.occupied and self.capacity is None:
            raise InvalidInputError(f"{name}: occupied needs a capacity")
        if self.bandwidth is not None:
            limits.check_range(
                f"{name}: bandwidth", self.bandwidth, limits.MIN_BANDWIDTH, limits.MAX_BANDWIDTH
            )
        if self.kind is not None:
            limits.check_name(f"{name}: kind", self.kind)
        if self.price is not None:
            limits.check_range(f"{name}: price", self.price, 0, limits.MAX_PRICE)
        limits.check_names(name, "taint", self.taints, limits.MAX_TAINTS)


def build_workflow(
    tasks: Sequence[TaskSpec],
    on_failure: OnFailure = "continue",
    priority: int = 0,
    group: str | None = None,
    type: str | None = None,
    *,
    may_be_empty: bool = False,
) -> WorkflowSpec:
    """Check the tasks and their graph. An edge given twice counts once."""
    if not (tasks or may_be_empty):
        raise InvalidInputError("the workflow has no tasks", code="empty_workflow")
    _check_size(tasks)
    limits.check_range("priority", priority, limits.MIN_PRIORITY, limits.MAX_PRIORITY)
    for what, name in (("group", group), ("the workflow's type", type)):
        if name is not None:
            limits.check_name(what, name)
    index_of: dict[str, int] = {}
    for index, task in enumerate(tasks):
        _check_task(task)
        if index_of.setdefault(task.id, index) != index:
            raise InvalidInputError(
                f"task id {quoted(task.id)} is used twice", code="duplicate_task"
            )
    parents = tuple(_parent_indexes(task, index_of) for task in tasks)
    spec = WorkflowSpec(
        ids=tuple(index_of),
        runtimes=tuple(None if t.runtime is None else float(t.runtime) for t in tasks),
        types=tuple(task.type for task in tasks),
        parents=parents,
        requires=tuple(_labels(_owner(t), t.requires) if t.requires else () for t in tasks),
        on_failure=on_failure,
        needs=_needs_column(tasks),
        input_bytes=_input_bytes_column(tasks, parents),
        priority=priority,
        group=group,
        type=type,
        conditions=_conditions_column(tasks),
    )
    check_acyclic(spec.ids, parents, spec.shape)
    return spec


def _check_size(tasks: Sequence[TaskSpec]) -> None:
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
    if task.runtime is not None and not 0 <= task.runtime <= limits.MAX_RUNTIME:
        raise _runtime_error(_owner(task), task.runtime)


def _owner(task: TaskSpec) -> str:
    return f"task {quoted(task.id)}"


def _runtime_error(owner: str, runtime: float) -> InvalidInputError:
    return InvalidInputError(
        f"{owner}: runtime {quoted(runtime)} must be a finite number "
        f"of seconds, not negative and at most {limits.MAX_RUNTIME:g}",
        code="invalid_runtime",
    )


def _labels(owner: str, given: LabelChoices) -> Requires:
    limits.check_count(owner, "label", given, limits.MAX_LABELS)
    labels: list[tuple[str, str | tuple[str, ...]]] = []
    for name, choice in sorted(given.items()):
        limits.check_text(f"{owner}: label", name)
        values = (choice,) if isinstance(choice, str) else tuple(sorted(set(choice)))
        if not 1 <= len(values) <= limits.MAX_LABEL_VALUES:
            raise InvalidInputError(
                f"{owner}: label {quoted(name)} has {len(values)} values; "
                f"it must have from 1 to {limits.MAX_LABEL_VALUES}"
            )
        for value in values:
            limits.check_text(f"{owner}: label value", value)
        labels.append((name, values if len(values) > 1 else values[0]))
    return tuple(labels)


def _needs_column(tasks: Sequence[TaskSpec]) -> tuple[Needs, ...]:
    column = [NO_NEEDS] * len(tasks)
    shared: dict[Needs, Needs] = {}
    for index, t in enumerate(tasks):
        if t.resources or t.avoids or t.tolerates or t.runtimes or t.max_attempts is not None:
            needs = _needs(t)
            column[index] = shared.setdefault(needs, needs)
    return tuple(column) if shared else ()


def _needs(task: TaskSpec) -> Needs:
    owner, runtimes = _owner(task), task.runtimes or {}
    limits.check_names(owner, "toleration", task.tolerates, limits.MAX_TOLERATIONS)
    limits.check_names(owner, "kind", runtimes, limits.MAX_KINDS)
    for kind, seconds in runtimes.items():
        if not 0 <= seconds <= limits.MAX_RUNTIME:
            raise _runtime_error(f"{owner} on kind {quoted(kind)}", seconds)
    if task.max_attempts is not None:
        limits.check_range(f"{owner}: max_attempts", task.max_attempts, 1, limits.MAX_ATTEMPTS)
    return Needs(
        resources=read_requests(owner, task.resources or {}),
        avoids=_labels(owner, task.avoids or {}),
        tolerates=tuple(sorted(set(task.tolerates))),
        runtimes=tuple((kind, float(seconds)) for kind, seconds in sorted(runtimes.items())),
        max_attempts=task.max_attempts,
    )


def _conditions_column(tasks: Sequence[TaskSpec]) -> tuple[Conditions, ...]:
    if not any(task.after or task.allow_failure or task.exit_handler for task in tasks):
        return ()
    return tuple(map(_conditions, tasks))


def _conditions(task: TaskSpec) -> Conditions:
    if not (task.after or task.allow_failure or task.exit_handler):
        return NO_CONDITIONS
    parents, after = set(task.parents), []
    for parent, condition in sorted((task.after or {}).items()):
        if parent not in parents:
            raise InvalidInputError(
                f"{_owner(task)}: after names {quoted(parent)}, which is not among its parents",
                code="unknown_parent",
            )
        if condition not in _CONDITIONS:
            raise InvalidInputError(
                f"{_owner(task)}: after {quoted(parent)} is {quoted(condition)}; "
                "it must be 'failed', 'ended' or 'ran'"
            )
        after.append((parent, _CONDITIONS[condition]))
    return Conditions(tuple(after), task.allow_failure, task.exit_handler)


def _input_bytes_column(
    tasks: Sequence[TaskSpec], parents: Sequence[Sequence[int]]
) -> tuple[tuple[float | None, ...], ...]:
    if not any(task.input_bytes for task in tasks):
        return ()
    return tuple(
        _input_bytes(task, [tasks[parent].id for parent in above])
        for task, above in zip(tasks, parents, strict=True)
    )


def _input_bytes(task: TaskSpec, parents: Sequence[str]) -> tuple[float | None, ...]:
    sizes: dict[str, float | None] = dict.fromkeys(parents)
    for parent, size in (task.input_bytes or {}).items():
        if parent not in sizes:
            raise InvalidInputError(
                f"{_owner(task)}: input_bytes names {quoted(parent)}, which is not its parent",
                code="unknown_parent",
            )
        if not 0 <= size <= limits.MAX_BYTES:
            raise InvalidInputError(
                f"{_owner(task)}: input_bytes {quoted(size)} from {quoted(parent)} "
                f"must be a number from 0 to {limits.MAX_BYTES:g}"
            )
        sizes[parent] = float(round(size))  # whole numbers add up alike in any order
    return tuple(sizes.values())


def _parent_indexes(task: TaskSpec, index_of: dict[str, int]) -> tuple[int, ...]:
    try:
        return tuple(sorted({index_of[parent] for parent in task.parents}))
    except KeyError as missing:
        raise InvalidInputError(
            f"task {quoted(task.id)} has an unknown parent {quoted(missing.args[0])}",
            code="unknown_parent",
        ) from None
