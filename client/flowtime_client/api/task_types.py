from typing import Annotated

from msgspec import Meta, Struct

from flowtime_client.api.common import NextCursor


class Hours(Struct, frozen=True):
    """An amount times the hours of each attempt, summed over those that reported its use."""

    requested: float
    booked: float
    used: Annotated[float, Meta(description="No attempt counts more than it was booked.")]
    unused: Annotated[float, Meta(description="`booked` less `used`.")]


class TaskType(Struct, frozen=True):
    """The tasks of one type that make the same request. Amounts are in cores and bytes."""

    type: Annotated[str | None, Meta(description="Null for tasks with no type, which get no size.")]
    runs: Annotated[int, Meta(description="Attempts that finished and reported `used`.")]
    kills: Annotated[
        int, Meta(description="Attempts that ran out of memory while booked below their request.")
    ]
    runtime: Annotated[
        float | None, Meta(description="The whole type's recent mean, in seconds at speed 1.")
    ]
    requested: dict[str, float]
    used: Annotated[
        dict[str, float],
        Meta(description="The median of recent runs' cores, and the largest recent peak."),
    ]
    size: Annotated[
        dict[str, float],
        Meta(description="What `sizing` books, or would. A resource with no size yet is left out."),
    ]
    core_hours: Hours
    memory_gib_hours: Hours


class TaskTypePage(Struct, frozen=True):
    types: list[TaskType]
    next_cursor: NextCursor
