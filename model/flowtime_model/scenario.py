"""One run to learn from or be judged on, and where such runs come from."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from flowtime_core.settings import Dispatch, Order
from flowtime_core.specs import MachineSpec
from flowtime_simulator.disturbances import CALM, Disturbances
from flowtime_simulator.workload import Trace

Objective = Literal["flowtime", "makespan"]


class Scenario(NamedTuple):
    trace: Trace
    fleet: Sequence[MachineSpec]
    dispatch: Dispatch = "queue"
    order: Order = "rank"
    disturbances: Disturbances = CALM


class Scenarios(Protocol):
    """An endless supply. It is sent to other processes, and one seed gives one scenario in each."""

    def draw(self, seed: int) -> Scenario: ...
