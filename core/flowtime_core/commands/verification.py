"""The checks on a policy's plan. They share no code with the planner, so they catch its faults."""

from collections.abc import Sequence

from flowtime_core.commands.policy import Scope
from flowtime_core.errors import InvariantError
from flowtime_core.limits import MAX_PREEMPTIONS
from flowtime_core.records.attempt import Assignment, Revocation
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.booking import may_be_booked
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import not_before


def verify_start(pool: Pool, scope: Scope, proposal: events.Assigned) -> Workflow:
    """Raise unless the task may start on that machine, and return the task's workflow."""
    workflow, task = pool.workflows.get(proposal.workflow), proposal.task
    machine = pool.machines.get(proposal.machine)
    if workflow is None or workflow.states[task : task + 1] != ["ready"]:
        fault = "the task is not ready"
    elif scope.workflow is not None and scope.workflow is not workflow:
        fault = "the call is for another workflow"
    elif (task in workflow.paused or task in workflow.attempts) and not_before(
        pool, workflow, task
    ) > pool.now:
        fault = "the task must wait"
    elif pool.holdings.is_full(workflow):
        fault = "its workflow is at its max_running"
    elif (profile := workflow.profile_of(task)).holds and pool.holdings.lacking(
        profile.holds, pool.settings.limits
    ):
        fault = "its holds are not free"
    elif (
        machine is None
        or machine.state != "up"
        or not machine.spec.admits(profile)
        or (scope.candidates is not None and proposal.machine not in scope.candidates)
    ):
        fault = "the task may not use it"
    elif (
        machine.spec.capacity is None
        and pool.fleet.with_capacity
        and any(amount for _, amount in profile.resources)
    ):
        fault = "it has no capacity for the task's resources"
    elif proposal.booked and not may_be_booked(pool, workflow, task, proposal.booked):
        fault = "that is not the task's size"
    elif pool.settings.dispatch == "hold" and not machine.has_room(
        proposal.booked or profile.resources
    ):
        fault = "it has no room"
    else:
        return workflow
    raise InvariantError(
        f"policy {proposal.policy} proposed machine {proposal.machine!r} for task {task} "
        f"of workflow {proposal.workflow!r}, but {fault}"
    )


def verify_stops(pool: Pool, scope: Scope, stops: Sequence[Revocation]) -> None:
    seen = set()
    for stop in stops:
        attempt = pool.assignments.get(stop.assignment)
        if not scope.may_stop:
            fault = "this call may stop nothing"
        elif attempt is None:
            fault = "it is not open"
        elif attempt.state == "stopping" or attempt.id in seen:
            fault = "it is already being stopped"
        elif stop.reason not in ("rebalanced", "preempted"):
            fault = "a policy may not give that reason"
        elif stop.reason == "rebalanced" and attempt.started_at is not None:
            fault = "it is not in a queue"
        elif stop.reason == "preempted" and not _may_be_preempted(pool, attempt):
            fault = "it may not be preempted"
        else:
            seen.add(attempt.id)
            continue
        raise InvariantError(
            f"a policy proposed to stop {stop.assignment} as {stop.reason}, but {fault}"
        )


def _may_be_preempted(pool: Pool, attempt: Assignment) -> bool:
    workflow = pool.workflows[attempt.workflow]
    return workflow.controls.preemptible and workflow.preemptions(attempt.index) < MAX_PREEMPTIONS


def verify_claim(pool: Pool, claim: events.Claimed) -> None:
    workflow = pool.workflows.get(claim.workflow)
    if workflow is None or workflow.states[claim.task : claim.task + 1] != ["ready"]:
        raise InvariantError(
            f"a policy made room for task {claim.task} of workflow {claim.workflow!r}, "
            "but the task is not ready"
        )
