"""A scenario is one simulated run's input: arrivals, a fleet and the pool's settings."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.settings import DEFAULTS, Dispatch, Order
from flowtime_formats.traces.arrivals import Trace
from flowtime_simulator.disturbances import CALM, Disturbances

Objective = Literal["flowtime", "makespan"]
# The sorts of generated scenario. All but the first and `streams` are `layout.SITUATIONS`.
Focus = Literal["all", "streams", "prices", "bursts", "kinds", "guesses", "sizes"]


class Scenario(NamedTuple):
    trace: Trace
    fleet: Sequence[MachineSpec]
    dispatch: Dispatch = DEFAULTS.dispatch
    order: Order = "rank"
    disturbances: Disturbances = CALM
    settings: Mapping[str, Any] = {}  # any others of the pool


class Scenarios(Protocol):
    """Draws scenarios by seed. It can be pickled, and a seed gives the same one in any process."""

    def draw(self, seed: int) -> Scenario: ...
