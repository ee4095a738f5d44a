from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from flowtime_core import limits
from flowtime_core.records import MachineState
from flowtime_service.schemas.assignments import Assignment
from flowtime_service.schemas.common import Body, NextCursor, Revoked


class MachineChanges(Body):
    """Fields left out keep their values. A new machine needs a `speed`."""

    speed: Annotated[float, Meta(ge=limits.MIN_SPEED, le=limits.MAX_SPEED)] | UnsetType = UNSET
    slots: Annotated[int, Meta(ge=1, le=limits.MAX_SLOTS)] | UnsetType = UNSET
    labels: dict[str, str] | UnsetType = UNSET
    state: MachineState | UnsetType = UNSET


class Machine(Struct):
    id: str
    speed: float
    slots: int
    labels: dict[str, str]
    state: str
    open_assignments: int
    last_seen: Annotated[float, Meta(description="Its last heartbeat or PUT.")]


class MachineReply(Machine):
    revoked: list[Revoked]


class MachinePage(Struct):
    machines: list[Machine]
    next_cursor: NextCursor


class Heartbeat(Struct):
    state: str
    assignments: Annotated[list[Assignment], Meta(description="The open ones, in queue order.")]
