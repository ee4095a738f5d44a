from typing import Annotated

from msgspec import Meta, Struct, field

from flowtime_core import limits
from flowtime_core.specs import OnFailure
from flowtime_service.schemas.common import Body, NextCursor


class NewTask(Body):
    id: Annotated[str, Meta(min_length=1, max_length=limits.MAX_TEXT_LENGTH)]
    runtime: Annotated[float, Meta(ge=0, description="Seconds at speed 1.")] | None = None
    type: str | None = None
    parents: list[str] = field(default_factory=list)
    requires: dict[str, str] = field(default_factory=dict)


class NewWorkflow(Body):
    """The native format. A workflow file may be sent as it is instead."""

    tasks: Annotated[list[NewTask], Meta(min_length=1)]
    id: Annotated[str, Meta(pattern=f"^{limits.ID_PATTERN}$")] | None = None
    on_failure: OnFailure = "continue"


class Submission(Struct):
    id: str
    tasks: int
    edges: int
    total_runtime: float
    critical_path: float
    warnings: list[str]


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
    requires: dict[str, str]
    started_at: float | None
    finished_at: float | None


class WorkflowSummary(Struct):
    id: str
    state: str
    submitted_at: float
    finished_at: float | None
    flowtime: float | None
    task_count: int


class Workflow(WorkflowSummary):
    on_failure: str
    tasks: list[Task]
    next_cursor: NextCursor


class WorkflowPage(Struct):
    workflows: list[WorkflowSummary]
    next_cursor: NextCursor
