from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, field, structs

from flowtime_core import limits
from flowtime_core.records.task import Condition
from flowtime_core.records.workflow_spec import OnFailure
from flowtime_service.schemas.assignments import WAITING_REASONS
from flowtime_service.schemas.common import Amount, Body, Cost, NextCursor

Labels = Annotated[dict[str, str | list[str]], Meta(description="A list means any of its values.")]
InputBytes = Annotated[dict[str, Annotated[float, Meta(ge=0)]], Meta(description="By parent.")]
Runtimes = Annotated[
    dict[str, Annotated[float, Meta(ge=0)]],
    Meta(description="Seconds by kind of machine. With no `runtime`, only those are eligible."),
]
Priority = Annotated[
    int, Meta(ge=limits.MIN_PRIORITY, le=limits.MAX_PRIORITY, description="Higher goes first.")
]
Group = Annotated[str, Meta(min_length=1, description="Whose share of the pool it uses.")]
WorkflowType = Annotated[
    str, Meta(min_length=1, description="Earlier ones of it tell how large an open one will be.")
]
Open = Annotated[bool, Meta(description="It may get more tasks, and does not end until closed.")]
Paused = Annotated[bool, Meta(description="It counts in the plan, and is not handed out.")]
After = Annotated[
    dict[str, Condition], Meta(description="How these parents must end. The others must finish.")
]
AllowFailure = Annotated[bool, Meta(description="Its own failure does not fail the workflow.")]
ExitHandler = Annotated[
    bool, Meta(description="A failure before it fails the workflow, even though this task runs.")
]


class NewTask(Body):
    id: Annotated[str, Meta(min_length=1, max_length=limits.MAX_TEXT_LENGTH)]
    runtime: Annotated[float, Meta(ge=0, description="Seconds at speed 1.")] | None = None
    type: str | None = None
    parents: list[str] = field(default_factory=list)
    requires: Labels = field(default_factory=dict)
    resources: dict[str, Amount] = field(default_factory=dict)
    input_bytes: InputBytes = field(default_factory=dict)
    runtimes: Runtimes = field(default_factory=dict)
    avoids: Labels = field(default_factory=dict)
    tolerates: list[str] = field(default_factory=list)
    max_attempts: Annotated[int, Meta(ge=1, le=limits.MAX_ATTEMPTS)] | None = None
    paused: Paused = False
    after: After = field(default_factory=dict)
    allow_failure: AllowFailure = False
    exit_handler: ExitHandler = False


TaskChange = defstruct(
    "TaskChange",
    [
        (one.name, one.type) if one.required else (one.name, one.type | UnsetType, UNSET)
        for one in structs.fields(NewTask)
    ],
    bases=(Body,),
    namespace={"__doc__": "A new task, or the fields to change of one that is unassigned."},
)


class TaskChanges(Body):
    tasks: list[TaskChange] = field(default_factory=list)  # type: ignore[valid-type]
    open: Annotated[bool, Meta(description="False closes the workflow, for good.")] = True


class Retry(Body):
    """Changes to the tasks that run again, such as larger `resources`."""

    tasks: list[TaskChange] = field(default_factory=list)  # type: ignore[valid-type]


class NewWorkflow(Body):
    """The native format. A workflow file may be sent as it is instead."""

    tasks: Annotated[list[NewTask], Meta(description="At least one, unless it is open.")] = field(
        default_factory=list
    )
    id: Annotated[str, Meta(pattern=f"^{limits.WORKFLOW_ID_PATTERN}$")] | None = None
    on_failure: OnFailure = "continue"
    priority: Priority = 0
    group: Group | None = None
    type: WorkflowType | None = None
    open: Open = False


class Submission(Struct):
    id: str
    tasks: int
    edges: int
    total_runtime: float
    critical_path: float
    warnings: list[str]
    state: Annotated[str, Meta(description="Not `running` for a repeat of one that has ended.")]


class Extent(Struct):
    """A workflow after it was added to, or retried."""

    id: str
    state: str
    open: Open
    tasks: int
    edges: int


class Failure(Struct):
    """An attempt that was reported as `failed`, or that timed out."""

    assignment: str
    machine: str | None
    cause: Annotated[str | None, Meta(description="`out_of_memory`, `task` or `machine`.")]
    detail: str | None


class Task(Struct):
    id: str
    state: str
    machine: str | None
    assignment: str | None
    attempts: int
    failures: Annotated[int, Meta(description="How many of `max_attempts` it has used.")]
    runtime: Annotated[float, Meta(description="The estimate in use, in seconds at speed 1.")]
    runtime_source: str
    type: str | None
    parents: list[str]
    requires: Labels
    started_at: float | None
    finished_at: float | None
    resources: dict[str, float]
    input_bytes: InputBytes
    runtimes: Runtimes
    avoids: Labels
    tolerates: list[str]
    max_attempts: Annotated[int | None, Meta(description="Null where the pool's holds.")]
    output_bytes: Annotated[float | None, Meta(description="As its `finished` report gave.")]
    cost: Cost
    paused: Paused
    reason: Annotated[str | None, Meta(description=f"Why a ready task waits: {WAITING_REASONS}")]
    detail: str | None
    after: After
    allow_failure: AllowFailure
    exit_handler: ExitHandler
    last_failure: Failure | None


class WorkflowSummary(Struct):
    id: str
    state: str
    submitted_at: float
    finished_at: float | None
    flowtime: float | None
    task_count: int
    priority: Priority
    group: Group | None
    cost: Cost
    type: WorkflowType | None
    open: Open
    expected_finish: Annotated[
        float | None, Meta(description="Of a running one's known tasks, if nothing more arrives.")
    ]


class Workflow(WorkflowSummary):
    on_failure: str
    tasks: list[Task]
    next_cursor: NextCursor


class WorkflowPage(Struct):
    workflows: list[WorkflowSummary]
    next_cursor: NextCursor
