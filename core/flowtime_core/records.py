"""What a pool knows of its workflows and assignments.

These are stored, in checkpoints and the archive: see `storage` before changing a field.
"""

from functools import cached_property
from math import fsum
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

from flowtime_core.amounts import Requests
from flowtime_core.dag import Shape, shape_of
from flowtime_core.specs import (
    NO_CONDITIONS,
    NO_NEEDS,
    Condition,
    Conditions,
    Needs,
    Requires,
    WorkflowSpec,
)

TaskState = Literal[
    "blocked", "ready", "assigned", "running", "finished", "failed", "cancelled", "skipped"
]
WorkflowState = Literal["running", "finished", "failed", "cancelled"]
MachineState = Literal["up", "draining", "down"]
RuntimeSource = Literal["given", "type_mean", "pool_mean", "default", "corrected"]
# The first three are open. A `cancelled` one was withdrawn while it ran, and still holds its slot.
AssignmentState = Literal[
    "assigned",
    "running",
    "cancelled",
    "finished",
    "failed",
    "lost",
    "revoked",
    "skipped",
    "declined",
]
RevokeReason = Literal[
    "machine_down",
    "machine_deleted",
    "heartbeat_timeout",
    "workflow_cancelled",
    "workflow_failed",
    "no_queue",
    "timeout",
    "rebalanced",
]
# Why an attempt failed. `task` and `out_of_memory` never count against its machine.
Cause = Literal["machine", "task", "out_of_memory"]
# The planner's memory of a machine's recent assignments. The core only keeps it.
Usage = tuple[float, float, float, float]

TASK_STATES: tuple[TaskState, ...] = get_args(TaskState)
DONE: frozenset[TaskState] = frozenset({"finished", "skipped"})
ENDED: frozenset[TaskState] = DONE | {"failed", "cancelled"}
OBSERVED = "observed"  # the policy of an assignment that the orchestrator made by itself
NO_MACHINE = ""  # of an attempt that was only reported to have ended

_LOSSES = frozenset({"machine_down", "machine_deleted", "heartbeat_timeout"})


class Stored(Struct, array_like=True, forbid_unknown_fields=True):
    """Kept as an array. One with more fields than this release knows is refused, not trimmed."""


class Assignment(Stored, gc=False):
    """One attempt at a task, on one machine."""

    id: str
    number: int  # counts up through the pool's life: the order of every machine's queue
    workflow: str
    task: str
    index: int  # the task's place in its workflow
    attempt: int
    machine: str
    speed: float
    runtime: float  # the estimate, at speed 1
    runtime_source: RuntimeSource
    assigned_at: float
    expected_start: float
    expected_finish: float
    policy: str
    model: str | None
    state: AssignmentState = "assigned"
    started_at: float | None = None  # as reported, else when it reached a free slot
    due: float = 0.0  # the expected finish, once it has a slot
    ended_at: float | None = None
    reason: RevokeReason | None = None
    resources: Requests = ()
    fetch: float = 0.0  # seconds expected for fetching its inputs
    kind_run: float | None = None  # seconds on this kind of machine, in place of runtime / speed
    price: float = 0.0  # for each second that it holds its share of the machine
    output_bytes: float | None = None
    cause: Cause | None = None  # of a failure, if its report gave one
    detail: str | None = None  # the orchestrator's own words on that failure
    engine_retries: bool = False  # its failure paused the task, so the pool does not retry it
    next_resources: Requests | None = None  # the task's request, if it changed during this attempt
    withdrawn_at: float | None = None  # when its workflow ended while it ran
    is_given_back: bool = False  # it failed through its machine's fault, and costs its task nothing

    @property
    def duration(self) -> float:
        """How long it is expected to hold its slot."""
        return self.fetch + (self.runtime / self.speed if self.kind_run is None else self.kind_run)

    @property
    def cost(self) -> float:
        """A withdrawn attempt is paid for until then, since its end may never be reported."""
        until = self.ended_at if self.withdrawn_at is None else self.withdrawn_at
        if self.started_at is None or until is None:
            return 0.0
        return self.price * max(0.0, until - self.started_at)

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    @property
    def is_charged(self) -> bool:
        """Whether it used one of its task's `max_attempts`."""
        return self.state == "failed" or self.reason == "timeout"

    @property
    def is_loss(self) -> bool:
        """Whether it lost its machine while it ran."""
        return self.started_at is not None and (self.state == "lost" or self.reason in _LOSSES)

    @property
    def replaces(self) -> str | None:
        """The id of the attempt before this one."""
        if self.attempt == 1:
            return None
        return assignment_id(workflow_key_of(self.id), self.index, self.attempt - 1)

    @property
    def measured_runtime(self) -> float | None:
        """How long a finished task took, at speed 1, if its start is known."""
        if self.state != "finished" or self.started_at is None or self.ended_at is None:
            return None
        if self.ended_at < self.started_at:
            return None
        return max(0.0, self.ended_at - self.started_at - self.fetch) * self.speed


class Revocation(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    assignment: str
    reason: RevokeReason


class TaskFacts(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """One task's part of each column of a `WorkflowSpec`, and its runtime as first estimated."""

    id: str
    runtime: float | None
    type: str | None
    parents: tuple[int, ...]
    requires: Requires
    needs: Needs
    input_bytes: tuple[float | None, ...]
    estimate: float
    conditions: Conditions = NO_CONDITIONS


def facts_in(spec: WorkflowSpec, task: int, estimate: float) -> TaskFacts:
    parents = spec.parents[task]
    sizes = spec.input_bytes[task] if spec.input_bytes else (None,) * len(parents)
    own = (spec.ids[task], spec.runtimes[task], spec.types[task])
    asks = (spec.requires[task], spec.needs_of(task))
    return TaskFacts(*own, parents, *asks, sizes, estimate, spec.conditions_of(task))


class Workflow(Stored, dict=True):
    """A submitted workflow, live or ended. Task columns follow the order of `spec.ids`."""

    id: str
    key: str  # never used again, unlike the id; it starts each of its assignments' ids
    number: int  # the order of submission
    submitted: WorkflowSpec
    estimates: tuple[float, ...] | None  # of those tasks, unless all are as given
    submitted_at: float
    states: list[TaskState]
    attempts: dict[int, tuple[Assignment, ...]]
    remaining: int  # tasks that have not ended
    unassigned_work: float
    ready_work: float
    bound: float  # the latest end that an assignment has implied
    last_report_at: float
    state: WorkflowState = "running"
    finished_at: float | None = None
    lower_bound: float | None = None
    cost: float = 0.0  # of its attempts that have ended
    added: dict[int, TaskFacts] = {}  # tasks that were added or changed since it was submitted
    is_open: bool = False  # it may get more tasks, and does not end
    expected_work: float = 0.0  # of an open one in all, from earlier ones of its type
    paused: set[int] = set()
    retried_from: int = 0  # attempts before this assignment's number are not counted any more
    omitted: set[int] = set()  # tasks that were skipped because their condition could not hold
    submitted_open: bool | None = None  # None in records that were stored before format 3
    submitted_paused: tuple[int, ...] = ()
    archived_at: float | None = None  # when the pool ended it, which may be after `finished_at`

    @cached_property
    def spec(self) -> WorkflowSpec:
        """Its tasks as they are now. This and `shape` are made again after any were added."""
        if not self.added:
            return self.submitted
        ids, runtimes, types, parents, requires, needs, sizes, _, conditions = zip(
            *(astuple(self.facts(task)) for task in range(len(self.states))), strict=True
        )
        return replace(
            self.submitted,
            ids=ids,
            runtimes=runtimes,
            types=types,
            parents=parents,
            requires=requires,
            needs=needs if any(one != NO_NEEDS for one in needs) else (),
            input_bytes=sizes if any(size is not None for own in sizes for size in own) else (),
            conditions=conditions if any(one != NO_CONDITIONS for one in conditions) else (),
        )

    @cached_property
    def places(self) -> dict[str, int]:
        """Each task's place, by its id. This, `edges` and `unmet` are kept up to date."""
        return dict(self.spec.index_of)

    @cached_property
    def edges(self) -> int:
        return self.spec.edges

    def facts(self, task: int) -> TaskFacts:
        if task in self.added:
            return self.added[task]
        return facts_in(self.submitted, task, self.estimate_of(task))

    def estimate_of(self, task: int) -> float:
        if task in self.added:
            return self.added[task].estimate
        return (self.estimates or self.submitted.shape.runtimes)[task]

    @cached_property
    def has_conditions(self) -> bool:
        """False only if no task has any. It spares most workflows the work of looking."""
        return bool(self.spec.conditions)

    def parents_of(self, task: int) -> tuple[int, ...]:
        return self.added[task].parents if task in self.added else self.submitted.parents[task]

    def conditions_of(self, task: int) -> Conditions:
        if task in self.added:
            return self.added[task].conditions
        return self.submitted.conditions_of(task)

    def condition_on(self, parent: int, task: int) -> Condition | None:
        """How the task needs this parent to end. None means that the parent must finish."""
        id = self.added[parent].id if parent in self.added else self.submitted.ids[parent]
        return self.conditions_of(task).by_parent.get(id)

    def was_ruled_out(self, task: int) -> bool:
        return self.states[task] == "cancelled" or task in self.omitted

    def holds_back(self, task: int) -> bool:
        """Whether its children must still wait for it, or for what it was waiting for."""
        return self.states[task] not in ENDED or (self.was_ruled_out(task) and self.unmet[task] > 0)

    def resources_of(self, task: int) -> Requests:
        needs = self.added[task].needs if task in self.added else self.submitted.needs_of(task)
        return needs.resources

    def request_of(self, task: int) -> Requests:
        """What the task asks for from now on. Its open attempt may hold something else."""
        if self.states[task] in ("assigned", "running"):
            changed = self.attempts[task][-1].next_resources
            if changed is not None:
                return changed
        return self.resources_of(task)

    def was_submitted_as(self, spec: WorkflowSpec, is_open: bool, paused: tuple[int, ...]) -> bool:
        options = (self.submitted_open, self.submitted_paused)
        return spec == self.submitted and (options[0] is None or options == (is_open, paused))

    @property
    def retained_from(self) -> float:
        """When an ended workflow's `retention` began."""
        return self.archived_at or self.finished_at or 0.0

    @property
    def unknown_work(self) -> float:
        """What an open one has yet to add: what is expected of it, or else as much again."""
        return abs(self.expected_work - self.shape.total_runtime) if self.is_open else 0.0

    @property
    def group(self) -> str:
        """Workflows that name no group share one."""
        return self.submitted.group or ""

    @cached_property
    def shape(self) -> Shape:
        if self.estimates is None and not self.added:
            return self.submitted.shape
        return shape_of(self.spec.parents, list(map(self.estimate_of, range(len(self.states)))))

    @cached_property
    def unmet(self) -> list[int]:
        """How many of each task's parents still hold it back."""
        unmet = list(map(len, self.spec.parents))
        if ENDED.isdisjoint(self.states):
            return unmet
        children = self.shape.children
        for task in self.shape.order:
            if self.states[task] in ENDED and not (unmet[task] and self.was_ruled_out(task)):
                for child in children[task]:
                    unmet[child] -= 1
        return unmet

    @property
    def flowtime(self) -> float | None:
        if self.state != "finished" or self.finished_at is None:
            return None
        return self.finished_at - self.submitted_at

    def used_work(self) -> float:
        """What its finished tasks took at speed 1, or were expected to where that is not known."""
        done = [a[-1] for task, a in self.attempts.items() if self.states[task] == "finished"]
        runs = [a.runtime if a.measured_runtime is None else a.measured_runtime for a in done]
        return fsum(runs)

    def last_attempt(self, task: int) -> Assignment | None:
        attempts = self.attempts.get(task)
        return attempts[-1] if attempts else None

    def max_attempts(self, task: int, otherwise: int) -> int:
        return self.spec.needs_of(task).max_attempts or otherwise

    def charged(self, task: int) -> list[Assignment]:
        """The failed attempts. All but those that were given back count towards `max_attempts`."""
        attempts = self.attempts.get(task, ())
        return [a for a in attempts if a.is_charged and a.number >= self.retried_from]

    def failures(self, task: int) -> int:
        return sum(not attempt.is_given_back for attempt in self.charged(task))

    def losses(self, task: int) -> int:
        return sum(a.is_loss and a.number >= self.retried_from for a in self.attempts.get(task, ()))

    def assignment(self, id: str) -> Assignment | None:
        index = id.split("-")[1:2]
        if not index or not index[0].isdecimal() or len(index[0]) > 9:
            return None
        return next((a for a in self.attempts.get(int(index[0]), ()) if a.id == id), None)


def assignment_id(workflow_key: str, task: int, attempt: int) -> str:
    return f"{workflow_key}-{task}-{attempt}"


def workflow_key_of(assignment: str) -> str:
    return assignment.partition("-")[0]
