"""What a pool knows of the caller that owns a workflow: when it last called, and its lease."""

from msgspec import Struct

# A call for one workflow leaves room for another that was submitted or asked for this recently.
PRESENT_SECONDS = 30.0


class Wait(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """A call that is waiting. It is stored, because another process may hold its connection."""

    until: float  # This is on the host's clock, even where the pool's own clock is manual.
    wants_room: bool


class Caller(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    asked_at: float  # when its workflow was last submitted, retried or asked for
    renewed_at: float
    lease: float | None = None
    waits: tuple[Wait, ...] = ()
    stopping: int = 0  # the attempts that still hold room, once its workflow has ended
