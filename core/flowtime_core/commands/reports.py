"""Applies an orchestrator's reports on its tasks.

A report names an assignment, or else a workflow and a task. A report by name applies to the task's
open attempt. If there is none, the orchestrator ran the task by itself, and the pool records an
observed attempt. Reports may come late or twice, so each gets a receipt and none is an error unless
it is malformed.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from flowtime_core import limits
from flowtime_core.commands.callers import renew
from flowtime_core.commands.context import Context
from flowtime_core.commands.endings import follow_up
from flowtime_core.commands.next_attempt import book_next_attempts
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.attempt import OBSERVED, Assignment, Cause, workflow_key_of
from flowtime_core.records.use import Use, read_use
from flowtime_core.records.workflow import Workflow
from flowtime_core.state import events
from flowtime_core.state.machine import Machine

Outcome = Literal["applied", "duplicate", "stale", "unknown"]
ReportType = Literal["started", "finished", "failed", "lost", "skipped", "declined"]

_FUTURE_LEEWAY = 1.0
_PLACED = ("started", "finished", "failed")  # These may say where the task really ran.


class Report(Struct, frozen=True, forbid_unknown_fields=True):
    """A report names an `assignment`, or else a `workflow` and a `task`."""

    type: ReportType
    assignment: str | None = None
    occurred_at: float | None = None
    output_bytes: Annotated[float, Meta(ge=0, le=limits.MAX_BYTES)] | None = None
    workflow: str | None = None
    task: str | None = None
    machine: str | None = None  # This is where the task really runs or ran.
    cause: Annotated[Cause, Meta(description="Why it failed.")] | None = None
    detail: Annotated[str, Meta(description="Text on the failure, up to 1 KiB.")] | None = None
    pause: Annotated[bool, Meta(description="The failed task waits until you unpause it.")] = False
    used: Mapping[str, float] | None = None
    fetch: Annotated[float, Meta(ge=0, le=limits.MAX_RUNTIME)] | None = None


class Receipt(Struct, frozen=True, gc=False):
    outcome: Outcome
    assignment: str | None = None
    detail: str | None = None


def receive(context: Context, reports: Sequence[Report]) -> list[Receipt]:
    """Apply the reports in the order in which they occurred. The receipts keep the given order."""
    for place, report in enumerate(reports):
        _check(place, report)
    if len(reports) == 1:
        receipts = [_apply(context, reports[0])]
    elif all(report.occurred_at is None for report in reports):
        receipts = [_apply(context, report) for report in reports]
    else:
        order = _order_of_occurrence(reports, context.pool.now)
        by_place = {place: _apply(context, reports[place]) for place in order}
        receipts = [by_place[place] for place in range(len(reports))]
    if context.to_rebook:
        book_next_attempts(context)
    return receipts


def _check(place: int, report: Report) -> None:
    if not (report.workflow is None) == (report.task is None) != (report.assignment is None):
        raise InvalidInputError(
            f"event {place} must have either `assignment`, or `workflow` and `task`"
        )
    if report.type != "failed" and (report.cause or report.detail or report.pause):
        raise InvalidInputError(
            f"event {place} is `{report.type}`; only `failed` takes `cause`, `detail` and `pause`"
        )
    if report.used:
        if report.type != "finished" and report.type != "failed":
            raise InvalidInputError(
                f"event {place} is `{report.type}`; only `finished` and `failed` take `used`"
            )
        read_use(f"event {place}", report.used)
    if report.detail and (size := len(report.detail.encode())) > limits.MAX_DETAIL_BYTES:
        raise InvalidInputError(
            f"event {place} has a `detail` of {size:,} bytes; "
            f"the limit is {limits.MAX_DETAIL_BYTES:,}"
        )


def _order_of_occurrence(reports: Sequence[Report], now: float) -> Sequence[int]:
    """Sort by time. Each finish starts the next queued task, so order affects measured runtimes."""
    times, earlier = [], dict[object, float]()
    for report in reports:
        at = now if report.occurred_at is None else min(report.occurred_at, now)
        if report.assignment is None:  # These may concern successive attempts, so keep their order.
            name = (report.workflow, report.task)
            at = earlier[name] = max(at, earlier.get(name, at))
        elif report.type != "started":  # Of two ends of one attempt, the first listed counts.
            at = max(at, earlier.setdefault(report.assignment, at))
        times.append(at)
    return sorted(range(len(reports)), key=times.__getitem__)


def _apply(context: Context, report: Report) -> Receipt:
    if report.assignment is not None:
        if assignment := context.find_assignment(report.assignment):
            if context.pool.callers:
                renew(context, workflow_key_of(assignment.id))
            return _on_assignment(context, report, assignment)
        return Receipt("unknown", report.assignment)
    workflow = context.find_workflow(report.workflow or "")
    if workflow is None:
        return Receipt("unknown", None, f"there is no workflow {quoted(report.workflow)}")
    renew(context, workflow.key)
    task = workflow.places.get(report.task or "")
    if task is None:
        return Receipt("unknown", None, f"the workflow has no task {quoted(report.task)}")
    last = workflow.last_attempt(task)
    if workflow.states[task] not in ("blocked", "ready"):
        return _on_assignment(context, report, last) if last else Receipt("stale")
    if last and _repeats(report, last, workflow):
        return Receipt("duplicate", last.id)
    return _on_unassigned(context, report, workflow, task)


def _repeats(report: Report, last: Assignment, workflow: Workflow) -> bool:
    """Whether a report on a waiting task repeats the report that ended its last attempt."""
    if last.state != report.type or last.number < workflow.retried_from:
        return False
    if last.index not in workflow.paused:
        return True
    # An engine runs a paused task by itself, so only the report that paused it can be a repeat.
    is_same = (report.cause, report.detail) == (last.cause, last.detail)
    return report.pause and last.engine_retries and is_same


def _on_assignment(context: Context, report: Report, found: Assignment) -> Receipt:
    assignment = context.pool.assignments.get(found.id)
    if assignment is None:
        return Receipt("duplicate" if found.state == report.type else "stale", found.id)
    at, detail = context.pool.now, None
    if report.occurred_at is not None:
        earliest = min(assignment.assigned_at, assignment.started_at or 1e300)
        at, detail = _time_of(report, earliest, context)
    # A task that finishes before it could be stopped is finished, if its workflow still wants it.
    if assignment.state == "stopping" and (report.type != "finished" or assignment.is_withdrawn):
        if report.type != "started":
            is_withdrawn = assignment.is_withdrawn
            context.emit(events.Closed(assignment.id, "revoked", at))
            if not is_withdrawn:
                follow_up(context, context.pool.workflows[assignment.workflow], assignment.index)
        return Receipt("stale", assignment.id, detail)
    workflow, moved = context.pool.workflows[assignment.workflow], False
    is_elsewhere = report.machine is not None and report.machine != assignment.machine
    if is_elsewhere and assignment.state != "stopping" and report.type in _PLACED:
        if (machine := _reported_machine(context, report)) is None:
            detail = _why_no_machine(report)
        else:
            context.emit(events.Moved(assignment.id, machine.spec.id))
            moved = True
    if report.type == "started":
        if assignment.state == "running" and not moved:
            return Receipt("duplicate", assignment.id)
        context.emit(events.Started(assignment.id, at))
    else:
        closed = events.Closed(
            assignment.id,
            report.type,
            at,
            output_bytes=None if report.output_bytes is None else _output_of(report),
            cause=report.cause,
            detail=report.detail,
            pause=report.pause,
            used=_use_of(report) if report.used else None,
            fetch=report.fetch if report.type == "finished" else None,
        )
        context.emit(closed)
        follow_up(context, workflow, assignment.index)
    return Receipt("applied", assignment.id, detail)


def _on_unassigned(context: Context, report: Report, workflow: Workflow, task: int) -> Receipt:
    pool, last = context.pool, workflow.last_attempt(task)
    at, detail = _time_of(
        report, workflow.submitted_at if last is None else last.ended_at or 0.0, context
    )
    if report.type == "lost" or report.type == "declined":
        # A paused task ran on an unknown machine. But to unpause a `noop` would be to finish it.
        if report.type == "lost" and task in workflow.paused and not workflow.task(task).noop:
            context.emit(events.Paused(workflow.id, (task,), False))
            return Receipt("applied")
        return Receipt("stale", None, "the task has no assignment")
    if report.type != "started":
        settled = events.Settled(
            workflow.id,
            task,
            report.type,
            at,
            report.machine,
            output_bytes=_output_of(report),
            cause=report.cause,
            detail=report.detail,
            pause=report.pause,
            used=_use_of(report),
        )
        context.emit(settled)
        follow_up(context, workflow, task)
    elif machine := _reported_machine(context, report):
        book_next_attempts(context)  # Its last attempt may have ended in this same batch.
        runtime, source = pool.runtime_of(workflow, task)
        kind_run, price = machine.terms_for(workflow.task(task))
        finish = at + (runtime / machine.speed if kind_run is None else kind_run)
        observed = events.Assigned(
            workflow=workflow.id,
            task=task,
            machine=machine.spec.id,
            runtime=runtime,
            runtime_source=source,
            expected_start=at,
            expected_finish=finish,
            bound=workflow.bound,
            policy=OBSERVED,
            model=None,
            kind_run=kind_run,
            price=price,
            default_cpu=machine.spec.default_cpu,
        )
        context.emit(observed)
        context.emit(events.Started(workflow.attempts[task][-1].id, at))
    else:
        if task not in workflow.paused:
            context.emit(events.Paused(workflow.id, (task,), True))
        return Receipt(
            "applied", None, f"{_why_no_machine(report)}, so the task is paused until it ends"
        )
    return Receipt("applied", workflow.attempts[task][-1].id, detail)


def _time_of(report: Report, earliest: float, context: Context) -> tuple[float, str | None]:
    """Return the time of the report, and a note if the reported time cannot be right."""
    now, reported = context.pool.now, report.occurred_at
    if reported is None or now <= reported <= now + _FUTURE_LEEWAY:
        return now, None
    if earliest <= reported < now:
        return float(reported), None
    wrong = "is in the future" if reported > now else "is before the task was assigned or submitted"
    return now, f"`occurred_at` {wrong}, so it was set aside"


def _output_of(report: Report) -> float | None:
    if report.type != "finished" or report.output_bytes is None:
        return None
    return float(round(report.output_bytes))


def _use_of(report: Report) -> Use | None:
    return Use(report.used.get("cpu"), report.used.get("memory")) if report.used else None


def _reported_machine(context: Context, report: Report) -> Machine | None:
    machine = context.pool.machines.get(report.machine or "")
    return None if machine is None or machine.state == "down" else machine


def _why_no_machine(report: Report) -> str:
    if report.machine is None:
        return "no `machine` was given"
    return f"machine {quoted(report.machine)} is down or not registered"
