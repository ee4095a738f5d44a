"""The checks on a planner's proposals. They share no code with the planner."""

from flowtime_core.commands.policy import Scope
from flowtime_core.errors import InvariantError
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import not_before


def verify_placement(pool: Pool, scope: Scope, proposal: events.Assigned) -> Workflow:
    """The workflow of a proposal that may be recorded."""
    workflow, task = pool.workflows.get(proposal.workflow), proposal.task
    machine = pool.machines.get(proposal.machine)
    if workflow is None or workflow.states[task : task + 1] != ["ready"]:
        fault = "the task is not ready"
    elif not_before(pool, workflow, task) > pool.now:
        fault = "the task must wait"
    elif (
        machine is None
        or machine.state != "up"
        or not machine.spec.admits(workflow.spec.profiles[task])
        or (scope.candidates is not None and proposal.machine not in scope.candidates)
    ):
        fault = "the task may not use it"
    elif (
        machine.spec.capacity is None
        and pool.fleet.with_capacity
        and any(amount for _, amount in workflow.task(task).resources)
    ):
        fault = "it has no capacity for the task's resources"
    elif pool.settings.dispatch == "hold" and not machine.has_room(workflow.task(task).resources):
        fault = "it has no room"
    else:
        return workflow
    raise InvariantError(
        f"policy {proposal.policy} proposed machine {proposal.machine!r} for task {task} "
        f"of workflow {proposal.workflow!r}, but {fault}"
    )


def verify_move(assignment: Assignment) -> Assignment:
    if assignment.started_at is not None or not assignment.is_open:
        raise InvariantError(f"a policy proposed to move {assignment.id}, which is not in a queue")
    return assignment
