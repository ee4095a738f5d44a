"""Stops and revokes attempts, and ends the tasks and workflows that can go no further."""

from collections.abc import Sequence
from math import inf

from flowtime_core.commands.context import Context
from flowtime_core.commands.next_attempt import book_next_attempts
from flowtime_core.records.attempt import Assignment, Revocation, RevokeReason
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events, timers
from flowtime_core.state.conditions import first_fatal_failure, is_expected_failure
from flowtime_core.state.lower_bound import lower_bound


def follow_up(context: Context, workflow: Workflow, task: int) -> None:
    """After an attempt has ended, fail its task or end its workflow if that is now due."""
    settings, last = context.pool.settings, workflow.attempts[task][-1]
    if last.cause == "out_of_memory" or last.next_resources is not None:
        context.to_rebook.append(last)
    is_waiting = workflow.states[task] in ("ready", "blocked")
    if is_waiting and last.engine_retries:
        return
    if is_waiting and (
        workflow.failures(task) >= workflow.max_attempts(task, settings.max_attempts)
        if last.is_charged
        else last.is_loss and workflow.losses(task) >= (settings.max_losses or inf)
    ):
        context.emit(events.Abandoned(workflow.id, task))
        if workflow.submitted.on_failure == "cancel" and not is_expected_failure(workflow, task):
            withdraw_all(context, workflow, "workflow_failed")
            end(
                context,
                workflow,
                events.Ended(workflow.id, "failed", workflow.last_report_at, None),
            )
            return
    end_if_over(context, workflow)


def finish_noops(context: Context) -> None:
    """Finish the `noop` tasks that are due, each at its own time, and those that then follow."""
    pool = context.pool
    while pool.timer_heap != [] and (timer := timers.first(pool)) and timer[0] <= pool.now:
        workflow = pool.workflows_by_key[timer[3]]
        context.emit(events.Elapsed(workflow.id, timer[2]))
        _end_if_nothing_is_left(context, workflow)


def end_if_over(context: Context, workflow: Workflow) -> None:
    """Call this after any change that may have ended a task, or started a timer."""
    if workflow.timers:
        finish_noops(context)
    elif not workflow.remaining:
        _end_if_nothing_is_left(context, workflow)


def _end_if_nothing_is_left(context: Context, workflow: Workflow) -> None:
    if workflow.remaining or workflow.is_open:
        return
    at = workflow.last_report_at
    if first_fatal_failure(workflow) is not None:
        end(context, workflow, events.Ended(workflow.id, "failed", at, None))
    else:
        bound = lower_bound(workflow, context.pool.fleet)
        end(context, workflow, events.Ended(workflow.id, "finished", at, bound))


def end(context: Context, workflow: Workflow, event: events.Ended) -> None:
    context.emit(event)
    context.ended.append(workflow)
    context.recall([workflow])


def cancel(context: Context, workflow: Workflow, by: str | None = None) -> None:
    withdraw_all(context, workflow, "workflow_cancelled")
    end(context, workflow, events.Ended(workflow.id, "cancelled", context.pool.now, None, by))


def withdraw_all(context: Context, workflow: Workflow, reason: RevokeReason) -> None:
    """Stop every open attempt of a workflow that is about to end."""
    unwanted = [tries[-1] for tries in workflow.attempts.values() if tries[-1].is_open]
    _take_back(context, [(attempt, reason) for attempt in unwanted], await_report=True)


def stop(context: Context, stops: Sequence[Revocation]) -> None:
    """Stop attempts of live workflows. Each task waits again once its attempt has ended."""
    targets = [(context.pool.assignments[one.assignment], one.reason) for one in stops]
    _follow_up_all(context, _take_back(context, targets, await_report=True))


def revoke(context: Context, attempts: list[Assignment], reason: RevokeReason) -> None:
    """End attempts at once, because no report of them can be expected. Their tasks wait again."""
    targets = [(attempt, reason) for attempt in attempts]
    _follow_up_all(context, _take_back(context, targets, await_report=False))


def _take_back(
    context: Context, targets: list[tuple[Assignment, RevokeReason]], *, await_report: bool
) -> list[Assignment]:
    """Revoke attempts, and return those that have ended and whose tasks wait again.

    With `await_report`, an attempt that was reported as started only becomes `stopping`. So does
    one that is preempted while it has a slot, since many orchestrators never report starts.
    """
    targets.sort(key=lambda target: target[0].number)
    if new := tuple(Revocation(a.id, reason) for a, reason in targets if a.state != "stopping"):
        context.revoked += new
        # The caller may not be the orchestrator, so the next call for assignments repeats them.
        context.emit(events.Noted(new))
    wanted = [attempt for attempt, _ in targets if not attempt.is_withdrawn]
    # The last goes first, so that none of them is assumed to start in a slot that another leaves.
    for attempt, reason in reversed(targets):
        is_preempted = reason == "preempted" and attempt.started_at is not None
        if await_report and (attempt.state != "assigned" or is_preempted):
            context.emit(events.StopRequested(attempt.id, reason))
        else:
            context.emit(events.Closed(attempt.id, "revoked", context.pool.now, reason))
    return [attempt for attempt in wanted if not attempt.is_open]


def _follow_up_all(context: Context, ended: list[Assignment]) -> None:
    for attempt in ended:
        if workflow := context.pool.workflows.get(attempt.workflow):
            follow_up(context, workflow, attempt.index)
    book_next_attempts(context)
