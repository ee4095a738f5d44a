"""What the core asks of a policy. A policy only proposes a `Plan`, which the core then verifies."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from flowtime_core.records.attempt import Assignment, Revocation
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.events import Assigned, Claimed
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import WaitingReason

MAX_WAITING_LISTED = 100


class Scope(Struct, frozen=True):
    """The limits on what one call may start or stop."""

    limit: int
    workflow: Workflow | None = None
    task: int | None = None
    candidates: Sequence[str] | None = None
    explain: bool = False
    may_stop: bool = False  # Only a first plan may have stops, and none for one task or machine.
    # A call for one workflow plans these with it, and so leaves room for those that are ahead.
    others: Sequence[Workflow] = ()


class Considered(NamedTuple):
    """A machine that a policy considered for a task."""

    machine: str
    score: float  # lower is better
    expected_start: float
    expected_finish: float
    fetch: float  # seconds spent on fetching inputs
    cost: float
    terms: dict[str, float]  # the parts of `slack`'s score, by name; empty under another rule


class Placement(Struct, frozen=True):
    assignment: Assignment
    considered: list[Considered] | None = None  # best first, if asked to explain


# A waiting task's workflow, id, reason and detail. A named tuple would be slower to make.
Waiting = tuple[str, str, WaitingReason, str | None]


class Plan(Struct, frozen=True):
    """Everything that a policy wants done in one call."""

    starts: Sequence[Assigned] = ()
    stops: Sequence[Revocation] = ()
    considered: dict[int, list[Considered]] = {}  # It explains starts, by their index.
    # The core calls this once it has applied every start. A policy whose own copy of the pool
    # already includes the starts learns from it that the copy is right.
    after_starts: Callable[[], None] | None = None
    claims: Sequence[Claimed] = ()  # the ready tasks that the stops make room for
    left_for: str | None = None  # the first other workflow that room was left for


class Policy(Protocol):
    @property
    def name(self) -> str: ...

    def plan(self, pool: Pool, scope: Scope) -> Plan: ...

    def first_ready(self, pool: Pool, scope: Scope) -> tuple[list[tuple[Workflow, int, bool]], int]:
        """List the first ready tasks in scope, each with whether it could start, and count all."""
