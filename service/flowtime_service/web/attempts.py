"""Describes an attempt for the page: its state, and the reason for it."""

from textwrap import shorten
from typing import Literal

from msgspec import Struct, structs

from flowtime_core.records.amounts import write_amounts
from flowtime_core.records.attempt import NOOP, OBSERVED, Assignment
from flowtime_core.records.workflow import Workflow

Look = Literal["queued", "running", "overdue", "finished", "failed", "lost", "cancelled", "revoked"]

_GRACE_SHARE, _GRACE_SECONDS = 0.25, 1.0
_MOST_NOTED = 160  # characters of a failure in a list; the task's own card has it whole

_BY_REASON: dict[str | None, tuple[Look, str]] = {
    "machine_down": ("lost", "its machine was set down"),
    "machine_deleted": ("lost", "its machine was deleted"),
    "heartbeat_timeout": ("lost", "its machine fell silent"),
    "workflow_cancelled": ("cancelled", "its workflow was cancelled"),
    "workflow_failed": ("cancelled", "its workflow failed"),
    "no_queue": ("revoked", "its machine was given a capacity, and so has no queue"),
    "timeout": ("failed", "it ran past the pool's task_timeout"),
    "rebalanced": ("revoked", "it was moved to another machine"),
    "preempted": ("revoked", "it was stopped to make room for another task"),
}
_BY_STATE: dict[str, tuple[Look, str]] = {
    "finished": ("finished", ""),
    "failed": ("failed", "it was reported as failed"),
    "lost": ("lost", "it was reported as lost"),
    "revoked": ("revoked", "it was withdrawn"),
    "declined": ("revoked", "its machine declined it"),
    "skipped": ("revoked", "the task was skipped"),
}
_BY_CAUSE: dict[str | None, str] = {
    "out_of_memory": "it ran out of memory",
    "task": "the task itself failed",
    "machine": "its machine was at fault",
}


class Attempt(Struct):
    workflow: str
    task: str
    machine: str  # empty if only its end was reported
    look: Look
    why: str
    start: float | None  # a forecast while it is queued; none if it never began
    end: float  # a forecast while it is open
    hue: int = 0  # its workflow's number
    share: float = 1.0  # the most that it holds of its machine's slots or of any resource


class AttemptInFull(Attempt):
    """An attempt of the task that the user chose. The timeline's many bars go without these."""

    booked: dict[str, float] = {}
    requested: dict[str, float] = {}  # empty if it was booked just that
    used: dict[str, float] = {}


class Stay(Struct):
    """An attempt that has ended, and what became of its task."""

    attempt: Assignment
    went_to: str | None  # the machine of the next attempt
    task_state: str


def stay_of(workflow: Workflow, one: Assignment) -> Stay:
    later = (other for other in workflow.attempts[one.index] if other.number > one.number)
    went_to = next((other.machine for other in later if other.machine), None)
    return Stay(one, went_to, workflow.states[one.index])


def failure_of(last: Assignment | None) -> str:
    """Say where a task failed for good, and why if that is known. The task's name comes first."""
    where = f"failed on {last.machine}" if last and last.machine else "failed"
    if last is None or not (last.cause or last.detail or last.state != "failed"):
        return where
    why = attempt_view(last, 0.0).why if last.cause or last.state != "failed" else last.detail or ""
    return f"{where}: {shorten(why, _MOST_NOTED, placeholder='…')}"


def is_overdue(attempt: Assignment, now: float) -> bool:
    if attempt.started_at is None or attempt.state not in ("assigned", "running"):
        return False
    return now - attempt.due > max(_GRACE_SECONDS, _GRACE_SHARE * attempt.duration)


def attempt_view(one: Assignment, now: float) -> Attempt:
    start, end = one.started_at, max(one.due, now) if one.ended_at is None else one.ended_at
    if known := _BY_REASON.get(one.reason) or _BY_STATE.get(one.state):
        look, why = known
        why = ": ".join(filter(None, (_BY_CAUSE.get(one.cause, why), one.detail)))
    elif start is None:
        look, why, start, end = "queued", "", one.expected_start, one.expected_finish
    elif is_overdue(one, now):
        look, why = "overdue", f"it was expected to take {one.duration:,.1f} s"
    else:
        look, why = "running", ""
    if one.policy == NOOP:
        why = "it needed no machine"
    if one.outgrew_size:
        why += "; it was booked less than it requested, so this attempt does not count"
    if one.policy == OBSERVED and not why:
        why = "the orchestrator placed it"
    return Attempt(one.workflow, one.task, one.machine, look, why, start, end)


def full_view(one: Assignment, now: float) -> AttemptInFull:
    return AttemptInFull(
        **structs.asdict(attempt_view(one, now)),
        booked=write_amounts(one.resources),
        requested=write_amounts(one.requested or ()),
        used=one.used.to_spec() if one.used else {},
    )
