"""Finds what is wrong with running workflows. One may have several kinds of trouble at once."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from flowtime_core.records.task import ANYWHERE, Profile
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.conditions import first_fatal_failure
from flowtime_core.state.holdings import why_never
from flowtime_core.state.pool import Pool
from flowtime_core.state.waiting import why_waiting
from flowtime_service.deadlines import lateness_of
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import time_of
from flowtime_service.web.attempts import is_overdue

TroubleKind = Literal["failing", "stuck", "stalled", "late", "at_risk", "overdue"]
Troubles = dict[TroubleKind, int]  # the task that each concerns, the worst kind first

NO_TASK = -1

_STALLED_SECONDS = 60.0
_UNASKED = ("busy", "limit")
_MOST_LATER_TASKS = 2000  # of a workflow that has grown, whose tasks are checked one by one


def troubles_of(pool: Pool, workflows: Iterable[Workflow], ends: Ends) -> dict[int, Troubles]:
    """Give the troubles of those running workflows that have any, by their numbers."""
    now, found = time_of(pool), {}
    overdue = {one.workflow: one.index for one in pool.assignments.values() if is_overdue(one, now)}
    any_failed, may_stall = pool.task_counts["failed"], pool.task_counts["ready"] and _is_idle(pool)
    plain_is_stuck = bool(pool.fleet.mismatch(ANYWHERE))
    for workflow in workflows:
        own: Troubles = {}
        if any_failed and (task := first_fatal_failure(workflow)) is not None:
            own["failing"] = task
        may_stick = plain_is_stuck or workflow.added or workflow.submitted.is_choosy
        if may_stick and (task := next(_stuck_tasks(pool, workflow), None)) is not None:
            own["stuck"] = task
        if may_stall and (task := _unasked_task(pool, workflow, now)) is not None:
            own["stalled"] = task
        if lateness := lateness_of(pool, workflow, ends):
            own[lateness] = NO_TASK
        if workflow.id in overdue:
            own["overdue"] = overdue[workflow.id]
        if own:
            found[workflow.number] = own
    return found


def is_stuck(pool: Pool, workflow: Workflow, task: int) -> bool:
    """Whether a task has no machine at all, or holds more than a limit, now or in its turn."""
    state = workflow.states[task]
    if state not in ("ready", "blocked") or task in workflow.paused or workflow.task(task).noop:
        return False
    if state == "blocked" and (not pool.fleet.up or task in workflow.submitted.contingent):
        return False
    return _is_unmet(pool, workflow.profile_of(task))


def _is_unmet(pool: Pool, profile: Profile) -> bool:
    return bool(pool.fleet.mismatch(profile) or why_never(profile.holds, pool.settings.limits))


def _stuck_tasks(pool: Pool, workflow: Workflow) -> Iterator[int]:
    """Yield the ready ones first."""
    if not workflow.added:
        profiles = workflow.submitted.profiles  # Equal ones are one object, and there are few.
        distinct = dict(zip(map(id, profiles), profiles, strict=True)).values()
        if not any(_is_unmet(pool, profile) for profile in distinct):
            return
    for state, most in (
        ("ready", None),
        ("blocked", _MOST_LATER_TASKS if workflow.added else None),
    ):
        tasks = (task for task, own in enumerate(workflow.states) if own == state)
        yield from (task for task in islice(tasks, most) if is_stuck(pool, workflow, task))


def _is_idle(pool: Pool) -> bool:
    return not pool.assignments and not any(one.spec.occupied for one in pool.machines.values())


def _unasked_task(pool: Pool, workflow: Workflow, now: float) -> int | None:
    """Find a task of an idle pool that has long waited only because nobody asks for work."""
    if now - workflow.last_report_at > _STALLED_SECONDS:
        for task, state in enumerate(workflow.states):
            if state == "ready" and why_waiting(pool, workflow, task, now=now)[0] in _UNASKED:
                return task
    return None
