"""Rewards, worked out from a pool's events: those of a simulation, or of a stored stream."""

from typing import Literal

from flowtime_core.events import Assigned, Ended, Event, Submitted
from flowtime_core.pool import Pool
from flowtime_core.records import Workflow
from flowtime_model.scenario import Objective

Reward = Literal["dense", "completion"]


class Ledger:
    """Charges each event for the time that it is shown to have cost.

    `completion` charges when a workflow finishes, so a run's costs sum to its total flowtime, or
    its makespan. `dense` charges an assignment for the rise in the earliest possible end, and
    settles at the real end, so they sum to the same less the lower bound.
    """

    def __init__(
        self, pool: Pool, reward: Reward = "dense", objective: Objective = "flowtime"
    ) -> None:
        self._pool = pool
        self._dense = reward == "dense"
        self._by_makespan = objective == "makespan"
        self._top_speed = pool.fleet.top_speed or 1.0
        self._paid_until: dict[str, float] = {}  # for each live workflow
        self._horizon = self._least_horizon = self._last_end = pool.now  # for the makespan
        for workflow in pool.workflows.values():
            self._open(workflow)

    def reward(self, event: Event) -> float:
        """Minus the event's cost, in units of the pool's typical workflow at its very quickest."""
        cost = self.cost(event)
        if not cost:
            return 0.0
        # Workflows that were all said to take no time give no unit but the cost itself.
        return -cost / max(self._pool.traffic.critical_path / self._top_speed, abs(cost) / 1e3)

    def cost(self, event: Event) -> float:
        """In seconds. Give each event once, in order, when it or its transaction is applied."""
        if not isinstance(event, Assigned | Submitted | Ended):
            return 0.0
        self._top_speed = self._pool.fleet.top_speed or self._top_speed
        if isinstance(event, Submitted):
            workflow = self._pool.workflows.get(event.workflow)
            return 0.0 if workflow is None else self._open(workflow)
        if event.workflow not in self._paid_until:
            return 0.0
        return self._settle(event) if isinstance(event, Ended) else self._raise_bound(event)

    def _open(self, workflow: Workflow) -> float:
        end = workflow.earliest_end(self._top_speed) if self._dense else workflow.submitted_at
        if not self._dense and self._pool.totals.submitted == 1:
            self._horizon = end  # the makespan counts from the first arrival
        self._paid_until[workflow.id] = end
        if not self._dense or not self._by_makespan:
            return 0.0
        # No policy could end sooner, so what earlier decisions paid for this stretch is given back.
        unavoidable = max(end - self._least_horizon, 0.0)
        self._least_horizon += unavoidable
        return self._move_horizon(max(self._horizon, end)) - unavoidable

    def _raise_bound(self, event: Assigned) -> float:
        if not self._dense:
            return 0.0
        rise = max(event.bound - self._paid_until[event.workflow], 0.0)
        self._paid_until[event.workflow] += rise
        return self._move_horizon(max(self._horizon, event.bound)) if self._by_makespan else rise

    def _settle(self, event: Ended) -> float:
        """A workflow that failed or was cancelled has no flowtime to settle."""
        paid_until = self._paid_until.pop(event.workflow)
        if not self._by_makespan:
            return event.at - paid_until if event.state == "finished" else 0.0
        self._last_end = max(self._last_end, event.at)
        still_expected = self._horizon if self._paid_until else self._last_end
        return self._move_horizon(max(still_expected, self._last_end))

    def _move_horizon(self, to: float) -> float:
        moved, self._horizon = to - self._horizon, to
        return moved
