"""The machine that the user chose: its attempts, and where each task that it gave up went."""

from itertools import islice

from msgspec import Struct, structs

from flowtime_core.records.workflow import Workflow
from flowtime_core.state.machine import Machine
from flowtime_service.store.archive import time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.web.attempts import Attempt, Stay, attempt_view, stay_of
from flowtime_service.web.history import History
from flowtime_service.web.listing import Page, page_of, shown_as
from flowtime_service.web.machines import Status, Use, open_attempts, status_of, uses_of

_ATTEMPTS_A_PAGE = 10
_TASKS_SEARCHED = 200_000


class PastAttempt(Attempt):
    went_to: str | None = None  # the machine of its task's next attempt
    task_state: str = ""


class MachineCard(Struct):
    status: Status
    uses: list[Use]
    attempts: Page[Struct]
    is_cut: bool  # it may have had attempts that are not listed


async def card_of(
    locked: LockedPool, history: History, machine: Machine, offset: int
) -> MachineCard:
    pool, now, id = locked.pool, time_of(locked.pool), machine.spec.id
    status = status_of(pool, machine)
    live: list[Workflow] = list(pool.workflows.values())[::-1]
    if status.down_at is not None:
        live = [one for one in live if one.submitted_at <= status.down_at]
    tasks = (
        (workflow, tries)
        for workflow in (*history.recent, *live)
        for tries in workflow.attempts.values()
    )
    stays = {
        one.id: (workflow, one)
        for workflow, tries in islice(tasks, _TASKS_SEARCHED)
        for one in tries
        if one.machine == id and one.id not in pool.assignments
    }
    past = {id: stay_of(*found) for id, found in stays.items()}
    if status.down_at is not None:
        past = await history.displaced(locked, id, status.down_at) | past
    # The archive does not record when a withdrawn task frees its slot.
    ended = sorted(
        past.values(), key=lambda one: (-(one.attempt.ended_at or 0), one.attempt.number)
    )
    attempts: list[Attempt | Stay] = [*open_attempts(pool, machine, now), *ended]
    listed = page_of(attempts, offset, _ATTEMPTS_A_PAGE)
    shown: list[Struct] = [
        _past(one, now) if isinstance(one, Stay) else one for one in listed.items
    ]
    is_cut = next(tasks, None) is not None or len(history.ended) > len(history.recent)
    return MachineCard(status, uses_of(machine), shown_as(listed, shown), is_cut)


def _past(stay: Stay, now: float) -> PastAttempt:
    view = attempt_view(stay.attempt, now)
    return PastAttempt(**structs.asdict(view), went_to=stay.went_to, task_state=stay.task_state)
