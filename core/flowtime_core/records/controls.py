"""The fields of a workflow that may change while it runs.

To add one, put it here, on `WorkflowSpec`, and on the client's `Controls`. Files, traces, replies
and storage take their fields from those three.
"""

from typing import Any

from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted


class Controls(Struct, frozen=True):
    priority: int = 0
    deadline: float | None = None  # seconds after submission
    max_running: int | None = None
    preemptible: bool = False
    lease: float | None = None  # seconds

    def check(self) -> None:
        limits.check_range("priority", self.priority, limits.MIN_PRIORITY, limits.MAX_PRIORITY)
        if self.max_running is not None:
            limits.check_range("max_running", self.max_running, 1, limits.MAX_RUNNING)
        for name, seconds in (("deadline", self.deadline), ("lease", self.lease)):
            if seconds is not None and not 0 < seconds <= limits.MAX_RUNTIME:
                raise InvalidInputError(
                    f"{name} {quoted(seconds)} must be a number of seconds, "
                    f"above 0 and at most {limits.MAX_RUNTIME:g}"
                )


NO_CONTROLS = Controls()


def control_fields(owner: object) -> dict[str, Any]:
    """Read the controls, by name, from anything that has them as attributes."""
    return {name: getattr(owner, name) for name in Controls.__struct_fields__}
