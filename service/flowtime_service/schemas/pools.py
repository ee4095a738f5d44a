from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from flowtime_service.schemas.common import Body, NextCursor

PolicyName = Literal["actor", "slack", "heft", "peft", "est"]
Dispatch = Literal["queue", "hold"]
Order = Literal["rank", "listed"]
Clock = Literal["wall", "manual"]


class PoolChanges(Body):
    """Settings left out keep their values, or take their defaults in a new pool."""

    policy: PolicyName | UnsetType = UNSET
    dispatch: Dispatch | UnsetType = UNSET
    order: Order | UnsetType = UNSET
    learning: bool | UnsetType = UNSET
    pinned_model: str | None | UnsetType = UNSET
    clock: Clock | UnsetType = UNSET
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | UnsetType = UNSET
    heartbeat_timeout: Annotated[float, Meta(gt=0)] | None | UnsetType = UNSET
    retention: Annotated[float, Meta(ge=0)] | UnsetType = UNSET


class Counts(Struct):
    machines: int
    workflows: Annotated[dict[str, int], Meta(description="By state, since the pool was made.")]
    tasks: Annotated[dict[str, int], Meta(description="By state, in running workflows.")]
    open_assignments: int


class Pool(Struct):
    id: str
    policy: str
    dispatch: str
    order: str
    learning: bool
    pinned_model: str | None
    clock: str
    max_attempts: int
    heartbeat_timeout: float | None
    retention: float
    now: Annotated[float, Meta(description="The time on the pool's clock.")]
    counts: Counts
    mean_flowtime: Annotated[float | None, Meta(description="Over finished workflows.")]
    lower_bound: Annotated[
        float | None, Meta(description="Their mean critical path on the fastest machine.")
    ]


class PoolPage(Struct):
    pools: list[Pool]
    next_cursor: NextCursor
