"""The types of requests and replies.

Fields that a newer service adds are ignored, and states and reasons are plain text, so that new
values pass too.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

OnFailure = Literal["continue", "cancel"]


class TaskSpec(Struct, frozen=True, omit_defaults=True):
    """One task of a workflow. A label's value may be a list, meaning any of them."""

    id: str
    runtime: float | None = None
    type: str | None = None
    parents: Sequence[str] = ()
    requires: Mapping[str, str | Sequence[str]] = {}
    resources: Mapping[str, float | str] | None = None
    input_bytes: Mapping[str, float] | None = None  # by parent
    runtimes: Mapping[str, float] | None = None  # by kind of machine
    avoids: Mapping[str, str | Sequence[str]] | None = None
    tolerates: Sequence[str] = ()
    max_attempts: int | None = None
    paused: bool | None = None  # it counts in the plan, and is not handed out
    after: Mapping[str, Literal["failed", "ended", "ran"]] | None = None  # others must finish
    allow_failure: bool | None = None  # its own failure does not fail the workflow
    exit_handler: bool | None = None  # a failure before it still fails the workflow


class Event(Struct, frozen=True, omit_defaults=True):
    """A report on an `assignment`, or else on the `task` of a `workflow`."""

    type: Literal["started", "finished", "failed", "lost", "skipped", "declined"]
    assignment: str | None = None
    occurred_at: float | None = None
    output_bytes: float | None = None  # with `finished`: what its children will fetch
    workflow: str | None = None
    task: str | None = None
    machine: str | None = None  # where it really runs, or ran
    cause: Literal["out_of_memory", "task", "machine"] | None = None  # with `failed`
    detail: str | None = None  # with `failed`: up to 1 KiB, which `fit_detail` ensures
    pause: bool = False  # with `failed`: the task waits as paused, and you own its retry


def fit_detail(text: str) -> str:
    """The start of the text, as much as a report's `detail` may hold."""
    return text.encode(errors="replace")[:1024].decode(errors="ignore")


class Candidate(Struct, frozen=True):
    machine: str
    score: float
    expected_finish: float
    expected_start: float | None = None
    fetch: float = 0.0
    cost: float = 0.0


class Placement(Struct, frozen=True, kw_only=True):
    workflow: str
    task: str
    attempt: int
    machine: str
    expected_start: float
    expected_finish: float
    policy: str
    model: str | None = None
    replaces: str | None = None
    explain: list[Candidate] = []
    resources: dict[str, float] = {}
    fetch: float = 0.0


class Assignment(Placement, frozen=True, kw_only=True):
    id: str
    state: str
    cause: str | None = None  # as its `failed` report gave
    detail: str | None = None


class DryRun(Struct, frozen=True):
    assignments: list[Placement]


class Result(Struct, frozen=True):
    assignment: str | None
    outcome: str
    detail: str | None = None


class Revocation(Struct, frozen=True):
    assignment: str
    reason: str


class Waiting(Struct, frozen=True):
    workflow: str
    task: str
    reason: str
    detail: str | None = None


class Assigned(Struct, frozen=True):
    assignments: list[Assignment]
    results: list[Result] = []
    revoked: list[Revocation] = []
    waiting: list[Waiting] = []
    waiting_total: int = 0
    ask_again_at: float | None = None  # when a backoff or a timeout is due, on the pool's clock


class Reported(Struct, frozen=True):
    results: list[Result]
    revoked: list[Revocation] = []


class Revoked(Struct, frozen=True):
    revoked: list[Revocation]


class MachineHealth(Struct, frozen=True):
    state: str = "healthy"
    reason: str | None = None
    trial_at: float | None = None


class Machine(Struct, frozen=True):
    id: str
    speed: float
    slots: int
    labels: dict[str, str]
    state: str
    open_assignments: int
    revoked: list[Revocation] = []
    last_seen: float | None = None
    capacity: dict[str, float] | None = None
    occupied: dict[str, float] = {}
    free: dict[str, float] | None = None
    bandwidth: float | None = None
    kind: str | None = None
    price: float | None = None
    taints: list[str] = []
    health: MachineHealth = MachineHealth()
    measured_speed: float | None = None


class Heartbeat(Struct, frozen=True):
    state: str
    assignments: list[Assignment]


class Submitted(Struct, frozen=True):
    id: str
    tasks: int
    edges: int
    total_runtime: float
    critical_path: float
    warnings: list[str] = []
    state: str = "running"  # another, for a repeat of a workflow that has ended


class Extent(Struct, frozen=True):
    """A workflow after it was added to, or retried."""

    id: str
    state: str
    open: bool
    tasks: int
    edges: int


class Failure(Struct, frozen=True):
    assignment: str
    machine: str | None
    cause: str | None
    detail: str | None


class TaskStatus(Struct, frozen=True):
    id: str
    state: str
    machine: str | None
    assignment: str | None
    attempts: int
    runtime: float
    runtime_source: str
    type: str | None
    parents: list[str]
    requires: dict[str, str | list[str]]
    started_at: float | None
    finished_at: float | None
    failures: int = 0
    resources: dict[str, float] = {}
    input_bytes: dict[str, float] = {}
    runtimes: dict[str, float] = {}
    avoids: dict[str, str | list[str]] = {}
    tolerates: list[str] = []
    max_attempts: int | None = None
    output_bytes: float | None = None
    cost: float = 0.0
    paused: bool = False
    reason: str | None = None  # why it waits, if it is ready or paused
    detail: str | None = None
    after: dict[str, str] = {}
    allow_failure: bool = False
    exit_handler: bool = False
    last_failure: Failure | None = None


class WorkflowSummary(Struct, frozen=True):
    id: str
    state: str
    submitted_at: float
    finished_at: float | None
    flowtime: float | None
    task_count: int
    priority: int = 0
    group: str | None = None
    cost: float = 0.0
    type: str | None = None
    open: bool = False
    expected_finish: float | None = None


class Workflow(WorkflowSummary, frozen=True, kw_only=True):
    on_failure: str
    tasks: list[TaskStatus]


class Counts(Struct, frozen=True):
    machines: int
    workflows: dict[str, int]
    tasks: dict[str, int]
    open_assignments: int
    failures: dict[str, int] = {}  # by cause


class PoolStatus(Struct, frozen=True):
    id: str
    policy: str
    dispatch: str
    order: str
    learning: bool
    pinned_model: str | None
    clock: str
    max_attempts: int
    heartbeat_timeout: float | None
    retention: float
    now: float
    counts: Counts
    mean_flowtime: float | None
    lower_bound: float | None
    shares: dict[str, float] = {}
    cost_weight: float = 0.0
    cost: float = 0.0
    machine_health: bool = True
    retry_delay: float | None = None
    max_losses: int | None = None
    task_timeout: float | None = None
    rebalance: bool = False
    demand: dict[str, float] = {}


class Model(Struct, frozen=True):
    version: str
    status: str
    reason: str
    created_at: float
    stand_in: str | None = None  # why `slack` answers for this active model, if it does


class Models(Struct, frozen=True):
    active: str
    pinned: bool
    models: list[Model]


class UploadedModel(Struct, frozen=True):
    version: str


class Health(Struct, frozen=True):
    status: str
