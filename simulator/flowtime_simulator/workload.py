"""What a simulation is fed: workflows and when they arrive."""

from collections.abc import Sequence
from typing import NamedTuple

from flowtime_core.specs import WorkflowSpec


class Arrival(NamedTuple):
    at: float
    workflow: WorkflowSpec


# In the order of its file, which need not be the order of arrival.
Trace = Sequence[Arrival]
