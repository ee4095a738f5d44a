from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from flowtime_core.transaction import Report
from flowtime_service.schemas.common import Body, NextCursor, Revoked

MAX_REPORTS = 10_000
MAX_WAIT_SECONDS = 30

WAITING_REASONS = "`no_machine`, `no_match`, `busy`, `limit`, `backoff` or `paused`."

Reports = Annotated[list[Report], Meta(max_length=MAX_REPORTS)]


class ReportBatch(Body):
    events: Reports


class Result(Struct):
    assignment: Annotated[str | None, Meta(description="Null if a task named has none.")]
    outcome: Annotated[str, Meta(description="`applied`, `duplicate`, `stale` or `unknown`.")]
    detail: Annotated[str, Meta(description="What was not taken as told.")] | UnsetType = UNSET


class ReportResults(Struct):
    results: list[Result]
    revoked: list[Revoked]


class AssignRequest(Body):
    """Apply `events`, then give each ready task a machine."""

    events: Reports = field(default_factory=list)
    limit: Annotated[int, Meta(ge=0, le=2**31)] = 256
    workflow: Annotated[str, Meta(description="Only this workflow's tasks.")] | None = None
    task: Annotated[str, Meta(description="Only this task of `workflow`.")] | None = None
    candidates: Annotated[list[str], Meta(description="Only these machines.")] | None = None
    dry_run: bool = False
    explain: bool = False
    wait: Annotated[
        float,
        Meta(
            ge=0,
            le=MAX_WAIT_SECONDS,
            description="Seconds to wait for something to hand out or revoke.",
        ),
    ] = 0


class Candidate(Struct):
    """A machine that the policy considered."""

    machine: str
    score: Annotated[float, Meta(description="Lower is better.")]
    expected_start: float
    expected_finish: float
    fetch: Annotated[float, Meta(description="Seconds spent on fetching inputs there.")]
    cost: Annotated[float, Meta(description="The task's price there.")]


class Assignment(Struct):
    id: Annotated[str | None, Meta(description="Opaque, and never used again. Null in a dry run.")]
    workflow: str
    task: str
    attempt: Annotated[int, Meta(description="Counts from 1, lost attempts too.")]
    machine: str
    state: str
    replaces: Annotated[str | None, Meta(description="The task's previous assignment.")]
    expected_start: float
    expected_finish: float
    policy: Annotated[str, Meta(description="Who really chose: a policy, or `observed`.")]
    model: str | None
    explain: list[Candidate] | UnsetType = UNSET
    resources: (
        Annotated[dict[str, float], Meta(description="What it holds, if any.")] | UnsetType
    ) = UNSET
    fetch: (
        Annotated[float, Meta(description="Seconds expected for its inputs, if any.")] | UnsetType
    ) = UNSET
    cause: Annotated[str, Meta(description="As its `failed` report gave.")] | UnsetType = UNSET
    detail: Annotated[str, Meta(description="As its `failed` report gave.")] | UnsetType = UNSET


class Waiting(Struct):
    workflow: str
    task: str
    reason: Annotated[str, Meta(description=WAITING_REASONS)]
    detail: Annotated[str | None, Meta(description="What no machine has, or a backoff's length.")]


class AssignReply(Struct):
    assignments: list[Assignment]
    results: list[Result]
    revoked: list[Revoked]
    waiting: Annotated[list[Waiting], Meta(description="At most 100 of `waiting_total`.")]
    waiting_total: int
    ask_again_at: Annotated[
        float | None, Meta(description="When a backoff or a timeout is due, on the pool's clock.")
    ]


class AssignmentPage(Struct):
    assignments: list[Assignment]
    next_cursor: NextCursor
