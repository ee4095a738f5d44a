"""Tries a model on a few tasks before it is stored, since finite weights can still overflow."""

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import actor_of
from flowtime_model.model_file import BadModelError, Model
from flowtime_simulator.simulation import simulate

_FLEET = [MachineSpec("slow", 1.0), MachineSpec("fast", 4.0)]
_DIAMOND = build_workflow(
    [
        TaskSpec("split", 5.0),
        TaskSpec("short", 1.0, parents=["split"]),
        TaskSpec("long", 90.0, parents=["split"]),
        TaskSpec("join", 10.0, parents=["short", "long"]),
    ]
)


def check_answers(model: Model) -> None:
    trace = [Arrival(at, _DIAMOND) for at in (0.0, 1.0, 8.0)]
    if set(simulate(trace, _FLEET, actor_of(model), "queue").deciders) != {"actor"}:
        raise BadModelError("its scores are not finite: the weights are too large")
