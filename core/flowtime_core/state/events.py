"""Facts about a pool, in the order they happened. Applying them needs no policy.

They are stored: see `storage` before changing a field. A tag is never reused.
"""

from typing import Literal

from msgspec import Struct

from flowtime_core.records.amounts import Requests
from flowtime_core.records.attempt import Cause, Revocation, RevokeReason, RuntimeSource, Usage
from flowtime_core.records.caller import Caller
from flowtime_core.records.controls import Controls
from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_core.records.settings import PoolSettings
from flowtime_core.records.use import Use
from flowtime_core.records.workflow import AddedTask, Workflow, WorkflowState
from flowtime_core.records.workflow_spec import WorkflowSpec


class _Event(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    pass


class Tick(_Event, frozen=True, tag=1):
    """The events that follow happen at this time."""

    at: float


class Configured(_Event, frozen=True, tag=2):
    settings: PoolSettings


class MachinePut(_Event, frozen=True, tag=3):
    spec: MachineSpec
    state: MachineState
    is_heard: bool = True  # This is false when the pool itself found the machine silent.


class MachineRemoved(_Event, frozen=True, tag=4):
    machine: str


class Heartbeat(_Event, frozen=True, tag=5):
    machine: str


class Submitted(_Event, frozen=True, tag=6):
    workflow: str
    key: str
    spec: WorkflowSpec
    estimates: tuple[float, ...] | None
    is_open: bool = False
    paused: tuple[int, ...] = ()
    by: str | None = None  # the name of the caller's token


class Assigned(_Event, frozen=True, tag=7):
    workflow: str
    task: int
    machine: str
    runtime: float
    runtime_source: RuntimeSource
    expected_start: float
    expected_finish: float
    bound: float  # the earliest that the workflow can end after this
    policy: str
    model: str | None
    usage: Usage | None = None  # the machine's usage after this assignment
    fetch: float = 0.0
    kind_run: float | None = None
    price: float = 0.0
    default_cpu: int = 0  # the thousandths of a cpu for a task that names no resources
    booked: Requests | None = None  # the task's size, if that is booked in place of its request
    weight: int = 0  # its share of the pool, if its group's use is remembered: see `shares`
    least_used: float = 0.0  # Its group counts as having used at least this much.
    slowdown: float | None = None  # expected, if it is booked fewer cores than its type's size


class Started(_Event, frozen=True, tag=8):
    assignment: str
    at: float


class Closed(_Event, frozen=True, tag=9):
    """An attempt has ended, and its room is free. A task that did not finish waits again."""

    assignment: str
    state: Literal["finished", "failed", "lost", "revoked", "skipped", "declined"]
    at: float
    reason: RevokeReason | None = None
    output_bytes: float | None = None
    cause: Cause | None = None
    detail: str | None = None
    pause: bool = False  # a failed task waits as paused
    used: Use | None = None
    fetch: float | None = None  # as it really was


class StopRequested(_Event, frozen=True, tag=10):
    """A running attempt becomes `stopping`. One that is stopping already takes the new reason."""

    assignment: str
    reason: RevokeReason


class Abandoned(_Event, frozen=True, tag=11):
    """A task failed for good, and the descendants that needed it are cancelled."""

    workflow: str
    task: int


class Ended(_Event, frozen=True, tag=12):
    """The workflow leaves the pool. Whatever it had left to do is cancelled."""

    workflow: str
    state: WorkflowState
    at: float
    lower_bound: float | None
    by: str | None = None  # the name of the token that cancelled it


class Noted(_Event, frozen=True, tag=13):
    """The next call for assignments must announce these revocations."""

    revocations: tuple[Revocation, ...]


class Announced(_Event, frozen=True, tag=14):
    """A call for assignments has announced the noted revocations."""

    keys: tuple[str, ...] | None = None  # It is done with these workflows' only.


class Extended(_Event, frozen=True, tag=15):
    """Tasks were added, or changed before they were assigned."""

    workflow: str
    tasks: dict[int, AddedTask]


class Paused(_Event, frozen=True, tag=16):
    workflow: str
    tasks: tuple[int, ...]
    is_paused: bool


class Sealed(_Event, frozen=True, tag=17):
    """An open workflow gets no more tasks."""

    workflow: str


class Settled(_Event, frozen=True, tag=18):
    """A task that had no assignment was reported to have ended."""

    workflow: str
    task: int
    state: Literal["finished", "failed", "skipped"]
    at: float
    machine: str | None
    output_bytes: float | None
    cause: Cause | None = None
    detail: str | None = None
    pause: bool = False  # a failed task waits as paused
    used: Use | None = None


class Moved(_Event, frozen=True, tag=19):
    """The task runs on a different machine from the one that it was assigned."""

    assignment: str
    machine: str


class Reopened(_Event, frozen=True, tag=20):
    """An ended workflow returns from the archive to run its failed and cancelled tasks."""

    record: Workflow


class Rewound(_Event, frozen=True, tag=21):
    """The wall clock had been ahead, and the pool goes back to this time."""

    at: float


class RequestChanged(_Event, frozen=True, tag=24):
    """The task of an open assignment asks for other resources in its next attempt."""

    assignment: str
    resources: Requests


class MachineCleared(_Event, frozen=True, tag=30):
    """An operator had the pool forget this machine's failures and its measured speed."""

    machine: str


class Called(_Event, frozen=True, tag=50):
    """A call named the workflow with this key."""

    key: str
    caller: Caller


class Lapsed(_Event, frozen=True, tag=51):
    """A lease ran out. The events that follow cancel its workflow and free its room."""

    key: str
    workflow: str | None  # None if it had ended already


class Adjusted(_Event, frozen=True, tag=55):
    """A live workflow has these controls from now on."""

    workflow: str
    controls: Controls


class Claimed(_Event, frozen=True, tag=60):
    """Tasks on this machine were preempted for this ready task, so it gets their room."""

    workflow: str
    task: int
    machine: str


class Elapsed(_Event, frozen=True, tag=56):
    """A `noop` task's timer ran out, and the task finished at that time."""

    workflow: str
    task: int


Event = (
    Tick
    | Configured
    | MachinePut
    | MachineRemoved
    | Heartbeat
    | Submitted
    | Assigned
    | Started
    | Closed
    | StopRequested
    | Abandoned
    | Ended
    | Noted
    | Announced
    | Extended
    | Paused
    | Sealed
    | Settled
    | Moved
    | Reopened
    | Rewound
    | RequestChanged
    | Called
    | Lapsed
    | Adjusted
    | Elapsed
    | MachineCleared
    | Claimed
)
