from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from flowtime_client import limits
from flowtime_client.api.assignments import WAITING_REASONS, Used
from flowtime_client.api.common import Amount, Body, Cost, NextCursor, as_changes

OnFailure = Literal["continue", "cancel"]
Labels = Annotated[
    Mapping[str, str | Sequence[str]], Meta(description="A list means any of its values.")
]
InputBytes = Annotated[Mapping[str, Annotated[float, Meta(ge=0)]], Meta(description="By parent.")]
Runtimes = Annotated[
    Mapping[str, Annotated[float, Meta(ge=0)]],
    Meta(description="Seconds by kind of machine. With no `runtime`, only those are eligible."),
]
MaxAttempts = Annotated[
    int, Meta(ge=1, le=limits.MAX_ATTEMPTS, description="If null, the pool's setting applies.")
]
Priority = Annotated[
    int, Meta(ge=limits.MIN_PRIORITY, le=limits.MAX_PRIORITY, description="Higher goes first.")
]
Seconds = Annotated[float, Meta(gt=0, le=limits.MAX_RUNTIME)]
Deadline = Annotated[Seconds, Meta(description="Seconds after submission.")]
MaxRunning = Annotated[
    int, Meta(ge=1, le=limits.MAX_RUNNING, description="The most open assignments at once.")
]
Preemptible = Annotated[bool, Meta(description="Its tasks may be stopped for a higher priority.")]
Lease = Annotated[
    Seconds, Meta(description="It is cancelled after this many seconds with no call that names it.")
]
Group = Annotated[str, Meta(min_length=1, description="Whose share of the pool it uses.")]
WorkflowType = Annotated[
    str, Meta(min_length=1, description="Earlier workflows of a type predict an open one's size.")
]
Open = Annotated[bool, Meta(description="It may get more tasks, and does not end until closed.")]
Paused = Annotated[bool, Meta(description="It counts in the plan, and is not handed out.")]
# The core checks the value. As plain text, a new one does not break a client that reads a reply.
Condition = Annotated[str, Meta(extra_json_schema={"enum": ["failed", "ended", "ran"]})]
After = Annotated[
    Mapping[str, Condition], Meta(description="How these parents must end. The others must finish.")
]
AllowFailure = Annotated[bool, Meta(description="Its own failure does not fail the workflow.")]
ExitHandler = Annotated[
    bool, Meta(description="A failure before it fails the workflow, even though this task runs.")
]
Holds = Annotated[
    Mapping[str, Annotated[int, Meta(ge=1, le=limits.MAX_RUNNING)]],
    Meta(description="Counts of the pool's `limits`. A name that it does not list has 1."),
]
Noop = Annotated[
    bool, Meta(description="It needs no machine, and finishes `runtime` after its parents.")
]
KeepRequest = Annotated[bool, Meta(description="`sizing` never books it less than it requests.")]


class TaskSpec(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One task of a workflow."""

    # `TaskChange` and `TaskStatus` take their fields from here.
    id: Annotated[str, Meta(min_length=1, max_length=limits.MAX_TEXT_LENGTH)]
    runtime: Annotated[float, Meta(ge=0, description="Seconds at speed 1.")] | None = None
    type: str | None = None
    parents: Sequence[str] = ()
    requires: Labels = {}
    resources: Mapping[str, Amount] = {}
    input_bytes: InputBytes = {}
    runtimes: Runtimes = {}
    avoids: Labels = {}
    tolerates: Sequence[str] = ()
    max_attempts: MaxAttempts | None = None
    # A flag is unset by default, so that `add_tasks` can send a False.
    paused: Paused | UnsetType = UNSET
    after: After = {}
    allow_failure: AllowFailure | UnsetType = UNSET
    exit_handler: ExitHandler | UnsetType = UNSET
    used: Annotated[Used, Meta(description="For simulations. A pool ignores it.")] = {}
    holds: Holds = {}
    noop: Noop | UnsetType = UNSET
    keep_request: KeepRequest | UnsetType = UNSET


TaskChange = as_changes(
    TaskSpec, "TaskChange", "A new task, or the fields to change of one that is unassigned."
)


class TaskChanges(Body):
    tasks: list[TaskChange] = []  # type: ignore[valid-type]
    open: Annotated[bool, Meta(description="False closes the workflow, for good.")] = True


class Retry(Body):
    """Changes to the tasks that run again, such as larger `resources`."""

    tasks: list[TaskChange] = []  # type: ignore[valid-type]


class Controls(Struct, frozen=True, kw_only=True):
    """The fields of a workflow that may change while it runs."""

    priority: Priority = 0
    deadline: Deadline | None = None
    max_running: MaxRunning | None = None
    preemptible: Preemptible = False
    lease: Lease | None = None


WorkflowChanges = as_changes(Controls, "WorkflowChanges", "The fields to change. Null clears one.")


class NewWorkflow(Controls, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The native format. A workflow file may be sent as it is instead."""

    tasks: Annotated[list[TaskSpec], Meta(description="At least one, unless it is open.")] = []
    id: Annotated[str, Meta(pattern=f"^{limits.WORKFLOW_ID_PATTERN}$")] | None = None
    on_failure: OnFailure = "continue"
    group: Group | None = None
    type: WorkflowType | None = None
    open: Open = False


class SubmitReply(Struct, frozen=True):
    id: str
    tasks: int
    edges: int
    total_runtime: float
    critical_path: float
    warnings: list[str]
    state: Annotated[str, Meta(description="Not `running` for a repeat of one that has ended.")]


class WorkflowSize(Struct, frozen=True):
    """A workflow's state and size, after tasks were added or it was retried."""

    id: str
    state: str
    open: Open
    tasks: int
    edges: int


class Failure(Struct, frozen=True):
    """An attempt that was reported as `failed`, or that timed out."""

    assignment: str
    machine: str | None
    cause: Annotated[str | None, Meta(description="`out_of_memory`, `task` or `machine`.")]
    detail: str | None


class TaskStatus(
    TaskSpec, frozen=True, kw_only=True, omit_defaults=False, forbid_unknown_fields=False
):
    """A task's own fields, and how far it has come."""

    state: str
    machine: str | None
    assignment: str | None
    attempts: int
    failures: Annotated[int, Meta(description="How many of `max_attempts` it has used.")]
    runtime: Annotated[float, Meta(description="The estimate in use, in seconds at speed 1.")]
    runtime_source: str
    started_at: float | None
    finished_at: float | None
    output_bytes: Annotated[float | None, Meta(description="As its `finished` report gave.")]
    cost: Cost
    paused: Paused
    reason: Annotated[str | None, Meta(description=f"Why it waits: {WAITING_REASONS}")]
    detail: str | None
    last_failure: Failure | None = None
    used: Annotated[Used, Meta(description="As its last attempt was reported.")] = {}


class WorkflowSummary(Controls, frozen=True, kw_only=True):
    id: str
    state: str
    submitted_at: float
    finished_at: float | None
    flowtime: float | None
    task_count: int
    group: Group | None
    cost: Cost
    type: WorkflowType | None
    open: Open
    expected_finish: Annotated[
        float | None,
        Meta(description="The median end of a running one's known tasks, if nothing more arrives."),
    ]
    latest_finish: Annotated[
        float | None, Meta(description="The 90th percentile of the same forecast.")
    ] = None
    guessed_runtimes: Annotated[
        int, Meta(description="How many tasks that forecast plays with no runtime of their type.")
    ] = 0
    submitted_by: Annotated[str | None, Meta(description="The name of its submitter's token.")] = (
        None
    )
    ended_by: Annotated[
        str | None, Meta(description="The name of the token that cancelled it.")
    ] = None
    late: Annotated[bool, Meta(description="Its deadline passed before it ended.")] = False
    at_risk: Annotated[bool, Meta(description="It is not late yet, but is expected to be.")] = False


class WorkflowStatus(WorkflowSummary, frozen=True, kw_only=True):
    on_failure: str
    tasks: list[TaskStatus]


class WorkflowTasksPage(WorkflowStatus, frozen=True, kw_only=True):
    next_cursor: NextCursor


class WorkflowPage(Struct, frozen=True):
    workflows: list[WorkflowSummary]
    next_cursor: NextCursor
