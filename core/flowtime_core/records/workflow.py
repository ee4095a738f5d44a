"""A submitted workflow, with the state and the attempts of each of its tasks."""

from functools import cached_property
from math import fsum
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from flowtime_core.records.amounts import Requests
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.controls import Controls, control_fields
from flowtime_core.records.dag import Shape, reverse
from flowtime_core.records.stored import Stored
from flowtime_core.records.task import Profile, Task, TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec

TaskState = Literal[
    "blocked", "ready", "assigned", "running", "finished", "failed", "cancelled", "skipped"
]
WorkflowState = Literal["running", "finished", "failed", "cancelled"]

TASK_STATES: tuple[TaskState, ...] = get_args(TaskState)
DONE: frozenset[TaskState] = frozenset({"finished", "skipped"})
ENDED: frozenset[TaskState] = DONE | {"failed", "cancelled"}


class AddedTask(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A task that was added or changed after its workflow was submitted."""

    task: Task
    estimate: float  # its runtime, as the pool estimated it then


class Ranks(Stored):
    """The parts of a `Shape` that a large workflow stores while it changes: see `state.ranks`."""

    tails: list[float]
    shortest_tails: list[float]
    total_runtime: float
    critical_path: float
    stale: int = 0  # tasks whose change may have left an ancestor's rank wrong


class Workflow(Stored, dict=True):
    """A submitted workflow, live or ended. Task columns follow the order of `spec.ids`."""

    id: str
    key: str  # Unlike the id, it is never reused. Each assignment's id starts with it.
    number: int  # the order of submission
    submitted: WorkflowSpec
    estimates: tuple[float, ...] | None  # the submitted tasks' runtimes, unless all were given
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
    cost: float = 0.0  # the cost of its attempts that have ended or were stopped
    added: dict[int, AddedTask] = {}  # tasks that were added or changed since it was submitted
    is_open: bool = False  # It may get more tasks, and does not end until it is closed.
    expected_work: float = 0.0  # an open workflow's total work, estimated from its type
    paused: set[int] = set()
    retried_from: int = 0  # Attempts with a lower number came before a retry, and do not count.
    omitted: set[int] = set()  # tasks that were skipped because their condition could not hold
    submitted_open: bool | None = None  # None in records that were stored before format 3
    submitted_paused: tuple[int, ...] = ()
    archived_at: float | None = None  # when the pool ended it, which may be after `finished_at`
    submitted_by: str | None = None  # the name of the token that submitted it
    ended_by: str | None = None  # the name of the token that cancelled it
    adjusted: Controls | None = None  # its controls, if they were changed after submission
    claims: dict[int, str] = {}  # the machine on which tasks were preempted for each ready task
    timers: dict[int, float] = {}  # when each `noop` task whose parents have ended is due
    released_at: dict[int, tuple[float, ...]] = {}  # when tasks were added, unpaused or retried
    signals: dict[int, float] = {}  # what each task passes on to its children: see `ancestors`
    # The estimate of each task with a signal when it became ready, and the factor for its tail.
    revisions: dict[int, tuple[float, float]] = {}
    ranks: Ranks | None = None

    @property
    def controls(self) -> Controls:
        """Its priority, deadline and so on, as they are now."""
        return self.adjusted or self.submitted.controls

    @cached_property
    def spec(self) -> WorkflowSpec:
        """Its tasks and controls as they are now.

        This and `shape` are built again after each change, so what runs in every call must use
        `task`, `profile_of`, `children` and `paths` instead.
        """
        spec = self.submitted
        if self.adjusted:
            spec = spec.with_options(**control_fields(self.adjusted))
        if not self.added:
            return spec
        return replace(spec, tasks=tuple(map(self.task, range(len(self.states)))))

    @cached_property
    def places(self) -> dict[str, int]:
        """Each task's place, by its id. This, `edges` and `unmet` are kept up to date."""
        return dict(self.spec.index_of)

    @cached_property
    def edges(self) -> int:
        return self.spec.edges

    def task(self, place: int) -> Task:
        """Give one task as it is now. Unlike `spec`, this costs nothing after a change."""
        return self.added[place].task if place in self.added else self.submitted.tasks[place]

    def profile_of(self, place: int) -> Profile:
        added = self.added.get(place)
        return self.submitted.profiles[place] if added is None else added.task.profile

    @cached_property
    def children(self) -> list[Any]:
        """Each task's children. With stored `ranks` they are lists, in the order of the tasks."""
        if self.ranks is None:
            return self.shape.children
        return list(map(list, reverse(self.spec.parents, range(len(self.states)))))

    @property
    def paths(self) -> Ranks | Shape:
        return self.ranks or self.shape

    def planned_rank(self, task: int) -> float:
        if self.ranks is None:
            return self.shape.ranks[task]
        return self.estimate_of(task) + self.task(task).wait + self.ranks.tails[task]

    def task_spec(self, place: int) -> TaskSpec:
        return self.task(place).to_spec(lambda parent: self.task(parent).id)

    def estimate_of(self, task: int) -> float:
        if task in self.added:
            return self.added[task].estimate
        return (self.estimates or self.submitted.shape.runtimes)[task]

    @property
    def may_lack_runtimes(self) -> bool:
        """Whether a task may have no given runtime. Other workflows need no signals."""
        return self.estimates is not None or bool(self.added)

    def rank_of(self, task: int) -> tuple[float, float]:
        """Give a task's rank and its tail, which its ancestors revise when it becomes ready."""
        tail = self.paths.tails[task]
        if task not in self.revisions or self.states[task] == "blocked":
            return self.planned_rank(task), tail
        estimate, factor = self.revisions[task]
        return estimate + tail * factor, tail * factor

    def signal_of(self, task: int) -> float | None:
        return None if self.states[task] == "blocked" else self.signals.get(task)

    @cached_property
    def has_conditions(self) -> bool:
        """Whether a task may have a condition. Most workflows have none, and skip those checks."""
        return self.spec.has_conditions

    @cached_property
    def has_noops(self) -> bool:
        return bool(self.spec.noops)

    def was_ruled_out(self, task: int) -> bool:
        return self.states[task] == "cancelled" or task in self.omitted

    def blocks_children(self, task: int) -> bool:
        """Whether the task's children must wait for it, or for its parents if it was ruled out."""
        return self.states[task] not in ENDED or (self.was_ruled_out(task) and self.unmet[task] > 0)

    def request_of(self, task: int) -> Requests:
        """Return the task's current request, which may differ from what its open attempt has."""
        if self.states[task] in ("assigned", "running"):
            changed = self.attempts[task][-1].next_resources
            if changed is not None:
                return changed
        return self.task(task).resources

    def was_submitted_as(self, spec: WorkflowSpec, is_open: bool, paused: tuple[int, ...]) -> bool:
        options = (self.submitted_open, self.submitted_paused)
        return spec == self.submitted and (options[0] is None or options == (is_open, paused))

    @property
    def retained_from(self) -> float:
        """When an ended workflow's `retention` began."""
        return self.archived_at or self.finished_at or 0.0

    @property
    def unknown_work(self) -> float:
        """The work that an open workflow will yet add. With no estimate, its work doubles."""
        return abs(self.expected_work - self.paths.total_runtime) if self.is_open else 0.0

    @property
    def group(self) -> str:
        """Its group's name. Workflows that name no group share the empty name."""
        return self.submitted.group or ""

    @cached_property
    def shape(self) -> Shape:
        if self.estimates is None and not self.added:
            return self.submitted.shape
        return self.spec.shape_with(list(map(self.estimate_of, range(len(self.states)))))

    @cached_property
    def unmet(self) -> list[int]:
        """For each task, the number of parents that still block it."""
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
        """Sum its finished tasks' runtimes at speed 1, with estimates for those not measured."""
        done = [a[-1] for task, a in self.attempts.items() if self.states[task] == "finished"]
        runs = [a.runtime if a.measured_runtime is None else a.measured_runtime for a in done]
        return fsum(runs)

    def last_attempt(self, task: int) -> Assignment | None:
        attempts = self.attempts.get(task)
        return attempts[-1] if attempts else None

    def max_attempts(self, task: int, otherwise: int) -> int:
        """A `noop` task has one by default, since its next would succeed by merely waiting."""
        record = self.task(task)
        return record.max_attempts or (1 if record.noop else otherwise)

    def charged(self, task: int) -> list[Assignment]:
        """List the failed attempts. Those that were not given back count towards `max_attempts`."""
        attempts = self.attempts.get(task, ())
        return [a for a in attempts if a.is_charged and a.number >= self.retried_from]

    def failures(self, task: int) -> int:
        return sum(not attempt.is_given_back for attempt in self.charged(task))

    def losses(self, task: int) -> int:
        return sum(a.is_loss and a.number >= self.retried_from for a in self.attempts.get(task, ()))

    def preemptions(self, task: int) -> int:
        return sum(attempt.reason == "preempted" for attempt in self.attempts.get(task, ()))

    def assignment(self, id: str) -> Assignment | None:
        index = id.split("-")[1:2]
        if not index or not index[0].isdecimal() or len(index[0]) > 9:
            return None
        return next((a for a in self.attempts.get(int(index[0]), ()) if a.id == id), None)
