"""The records in a trace: workflows, their arrivals, and what was observed of them."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from flowtime_core.limits import MAX_TIME
from flowtime_core.records.attempt import PublicState
from flowtime_core.records.workflow_spec import WorkflowSpec


class Arrival(NamedTuple):
    at: float
    workflow: WorkflowSpec


# In the order of its file, which need not be the order of arrival.
Trace = Sequence[Arrival]

Seconds = Annotated[float, Meta(ge=0, le=MAX_TIME)]


class ObservedAttempt(Struct, frozen=True, omit_defaults=True):
    """An attempt that another scheduler placed. A field that was not reported is left out."""

    task: str
    state: PublicState
    machine: str | None = None
    started_at: Seconds | None = None
    ended_at: Seconds | None = None


class Observed(Struct, frozen=True):
    """What really became of a workflow. Its `flowtime` is null while it runs."""

    flowtime: Seconds | None
    cost: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    attempts: list[ObservedAttempt] = []
