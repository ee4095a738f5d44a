from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct, structs

from flowtime_core.settings import PoolSettings
from flowtime_service.schemas.common import Body, Cost, NextCursor

# Every setting, with its limits, and none of them required.
PoolChanges = defstruct(
    "PoolChanges",
    [(field.name, field.type | UnsetType, UNSET) for field in structs.fields(PoolSettings)],
    bases=(Body,),
    namespace={"__doc__": "Settings left out keep their values, or their defaults in a new pool."},
)


class Counts(Struct):
    machines: int
    workflows: Annotated[dict[str, int], Meta(description="By state, since the pool was made.")]
    tasks: Annotated[dict[str, int], Meta(description="By state, in running workflows.")]
    open_assignments: int
    failures: Annotated[dict[str, int], Meta(description="`failed` reports so far, by `cause`.")]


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
    shares: Annotated[dict[str, float], Meta(description="Each group's weight; 1 if left out.")]
    cost_weight: Annotated[float, Meta(description="Seconds of flowtime worth one unit of price.")]
    machine_health: bool
    retry_delay: float | None
    max_losses: int | None
    task_timeout: float | None
    rebalance: bool
    now: Annotated[float, Meta(description="The time on the pool's clock.")]
    counts: Counts
    mean_flowtime: Annotated[float | None, Meta(description="Over finished workflows.")]
    lower_bound: Annotated[
        float | None,
        Meta(description="Their mean critical path on the best machines they may use."),
    ]
    cost: Cost
    demand: Annotated[
        dict[str, float],
        Meta(description="What ready tasks need, unless they are paused."),
    ]


class PoolPage(Struct):
    pools: list[Pool]
    next_cursor: NextCursor
