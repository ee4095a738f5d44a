"""A pool's trace. It is a file format, so it is made of the types that read such files."""

from typing import Annotated

from msgspec import Meta, Struct

from flowtime_client.api.common import Body
from flowtime_formats.traces.arrivals import Observed
from flowtime_formats.workflows.native import NativeTask

MAX_TRACE_WORKFLOWS = 10_000


class TraceQuery(Body):
    limit: Annotated[
        int, Meta(ge=1, description=f"The most workflows, up to {MAX_TRACE_WORKFLOWS:,}.")
    ] = 1000


class TraceMachine(Struct):
    id: str
    speed: float
    slots: int
    labels: dict[str, str]
    capacity: dict[str, float] | None = None
    occupied: dict[str, float] = {}
    bandwidth: float | None = None
    kind: str | None = None
    price: float | None = None
    taints: list[str] = []


class TraceWorkflow(Struct):
    arrival: float
    tasks: list[NativeTask]
    on_failure: str = "continue"
    priority: int = 0
    group: str | None = None
    type: str | None = None
    observed: Annotated[
        Observed | None, Meta(description="Only where another scheduler placed some task.")
    ] = None


class PoolTrace(Struct):
    """Save it as a file: `simulate` and `compare` take it as both the trace and the fleet."""

    version: int
    machines: list[TraceMachine]
    workflows: list[TraceWorkflow]
