from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from flowtime_client import limits
from flowtime_client.api.common import Body, NextCursor, Revocation

MAX_REPORTS = 10_000
MAX_WAIT_SECONDS = 30
DEFAULT_LIMIT = 256

WAITING_REASONS = (
    "`no_machine`, `no_match`, `busy`, `limit`, `backoff`, `paused`, `max_running`, `holds` "
    "or `noop`."
)

EventType = Literal["started", "finished", "failed", "lost", "skipped", "declined"]
Cause = Literal["out_of_memory", "task", "machine"]
Used = Annotated[
    Mapping[str, float], Meta(description="`cpu` in mean cores, and `memory` in peak bytes.")
]
Fetch = Annotated[
    float, Meta(ge=0, le=limits.MAX_RUNTIME, description="Seconds really spent on its inputs.")
]


class Event(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A report on an `assignment`, or else on the `task` of a `workflow`."""

    type: EventType
    assignment: str | None = None
    occurred_at: float | None = None
    output_bytes: Annotated[float, Meta(ge=0, le=limits.MAX_BYTES)] | None = None
    workflow: str | None = None
    task: str | None = None
    machine: Annotated[str, Meta(description="Where it really runs, or ran.")] | None = None
    cause: Annotated[Cause, Meta(description="Why it failed.")] | None = None
    detail: Annotated[str, Meta(description="Text on the failure, up to 1 KiB.")] | None = None
    pause: Annotated[bool, Meta(description="The failed task waits until you unpause it.")] = False
    used: Used | None = None
    fetch: Fetch | None = None


Events = Annotated[list[Event], Meta(max_length=MAX_REPORTS)]


class ReportRequest(Body):
    events: Events


class Result(Struct, frozen=True, omit_defaults=True):
    assignment: Annotated[str | None, Meta(description="Null if the named task has none.")]
    outcome: Annotated[str, Meta(description="`applied`, `duplicate`, `stale` or `unknown`.")]
    detail: Annotated[str, Meta(description="What was ignored or corrected.")] | None = None


class ReportReply(Struct, frozen=True):
    results: list[Result]
    revoked: list[Revocation]


class AssignRequest(Body):
    """Apply `events`, then give each ready task a machine."""

    events: Events = []
    limit: Annotated[int, Meta(ge=0, le=2**31)] = DEFAULT_LIMIT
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


class Candidate(Struct, frozen=True):
    """A machine that the policy considered."""

    machine: str
    score: Annotated[float, Meta(description="Lower is better.")]
    expected_start: float
    expected_finish: float
    fetch: Annotated[float, Meta(description="Seconds spent on fetching inputs there.")]
    cost: Annotated[float, Meta(description="The task's price there.")]
    terms: Annotated[
        dict[str, float],
        Meta(description="The parts of `slack`'s score, by name. Empty under another rule."),
    ] = {}


class Placement(Struct, frozen=True, omit_defaults=True):
    """A task and the machine that was chosen for it."""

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
    explain: list[Candidate] = []
    resources: Annotated[dict[str, float], Meta(description="What it books, if anything.")] = {}
    fetch: Annotated[float, Meta(description="Seconds expected for its inputs, if any.")] = 0.0
    cause: Annotated[str, Meta(description="As its `failed` report gave.")] | None = None
    detail: Annotated[str, Meta(description="As its `failed` report gave.")] | None = None
    requested: Annotated[
        dict[str, float], Meta(description="What its task asked for. `sizing` may book less.")
    ] = {}


class Assignment(Placement, frozen=True):
    """A task on a machine. Reports name it by its `id`."""

    if TYPE_CHECKING:  # only a dry run's id is null, and `Pool.dry_run` returns `Placement`s
        id: str


class Waiting(Struct, frozen=True, gc=False):
    workflow: str
    task: str
    reason: Annotated[str, Meta(description=WAITING_REASONS)]
    detail: Annotated[str | None, Meta(description="What is lacking, or a backoff's length.")]


class AssignReply(Struct, frozen=True):
    assignments: list[Assignment]
    results: list[Result]
    revoked: list[Revocation]
    waiting: Annotated[list[Waiting], Meta(description="At most 100 of `waiting_total`.")]
    waiting_total: int
    ask_again_at: Annotated[
        float | None, Meta(description="When a timer ends, or a lease is to be renewed.")
    ]


class AssignmentPage(Struct, frozen=True):
    assignments: list[Assignment]
    next_cursor: NextCursor
