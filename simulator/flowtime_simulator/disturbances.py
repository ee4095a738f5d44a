"""The faults in a simulation. One seed gives every policy the same faults."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from msgspec.structs import replace

from flowtime_core.errors import InvalidInputError
from flowtime_core.limits import MAX_RUNTIME, check_range
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.traces.roster import Roster

MAX_LOSSES = 1_000_000
FAILS_WITHIN = 0.2  # seconds, on a broken machine

_ESTIMATES, _FAILURES, _LOSSES, _DEFECTS = range(4)

Defect = Literal["broken", "slow", "hung"]


@dataclasses.dataclass(frozen=True)
class Disturbances:
    noise: float = 0.0  # each estimate is the true runtime times a factor within 1 ± this
    missing: float = 0.0  # the share of tasks submitted without a runtime
    failure_rate: float = 0.0  # the chance that an attempt fails, at some point in its run
    losses_per_hour: float = 0.0  # how often each machine goes down
    downtime: float = 300.0  # seconds until a lost machine is back
    seed: int = 0
    broken: float = 0.0  # the share of the machines that fail every task at once
    slow: float = 0.0  # the share that take `slowdown` times as long as they should
    hung: float = 0.0  # the share on which no task ever ends
    slowdown: float = 10.0
    roster: Roster | None = None  # if the fleet's machines come and go

    def __post_init__(self) -> None:
        for name in ("noise", "missing", "failure_rate", "broken", "slow", "hung"):
            check_range(name, getattr(self, name), 0, 1)
        for name in ("losses_per_hour", "downtime", "seed"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InvalidInputError(f"{name} is {getattr(self, name)}; it must be 0 or more")
        check_range("slowdown", self.slowdown, 1, 1e6)
        if self.broken + self.slow + self.hung > 1:
            raise InvalidInputError("broken, slow and hung must not add up to more than 1")

    @property
    def is_only_noise(self) -> bool:
        defective = self.broken or self.slow or self.hung
        changing = self.losses_per_hour or self.roster
        return not (self.missing or self.failure_rate or changing or defective)

    def on(self, roster: Roster) -> "Disturbances":
        """Add the comings and goings of these machines, if there are any."""
        return dataclasses.replace(self, roster=roster if roster.changes else None)

    def defects(self, machines: int) -> dict[int, Defect]:
        """Pick the faulty machines, by index. Any share above 0 picks at least one."""
        kinds: list[Defect] = []
        for defect in get_args(Defect):
            if share := getattr(self, defect):
                kinds += [defect] * max(1, round(share * machines))
        places = np.random.default_rng([self.seed, _DEFECTS]).permutation(machines).tolist()
        return dict(zip(places, kinds, strict=False))

    def as_submitted(self, number: int, workflow: WorkflowSpec) -> WorkflowSpec:
        """Give the trace's workflow `number` with the runtimes that the scheduler is told."""
        if not (self.noise or self.missing):
            return workflow
        rng = np.random.default_rng([self.seed, _ESTIMATES, number])
        factors = rng.uniform(1 - self.noise, 1 + self.noise, len(workflow.ids)).tolist()
        withheld = (rng.random(len(workflow.ids)) < self.missing).tolist()
        tasks = []
        for task, factor, is_withheld in zip(workflow.tasks, factors, withheld, strict=True):
            # Beside runtimes by kind, the lack of one would mean that no other kind may run it.
            hidden = task.runtime is None or (is_withheld and not (task.runtimes or task.noop))
            runtime = None if hidden else min((task.runtime or 0.0) * factor, MAX_RUNTIME)
            by_kind = tuple((kind, min(run * factor, MAX_RUNTIME)) for kind, run in task.runtimes)
            tasks.append(replace(task, runtime=runtime, runtimes=by_kind))
        return replace(workflow, tasks=tuple(tasks))

    def fails_after(self, number: int, task: int, attempt: int) -> float | None:
        """Give the share of its run after which this attempt fails, or None if it succeeds."""
        if not self.failure_rate:
            return None
        draw = np.random.default_rng([self.seed, _FAILURES, number, task, attempt]).random()
        return draw / self.failure_rate if draw < self.failure_rate else None

    def outages(self, machines: int, start: float, end: float) -> Sequence[tuple[float, int]]:
        """List when each machine goes down. None does after `end`, so that every run finishes."""
        if not self.losses_per_hour:
            return []
        mean_uptime = 3600 / self.losses_per_hour
        if machines * (end - start) / (mean_uptime + self.downtime) > MAX_LOSSES:
            raise InvalidInputError(f"that would lose machines over {MAX_LOSSES:,} times")
        outages = []
        for machine in range(machines):
            rng = np.random.default_rng([self.seed, _LOSSES, machine])
            at = start + rng.exponential(mean_uptime)
            while at < end:
                outages.append((at, machine))
                at += self.downtime + rng.exponential(mean_uptime)
        return outages


CALM = Disturbances()
