"""A pool's settings."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import (
    MAX_ATTEMPTS,
    MAX_LIMITS,
    MAX_RUNNING,
    MAX_RUNTIME,
    MAX_SHARES,
    MAX_TEXT_LENGTH,
)

DEFAULT_RUNTIME = 60.0

PolicyName = Literal["actor", "slack", "heft", "peft", "est"]
Dispatch = Literal["queue", "hold"]
Order = Literal["rank", "listed"]
Clock = Literal["wall", "manual"]

Name = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]
Share = Annotated[float, Meta(ge=1e-6, le=1e6)]
Limits = Annotated[
    dict[Name, Annotated[int, Meta(ge=0, le=MAX_RUNNING)]], Meta(max_length=MAX_LIMITS)
]


class PoolSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A field's default is its value in stored data that lacks it, so it must never change.

    A new pool starts with `DEFAULTS` instead.
    """

    policy: PolicyName = "actor"
    dispatch: Dispatch = "queue"
    order: Order = "rank"
    learning: bool = True
    pinned_model: str | None = None
    clock: Clock = "wall"
    max_attempts: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] = 3
    heartbeat_timeout: Annotated[float, Meta(gt=0, le=MAX_RUNTIME)] | None = None
    retention: Annotated[float, Meta(ge=0, le=MAX_RUNTIME)] = 7 * 24 * 3600.0
    shares: Annotated[dict[Name, Share], Meta(max_length=MAX_SHARES)] = {}
    cost_weight: Annotated[float, Meta(ge=0, le=MAX_RUNTIME)] = 0.0
    machine_health: bool = True
    retry_delay: Annotated[float, Meta(ge=0, le=MAX_RUNTIME)] | None = None
    max_losses: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] | None = None
    task_timeout: Annotated[float, Meta(gt=0, le=MAX_RUNTIME)] | None = None
    rebalance: bool = False
    sizing: bool = False
    share_memory: Annotated[float, Meta(ge=0, le=MAX_RUNTIME)] = 24 * 3600.0
    limits: Limits = {}
    default_runtime: Annotated[float, Meta(gt=0, le=MAX_RUNTIME)] = DEFAULT_RUNTIME

    def for_replay(self) -> dict[str, object]:
        """Give the settings that a simulation of this pool's own traffic keeps."""
        kept = ("shares", "share_memory", "cost_weight", "limits")
        return {name: getattr(self, name) for name in kept}

    def changed(self, changes: Mapping[str, object]) -> "PoolSettings":
        """These settings with `changes` made and checked."""
        try:
            return msgspec.convert({**msgspec.structs.asdict(self), **changes}, PoolSettings)
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"pool settings: {error}") from None


DEFAULTS = PoolSettings(dispatch="hold", retry_delay=10.0, max_losses=5)
