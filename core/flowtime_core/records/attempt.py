"""One attempt at a task, which the API calls an assignment.

    assigned -> running -> stopping -> revoked
        +----------+-> finished, failed, lost, revoked, skipped or declined

An attempt is open in the first three states. An `assigned` attempt waits in its machine's queue, or
has a slot and is assumed to have started. It is `running` only once its start has been reported.

A `stopping` attempt is no longer wanted, but keeps its room until its end is reported. If its
workflow is still live, its task then waits again and is charged no attempt, unless it finished
before it could be stopped. If its workflow has ended, the attempt is called withdrawn, and users
see its state as `cancelled`.
"""

from typing import Literal

from msgspec import Struct

from flowtime_core.records.amounts import Requests
from flowtime_core.records.stored import Stored
from flowtime_core.records.task import Holds
from flowtime_core.records.use import Use, cores_and_bytes

RuntimeSource = Literal["given", "type_mean", "pool_mean", "default", "corrected", "ancestors"]
AssignmentState = Literal[
    "assigned",
    "running",
    "stopping",
    "finished",
    "failed",
    "lost",
    "revoked",
    "skipped",
    "declined",
]
PublicState = Literal[AssignmentState, "cancelled"]
RevokeReason = Literal[
    "machine_down",
    "machine_deleted",
    "heartbeat_timeout",
    "workflow_cancelled",
    "workflow_failed",
    "no_queue",
    "timeout",
    "rebalanced",
    "preempted",
]
# Why an attempt failed. `task` and `out_of_memory` never count against its machine.
Cause = Literal["machine", "task", "out_of_memory"]
# The planner's summary of a machine's recent assignments. The core stores it and does not use it.
Usage = tuple[float, float, float, float]

OBSERVED = "observed"  # the policy of an assignment that the orchestrator made by itself
NOOP = "noop"  # the policy of the attempt that records the end of a `noop` task
NO_MACHINE = ""  # the machine of an attempt that was only reported to have ended

WORKFLOW_ENDINGS = frozenset({"workflow_cancelled", "workflow_failed"})
_LOSSES = frozenset({"machine_down", "machine_deleted", "heartbeat_timeout"})


class Assignment(Stored, gc=False):
    """One attempt at a task, on one machine."""

    id: str
    number: int  # It counts up through the pool's life, and orders every machine's queue.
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
    started_at: float | None = None  # This is only assumed, unless `is_start_reported`.
    due: float = 0.0  # the expected finish, once it has a slot
    ended_at: float | None = None
    reason: RevokeReason | None = None
    resources: Requests = ()  # what is booked
    fetch: float = 0.0  # seconds expected for fetching its inputs
    kind_run: float | None = None  # seconds in place of runtime / speed, for its kind or `slowdown`
    price: float = 0.0  # per second, for its share of the machine
    output_bytes: float | None = None
    cause: Cause | None = None  # why it failed, if the report said so
    detail: str | None = None  # the orchestrator's own words on that failure
    engine_retries: bool = False  # Its failure paused the task, so the pool does not retry it.
    next_resources: Requests | None = None  # the task's request, if it changed during this attempt
    stopping_since: float | None = None
    is_given_back: bool = False  # Its machine was at fault, so its task is not charged.
    is_start_reported: bool = False  # Otherwise `started_at` is when it reached a free slot.
    stopped_group: str = ""  # its workflow's group, since a stopping attempt can outlive that
    requested: Requests | None = None  # the task's request, if `resources` are less than that
    used: Use | None = None  # as its last report gave
    weight: int = 0  # what it counts towards its group's use, until it ends or is stopped
    holds: Holds = ()
    slowdown: float | None = None  # expected, if it is booked fewer cores than its type's size

    def __post_init__(self) -> None:
        """Let other threads run while many are decoded, as `Task` does."""

    @property
    def duration(self) -> float:
        """The seconds for which it is expected to occupy its slot."""
        return self.fetch + (self.runtime / self.speed if self.kind_run is None else self.kind_run)

    @property
    def cost(self) -> float:
        """A stopped attempt is paid for until its stop was requested, as no report may follow."""
        until = self.ended_at if self.stopping_since is None else self.stopping_since
        if self.started_at is None or until is None:
            return 0.0
        return self.price * max(0.0, until - self.started_at)

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    @property
    def is_withdrawn(self) -> bool:
        """Whether it is stopping and its workflow has ended."""
        return self.state == "stopping" and self.reason in WORKFLOW_ENDINGS

    @property
    def public_state(self) -> PublicState:
        """The state as the API and traces show it."""
        return "cancelled" if self.is_withdrawn else self.state

    @property
    def outgrew_size(self) -> bool:
        """Whether it ran out of memory while it was booked less memory than it requested."""
        if self.cause != "out_of_memory" or self.requested is None:
            return False
        return cores_and_bytes(self.resources)[1] < cores_and_bytes(self.requested)[1]

    @property
    def is_charged(self) -> bool:
        """Whether it used one of its task's `max_attempts`."""
        return (self.state == "failed" and not self.outgrew_size) or self.reason == "timeout"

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
