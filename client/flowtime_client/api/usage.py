from typing import Annotated

from msgspec import Meta, Struct


class GroupUsage(Struct, frozen=True):
    group: Annotated[str | None, Meta(description="Null for the workflows that name none.")]
    workflows: Annotated[int, Meta(description="Those that were running at some time in it.")]
    tasks: Annotated[int, Meta(description="The attempts that started in the period.")]
    task_hours: Annotated[float, Meta(description="The hours for which attempts ran in it.")]
    resource_hours: Annotated[
        dict[str, float], Meta(description="Each resource's booked amount, times those hours.")
    ]
    cost: float
    mean_wait: Annotated[
        float | None, Meta(description="Seconds from ready to started, over those `tasks`.")
    ]


class PoolUsage(Struct, frozen=True):
    """What each group used from `since` to `until`, on the pool's clock."""

    since: float
    until: float
    groups: Annotated[list[GroupUsage], Meta(description="By name.")]
