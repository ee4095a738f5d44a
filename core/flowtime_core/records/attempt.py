"""One attempt at a task, which the API calls an assignment."""

from typing import Literal

from msgspec import Struct

from flowtime_core.records.amounts import Requests
from flowtime_core.records.stored import Stored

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

OBSERVED = "observed"  # the policy of an assignment that the orchestrator made by itself
NO_MACHINE = ""  # of an attempt that was only reported to have ended

_LOSSES = frozenset({"machine_down", "machine_deleted", "heartbeat_timeout"})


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


def assignment_id(workflow_key: str, task: int, attempt: int) -> str:
    return f"{workflow_key}-{task}-{attempt}"


def workflow_key_of(assignment: str) -> str:
    return assignment.partition("-")[0]
