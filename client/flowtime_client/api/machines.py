from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from flowtime_client import limits
from flowtime_client.api.assignments import Assignment
from flowtime_client.api.common import Amount, Body, NextCursor, Revocation

MachineState = Literal["up", "draining", "down"]
Capacity = Annotated[
    dict[str, Amount],
    Meta(description="By resource; one left out is 0. It sets the pool's `dispatch` to `hold`."),
]
Occupied = Annotated[dict[str, Amount], Meta(description="What others use of the capacity now.")]
Bandwidth = Annotated[float, Meta(description="Bytes a second at which it fetches inputs.")]
Kind = Annotated[str, Meta(description="Its type, as tasks' `runtimes` name it.")]
Price = Annotated[float, Meta(description="For an hour of the whole machine.")]
Taints = Annotated[list[str], Meta(description="Only a task that `tolerates` them all may use it.")]


class MachineChanges(Body):
    """Fields left out keep their values, and null clears one. A new machine needs a `speed`."""

    speed: Annotated[float, Meta(ge=limits.MIN_SPEED, le=limits.MAX_SPEED)] | UnsetType = UNSET
    slots: Annotated[int, Meta(ge=1, le=limits.MAX_SLOTS)] | UnsetType | None = UNSET
    labels: dict[str, str] | UnsetType | None = UNSET
    state: MachineState | UnsetType = UNSET
    capacity: Capacity | UnsetType | None = UNSET
    occupied: Occupied | UnsetType | None = UNSET
    bandwidth: Bandwidth | UnsetType | None = UNSET
    kind: Kind | UnsetType | None = UNSET
    price: Price | UnsetType | None = UNSET
    taints: Taints | UnsetType | None = UNSET


class MachineHealth(Struct, frozen=True):
    """While it has a `trial_at`, the tasks that fail on it go elsewhere if they can."""

    state: Annotated[str, Meta(description="`healthy`, `suspect` or `unhealthy`.")]
    reason: str | None
    trial_at: Annotated[float | None, Meta(description="When it is given a task to try it again.")]


class MachineStatus(Struct, frozen=True):
    id: str
    speed: float
    slots: Annotated[int, Meta(description=f"{limits.MAX_SLOTS} where only its capacity limits.")]
    labels: dict[str, str]
    state: str
    open_assignments: int
    last_seen: Annotated[float, Meta(description="Its last heartbeat or PUT.")]
    capacity: dict[str, float] | None
    occupied: dict[str, float]
    free: Annotated[
        dict[str, float] | None, Meta(description="The capacity less `occupied` and its tasks'.")
    ]
    bandwidth: Bandwidth | None
    kind: Kind | None
    price: Price | None
    taints: Taints
    health: MachineHealth
    measured_speed: Annotated[
        float | None,
        Meta(description="It replaces a `speed` that is clearly wrong."),
    ]


class MachineReply(MachineStatus, frozen=True):
    revoked: list[Revocation]


class MachinePage(Struct, frozen=True):
    machines: list[MachineStatus]
    next_cursor: NextCursor


class Heartbeat(Struct, frozen=True):
    state: str
    assignments: Annotated[list[Assignment], Meta(description="The open ones, in queue order.")]
