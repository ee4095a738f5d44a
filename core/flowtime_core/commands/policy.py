"""What the core asks of a planner. A planner only proposes: the core checks each proposal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from flowtime_core.records.attempt import Assignment
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.events import Assigned
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import WaitingReason

MAX_WAITING_LISTED = 100


class Scope(Struct, frozen=True):
    """What one call may assign."""

    limit: int
    workflow: Workflow | None = None
    task: int | None = None
    candidates: Sequence[str] | None = None
    explain: bool = False


class Considered(NamedTuple):
    machine: str
    score: float  # lower is better
    expected_start: float
    expected_finish: float
    fetch: float = 0.0  # seconds of it spent on fetching inputs
    cost: float = 0.0


class Placement(Struct, frozen=True):
    assignment: Assignment
    considered: list[Considered] | None = None  # best first, if asked to explain


class Waiting(NamedTuple):
    workflow: str
    task: str
    reason: WaitingReason
    detail: str | None = None


Record = Callable[[Assigned, list[Considered] | None], None]


class Policy(Protocol):
    @property
    def name(self) -> str: ...

    def plan(self, pool: Pool, scope: Scope, record: Record) -> None:
        """Give `record` each proposal in turn. It applies the proposal to the pool, or raises."""

    def first_ready(self, pool: Pool, scope: Scope) -> tuple[list[tuple[Workflow, int, bool]], int]:
        """The first ready tasks in scope, each with whether it could start, and how many in all."""

    def moves(self, pool: Pool, limit: int) -> list[Assignment]:
        """Queued tasks that another machine would finish clearly sooner."""
