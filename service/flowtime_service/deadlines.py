"""Says whether a workflow has missed its deadline, or is forecast to miss it."""

from typing import Literal

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import Summary, time_of

Lateness = Literal["late", "at_risk"]


def due_at(workflow: Workflow | Summary) -> float | None:
    deadline = workflow.controls and workflow.controls.deadline
    return workflow.submitted_at + deadline if deadline else None


def lateness_of(pool: Pool, workflow: Workflow | Summary, ends: Ends) -> Lateness | None:
    """A workflow that has ended is late if it did so after its deadline, however it ended."""
    if (due := due_at(workflow)) is None:
        return None
    if workflow.state != "running":
        return "late" if (workflow.finished_at or 0.0) > due else None
    if time_of(pool) > due:
        return "late"
    finish = ends.get(workflow.number)
    return "at_risk" if finish is not None and finish.expected > due else None
