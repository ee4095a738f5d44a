"""The result of playing a trace, and its lower bound."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.state.fleet import Fleet
from flowtime_formats.traces.arrivals import Trace

Cause = Literal["failed", "hung", "no_match", "running"]


class Span(NamedTuple):
    """One attempt's time on a machine."""

    machine: str
    workflow: int  # its place in the trace
    task: int
    start: float
    finish: float


@dataclass(frozen=True)
class Result:
    flowtimes: Sequence[float | None]  # in trace order; None where the workflow did not finish
    makespan: float
    lower_bound: float  # over the finished workflows, and NaN if there are none
    deciders: Mapping[str, int]  # how many decisions each policy made
    seconds: float
    spans: Sequence[Span] = field(default=(), repr=False)
    cost: float = 0.0
    causes: Mapping[int, Cause] = field(default_factory=dict)  # by place in the trace
    kills: int = 0  # attempts that were booked less memory than they used
    bill: float | None = 0.0  # over the makespan; None if the machines are not known

    @property
    def unfinished(self) -> dict[Cause, list[int]]:
        """Group the unfinished workflows' indexes by cause. The default cause is `no_match`."""
        places: dict[Cause, list[int]] = {}
        for place, flowtime in enumerate(self.flowtimes):
            if flowtime is None:
                places.setdefault(self.causes.get(place, "no_match"), []).append(place)
        return places

    @property
    def decisions(self) -> int:
        return sum(self.deciders.values())

    @property
    def finished(self) -> list[float]:
        return [flowtime for flowtime in self.flowtimes if flowtime is not None]

    @property
    def mean_flowtime(self) -> float:
        """The mean is over the finished workflows, and is NaN if there are none."""
        finished = self.finished
        return float(np.mean(finished)) if finished else float("nan")

    def percentile(self, share: float) -> float:
        finished = self.finished
        return float(np.percentile(finished, share)) if finished else float("nan")

    def summary(self) -> dict[str, object]:
        """What `simulate --json` and `replay --json` print."""
        finished = len(self.finished)
        return {
            "mean_flowtime": self.mean_flowtime if finished else None,
            "p95_flowtime": self.percentile(95) if finished else None,
            "max_flowtime": self.percentile(100) if finished else None,
            "makespan": self.makespan,
            "lower_bound": self.lower_bound if finished else None,
            "cost": self.cost,
            "bill": self.bill,
            "kills": self.kills,
            "unfinished": len(self.flowtimes) - finished,
            "unfinished_by_cause": self.unfinished,
            "decisions": self.decisions,
            "decisions_by_policy": dict(self.deciders),
            "seconds": self.seconds,
            "flowtimes": list(self.flowtimes),
        }


def lower_bound(trace: Trace, fleet: Sequence[MachineSpec]) -> float:
    """The mean critical path, with each task on the fastest machine that it may use."""
    index = Fleet((machine, True) for machine in fleet)
    distinct = {id(workflow): workflow for _, workflow in trace}
    bounds = {key: index.lower_bound(workflow) for key, workflow in distinct.items()}
    return float(np.mean([bounds[id(workflow)] for _, workflow in trace]))


def lower_bound_of_finished(
    trace: Trace, fleet: Sequence[MachineSpec], flowtimes: Sequence[float | None]
) -> float:
    """The lower bound over the same workflows as the mean flowtime, and NaN if none finished."""
    finished = [one for one, took in zip(trace, flowtimes, strict=True) if took is not None]
    return lower_bound(finished, fleet) if finished else float("nan")
