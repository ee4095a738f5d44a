"""What a run of a trace came to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowtime_core.specs import MachineSpec
from flowtime_simulator.workload import Trace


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
    lower_bound: float
    decisions: int
    seconds: float
    spans: Sequence[Span] = field(default=(), repr=False)

    @property
    def finished(self) -> list[float]:
        return [flowtime for flowtime in self.flowtimes if flowtime is not None]

    @property
    def mean_flowtime(self) -> float:
        """Over the finished workflows, and NaN if there are none."""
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
            "lower_bound": self.lower_bound,
            "unfinished": len(self.flowtimes) - finished,
            "decisions": self.decisions,
            "seconds": self.seconds,
            "flowtimes": list(self.flowtimes),
        }


def lower_bound(trace: Trace, fleet: Sequence[MachineSpec]) -> float:
    """The mean critical path on the fastest machine."""
    top_speed = max(machine.speed for machine in fleet)
    return float(np.mean([arrival.workflow.shape.critical_path for arrival in trace])) / top_speed
