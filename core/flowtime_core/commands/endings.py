"""Taking assignments back, and what the end of an attempt means for its task and its workflow."""

from math import inf
from typing import TYPE_CHECKING

from flowtime_core.commands.next_attempt import book_next_attempts
from flowtime_core.records.attempt import Assignment, Revocation, RevokeReason
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.conditions import first_fatal_failure, is_expected_failure
from flowtime_core.state.lower_bound import lower_bound
from flowtime_core.state.machine import by_number

if TYPE_CHECKING:
    from flowtime_core.commands.transaction import Transaction


def follow_up(work: "Transaction", workflow: Workflow, task: int) -> None:
    """After an attempt has ended: give the task up if it has used its chances."""
    settings, last = work.pool.settings, workflow.attempts[task][-1]
    if last.cause == "out_of_memory" or last.next_resources is not None:
        work.to_rebook.append(last)
    if last.engine_retries and workflow.states[task] in ("ready", "blocked"):
        return
    if workflow.states[task] in ("ready", "blocked") and (
        workflow.failures(task) >= workflow.max_attempts(task, settings.max_attempts)
        if workflow.attempts[task][-1].is_charged
        else workflow.attempts[task][-1].is_loss
        and workflow.losses(task) >= (settings.max_losses or inf)
    ):
        work.emit(events.Abandoned(workflow.id, task))
        if workflow.submitted.on_failure == "cancel" and not is_expected_failure(workflow, task):
            withdraw_all(work, workflow, "workflow_failed")
            end(work, workflow, events.Ended(workflow.id, "failed", workflow.last_report_at, None))
            return
    end_if_over(work, workflow)


def end_if_over(work: "Transaction", workflow: Workflow) -> None:
    if workflow.remaining or workflow.is_open:
        return
    at = workflow.last_report_at
    if first_fatal_failure(workflow) is not None:
        end(work, workflow, events.Ended(workflow.id, "failed", at, None))
    else:
        bound = lower_bound(workflow, work.pool.fleet)
        end(work, workflow, events.Ended(workflow.id, "finished", at, bound))


def end(work: "Transaction", workflow: Workflow, event: events.Ended) -> None:
    work.emit(event)
    work.ended.append(workflow)


def withdraw_all(work: "Transaction", workflow: Workflow, reason: RevokeReason) -> None:
    """Running tasks keep their slots until they are reported."""
    unwanted = [tries[-1] for tries in workflow.attempts.values() if tries[-1].is_open]
    for assignment in _tell(work, unwanted, reason):
        if assignment.state == "running":
            work.emit(events.Withdrawn(assignment.id, reason))
        else:
            work.emit(events.Closed(assignment.id, "revoked", work.pool.now, reason))


def revoke(work: "Transaction", assignments: list[Assignment], reason: RevokeReason) -> None:
    """Their slots are free at once, and their tasks wait again."""
    wanted = [a for a in assignments if a.state != "cancelled"]
    for assignment in _tell(work, assignments, reason):
        work.emit(events.Closed(assignment.id, "revoked", work.pool.now, reason))
    for assignment in sorted(wanted, key=by_number):
        if workflow := work.pool.workflows.get(assignment.workflow):
            follow_up(work, workflow, assignment.index)
    book_next_attempts(work)


def _tell(
    work: "Transaction", assignments: list[Assignment], reason: RevokeReason
) -> list[Assignment]:
    """Note them as revoked, and give them in the order in which to take them off."""
    ordered = sorted(assignments, key=by_number)
    if new := tuple(Revocation(a.id, reason) for a in ordered if a.state != "cancelled"):
        work.revoked += new
        work.emit(events.Noted(new))  # the orchestrator may not be the one who asked for this
    return ordered[::-1]  # so that no task is taken to start in a slot that another one leaves
