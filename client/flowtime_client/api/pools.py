from typing import Annotated

from msgspec import Meta, Struct

from flowtime_client.api.common import Cost, NextCursor


class Counts(Struct, frozen=True):
    machines: int
    workflows: Annotated[dict[str, int], Meta(description="By state, since the pool was made.")]
    tasks: Annotated[dict[str, int], Meta(description="By state, in running workflows.")]
    open_assignments: int
    failures: Annotated[
        dict[str, int], Meta(description="`failed` reports so far, by `cause`.")
    ] = {}


class PoolStatus(Struct, frozen=True):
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
    share_memory: Annotated[float, Meta(description="Seconds over which a group's use fades.")]
    cost_weight: Annotated[float, Meta(description="Seconds of flowtime worth one unit of price.")]
    default_runtime: Annotated[float, Meta(description="The guess until any task has finished.")]
    machine_health: bool
    retry_delay: float | None
    max_losses: int | None
    task_timeout: float | None
    rebalance: bool
    sizing: Annotated[bool, Meta(description="Tasks are booked what their type really uses.")]
    limits: Annotated[dict[str, int], Meta(description="For tasks' `holds`; 1 if left out.")]
    held: Annotated[dict[str, int], Meta(description="What open assignments hold of the limits.")]
    now: Annotated[float, Meta(description="The time on the pool's clock.")]
    counts: Counts
    mean_flowtime: Annotated[float | None, Meta(description="Over finished workflows.")]
    lower_bound: Annotated[
        float | None,
        Meta(description="Their mean critical path on the best machines they may use."),
    ]
    cost: Cost
    bill: Annotated[
        float, Meta(description="Each machine's price for all the time that it was not `down`.")
    ]
    demand: Annotated[
        dict[str, float],
        Meta(description="What ready tasks would be booked, unless paused or past a limit."),
    ]
    requested_demand: Annotated[
        dict[str, float], Meta(description="What those tasks ask for. `sizing` may book less.")
    ]


class PoolPage(Struct, frozen=True):
    pools: list[PoolStatus]
    next_cursor: NextCursor
