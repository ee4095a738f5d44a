"""What a workflow's attempts held, cost and waited, in all or within a period."""

from math import inf

from msgspec import Struct

from flowtime_core.records.amounts import ONE
from flowtime_core.records.attempt import NO_MACHINE, Assignment
from flowtime_core.records.workflow import Workflow


class Consumption(Struct, array_like=True):
    """It is stored with an ended workflow: a new field goes last, with a default."""

    seconds: float = 0.0  # for which attempts had a place on a machine
    held: dict[str, float] = {}  # each resource's amount, times those seconds
    cost: float = 0.0
    starts: int = 0
    waited: float = 0.0  # by the attempts that started, since their tasks were ready

    def add(self, other: "Consumption") -> None:
        self.seconds += other.seconds
        self.cost += other.cost
        self.starts += other.starts
        self.waited += other.waited
        for name, amount in other.held.items():
            self.held[name] = self.held.get(name, 0.0) + amount

    def add_attempt(
        self, workflow: Workflow, attempt: Assignment, since: float, until: float
    ) -> None:
        """Add the part within the period. As with cost, a stopped attempt counts until its stop."""
        start = attempt.started_at
        if start is None or start > until or attempt.machine == NO_MACHINE:
            return
        end = attempt.ended_at if attempt.stopping_since is None else attempt.stopping_since
        seconds = min(until, inf if end is None else end) - max(since, start)
        if 0 < seconds < inf:
            self.seconds += seconds
            self.cost += attempt.price * seconds
            for name, amount in attempt.resources:
                self.held[name] = self.held.get(name, 0.0) + amount / ONE * seconds
        if since <= start:
            self.starts += 1
            self.waited += max(0.0, start - _ready_at(workflow, attempt))


def consumption_of(workflow: Workflow, since: float = -inf, until: float = inf) -> Consumption:
    use = Consumption()
    for attempts in workflow.attempts.values():
        for attempt in attempts:
            use.add_attempt(workflow, attempt, since, until)
    return use


def _ready_at(workflow: Workflow, attempt: Assignment) -> float:
    """Give the last time before the attempt at which something stopped holding its task back."""
    task, attempts = attempt.index, workflow.attempts
    ready_at, assigned_at = workflow.submitted_at, attempt.assigned_at
    for released in workflow.released_at.get(task, ()):
        if ready_at < released <= assigned_at:
            ready_at = released
    for other in (task, *workflow.task(task).parents):
        for earlier in attempts.get(other, ()):
            ended = earlier.ended_at
            if ended is not None and earlier.number < attempt.number and ended > ready_at:
                ready_at = ended
    return ready_at
