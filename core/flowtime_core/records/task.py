"""The task record, and its conversion from and to the form in which users write a task.

`Task` is the only form in which a pool keeps a task. `TaskSpec` is the form in which one comes in
and goes out: files, requests and replies all derive their fields from it. So a new field is added
in this file, and to the client's `TaskSpec`. A test fails if one of these places is forgotten.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import Requests, read_requests, write_amounts
from flowtime_core.records.use import Use, read_use

Given = TypeVar("Given")
Checked = TypeVar("Checked")

# How a parent must end, where it need not finish. With `ran`, it must either finish or fail.
Condition = Literal["failed", "ended", "ran"]
_CONDITIONS: dict[str, Condition] = {name: name for name in get_args(Condition)}
# Labels, sorted by name. A tuple of values, also sorted, means any one of them.
Requires = tuple[tuple[str, str | tuple[str, ...]], ...]
Holds = tuple[tuple[str, int], ...]  # counts of a pool's limits, sorted by name
LabelChoices = Mapping[str, str | Sequence[str]]  # the same, as a user writes it

BY_PARENT = ("input_bytes", "after")  # the fields that hold a value for each parent


class TaskSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One task as a user writes it. Its parents go by their ids, and nothing is checked yet."""

    id: str
    runtime: float | None = None
    type: str | None = None
    parents: Sequence[str] = ()
    requires: LabelChoices = {}
    resources: Mapping[str, int | float | str] | None = None
    input_bytes: Mapping[str, float] | None = None  # by parent
    runtimes: Mapping[str, float] | None = None  # by kind of machine
    avoids: LabelChoices | None = None
    tolerates: Sequence[str] = ()
    max_attempts: int | None = None
    after: Mapping[str, str] | None = None  # a `Condition` by parent
    allow_failure: bool = False
    exit_handler: bool = False
    used: Mapping[str, float] | None = None
    holds: Mapping[str, int] | None = None
    noop: bool = False
    keep_request: bool = False


class Profile(Struct, frozen=True, cache_hash=True):
    """The part of a task that decides where it may run and what it takes. Many tasks share one."""

    requires: Requires = ()
    avoids: Requires = ()
    tolerates: tuple[str, ...] = ()
    resources: Requests = ()
    kinds: tuple[str, ...] = ()  # the only kinds allowed, if the task has no plain `runtime`
    holds: Holds = ()


ANYWHERE = Profile()


class Task(
    Struct, frozen=True, array_like=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """A checked task. Every collection is sorted, so that equal tasks compare equal."""

    id: str
    runtime: float | None = None
    type: str | None = None
    parents: tuple[int, ...] = ()  # their places in the workflow
    requires: Requires = ()
    resources: Requests = ()
    input_bytes: tuple[float | None, ...] = ()  # in the order of `parents`, or empty
    runtimes: tuple[tuple[str, float], ...] = ()
    avoids: Requires = ()
    tolerates: tuple[str, ...] = ()
    max_attempts: int | None = None
    after: tuple[Condition | None, ...] = ()  # in the order of `parents`, or empty
    allow_failure: bool = False  # its own failure does not fail the workflow
    exit_handler: bool = False  # a failure before it fails the workflow even though it runs
    used: Use | None = None  # what a simulation makes it use; a pool does not keep this
    holds: Holds = ()
    noop: bool = False
    wait: float = 0.0  # what was given as a noop's runtime. It is not work, so its `runtime` is 0
    keep_request: bool = False  # it cannot be run with less, so `sizing` leaves it alone

    def __post_init__(self) -> None:
        """Let other threads run while a large workflow is decoded.

        msgspec keeps the interpreter's lock for a whole call, unless it has Python code to run.
        """

    @property
    def nominal_runtime(self) -> float | None:
        """Its `runtime`, or else the mean of its `runtimes`, or else None."""
        if self.runtime is None and self.runtimes:
            return fmean(seconds for _, seconds in self.runtimes)
        return self.runtime

    @property
    def profile(self) -> Profile:
        kinds = tuple(kind for kind, _ in self.runtimes) if self.runtime is None else ()
        return Profile(
            self.requires, self.avoids, self.tolerates, self.resources, kinds, self.holds
        )

    @property
    def sized_as(self) -> str | None:
        """The type whose size it may be booked, if any."""
        return None if self.keep_request else self.type

    @property
    def has_conditions(self) -> bool:
        return bool(self.after or self.allow_failure or self.exit_handler)

    def condition_on(self, parent: int) -> Condition | None:
        """How this parent must end. None means that it must finish."""
        return self.after[bisect_left(self.parents, parent)] if self.after else None

    def to_spec(self, id_of: Callable[[int], str]) -> TaskSpec:
        """Give the task as a user would write it. `check_task` turns that back into this one."""
        parents = tuple(map(id_of, self.parents))
        return TaskSpec(
            id=self.id,
            runtime=self.wait if self.noop else self.runtime,
            type=self.type,
            parents=parents,
            requires=dict(self.requires),
            resources=write_amounts(self.resources) or None,
            input_bytes=_by_id(parents, self.input_bytes),
            runtimes=dict(self.runtimes) or None,
            avoids=dict(self.avoids) or None,
            tolerates=self.tolerates,
            max_attempts=self.max_attempts,
            after=_by_id(parents, self.after),
            allow_failure=self.allow_failure,
            exit_handler=self.exit_handler,
            holds=dict(self.holds) or None,
            noop=self.noop,
            keep_request=self.keep_request,
            used=self.used.to_spec() if self.used else None,
        )


def choices(value: str | tuple[str, ...]) -> tuple[str, ...]:
    """Give the values that a label may have, whether one or several were named."""
    return (value,) if isinstance(value, str) else value


def check_tasks(specs: Iterable[TaskSpec], places: Mapping[str, int]) -> Iterator[Task]:
    """Check each task. Of a run of equal ones, only the first needs more than its id checked."""
    first: tuple[TaskSpec, Task] | None = None
    for spec in specs:
        is_plain_id = 0 < len(spec.id) <= limits.MAX_TEXT_LENGTH and spec.id.isascii()
        if first and is_plain_id and replace(spec, id=first[0].id) == first[0]:
            yield replace(first[1], id=spec.id)
        else:
            first = spec, check_task(spec, places)
            yield first[1]


def check_task(spec: TaskSpec, places: Mapping[str, int]) -> Task:
    """Check a task, given every task's place by its id. A parent named twice counts once."""
    if not spec.id:
        raise InvalidInputError("a task has an empty id", code="invalid_id")
    limits.check_text("task id", spec.id)
    if spec.type is not None:
        limits.check_text("task type", spec.type)
    if spec.max_attempts is not None:
        what = f"{_owner(spec)}: max_attempts"
        limits.check_range(what, spec.max_attempts, 1, limits.MAX_ATTEMPTS)
    try:
        parents = sorted(set(spec.parents), key=places.__getitem__)
    except KeyError:
        unknown = next(parent for parent in spec.parents if parent not in places)
        raise InvalidInputError(
            f"{_owner(spec)} has an unknown parent {quoted(unknown)}", code="unknown_parent"
        ) from None
    runtime = None if spec.runtime is None else _seconds(spec, spec.runtime)
    if spec.noop:
        _check_noop(spec)
    return Task(
        id=spec.id,
        runtime=0.0 if spec.noop else runtime,
        type=spec.type,
        parents=tuple(map(places.__getitem__, parents)),
        requires=_labels(spec, spec.requires) if spec.requires else (),
        resources=read_requests(_owner(spec), spec.resources) if spec.resources else (),
        input_bytes=_by_parent(spec, "input_bytes", spec.input_bytes, parents, _bytes),
        runtimes=_runtimes_by_kind(spec, spec.runtimes) if spec.runtimes else (),
        avoids=_labels(spec, spec.avoids) if spec.avoids else (),
        tolerates=_tolerations(spec) if spec.tolerates else (),
        max_attempts=spec.max_attempts,
        after=_by_parent(spec, "after", spec.after, parents, _condition),
        allow_failure=spec.allow_failure,
        exit_handler=spec.exit_handler,
        holds=_holds(spec, spec.holds) if spec.holds else (),
        noop=spec.noop,
        keep_request=spec.keep_request,
        wait=runtime if spec.noop and runtime else 0.0,
        used=read_use(_owner(spec), spec.used) if spec.used else None,
    )


def _owner(spec: TaskSpec) -> str:
    return f"task {quoted(spec.id)}"


def _seconds(spec: TaskSpec, runtime: float, kind: str | None = None) -> float:
    if not 0 <= runtime <= limits.MAX_RUNTIME:
        where = "" if kind is None else f" on kind {quoted(kind)}"
        raise InvalidInputError(
            f"{_owner(spec)}{where}: runtime {quoted(runtime)} must be a finite number "
            f"of seconds, not negative and at most {limits.MAX_RUNTIME:g}",
            code="invalid_runtime",
        )
    return float(runtime)


def _runtimes_by_kind(spec: TaskSpec, given: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    limits.check_names(_owner(spec), "kind", given, limits.MAX_KINDS)
    return tuple((kind, _seconds(spec, given[kind], kind)) for kind in sorted(given))


def _check_noop(spec: TaskSpec) -> None:
    for field in ("holds", "resources", "requires", "avoids", "runtimes"):
        if getattr(spec, field):
            raise InvalidInputError(
                f"{_owner(spec)} is a noop, which is never assigned, so it cannot have `{field}`"
            )


def _holds(spec: TaskSpec, given: Mapping[str, int]) -> Holds:
    limits.check_names(_owner(spec), "hold", given, limits.MAX_HOLDS)
    for name, count in given.items():
        limits.check_range(f"{_owner(spec)}: holds {quoted(name)}:", count, 1, limits.MAX_RUNNING)
    return tuple(sorted(given.items()))


def _tolerations(spec: TaskSpec) -> tuple[str, ...]:
    limits.check_names(_owner(spec), "toleration", spec.tolerates, limits.MAX_TOLERATIONS)
    return tuple(sorted(set(spec.tolerates)))


def _labels(spec: TaskSpec, given: LabelChoices) -> Requires:
    owner = _owner(spec)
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


def _bytes(spec: TaskSpec, parent: str, size: float) -> float:
    if not 0 <= size <= limits.MAX_BYTES:
        raise InvalidInputError(
            f"{_owner(spec)}: input_bytes {quoted(size)} from {quoted(parent)} "
            f"must be a number from 0 to {limits.MAX_BYTES:g}"
        )
    return float(round(size))  # whole numbers add up alike in any order


def _condition(spec: TaskSpec, parent: str, condition: str) -> Condition:
    if condition not in _CONDITIONS:
        raise InvalidInputError(
            f"{_owner(spec)}: after {quoted(parent)} is {quoted(condition)}; "
            "it must be 'failed', 'ended' or 'ran'"
        )
    return _CONDITIONS[condition]


def _by_parent(
    spec: TaskSpec,
    field: str,
    given: Mapping[str, Given] | None,
    parents: Sequence[str],
    check: Callable[[TaskSpec, str, Given], Checked],
) -> tuple[Checked | None, ...]:
    """Check values that are keyed by parents' ids, and put them in the order of the parents."""
    if not given:
        return ()
    values: dict[str, Checked | None] = dict.fromkeys(parents)
    for parent, value in given.items():
        if parent not in values:
            raise InvalidInputError(
                f"{_owner(spec)}: {field} names {quoted(parent)}, which is not its parent",
                code="unknown_parent",
            )
        values[parent] = check(spec, parent, value)
    return tuple(values.values())


def _by_id(parents: Sequence[str], values: Sequence[Checked | None]) -> dict[str, Checked] | None:
    pairs = zip(parents, values, strict=False)
    return {parent: value for parent, value in pairs if value is not None} or None
