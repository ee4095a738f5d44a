"""The live page's view of a pool. It is polled, so its size is bounded for any pool."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args
from zlib import crc32

from msgspec import Meta, Struct

from flowtime_client.api.common import Body
from flowtime_client.api.pools import PoolStatus
from flowtime_core import limits
from flowtime_core.records.workflow import Workflow, WorkflowState
from flowtime_core.state.machine import Machine, by_number
from flowtime_formats.traces.history import machines_up
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import Summary, time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.tokens import Role, Token
from flowtime_service.views import pool_view
from flowtime_service.web import machines
from flowtime_service.web.history import History, history_of
from flowtime_service.web.listing import Offset, Page, matching, page_of, shown_as
from flowtime_service.web.machine_card import MachineCard, card_of
from flowtime_service.web.machines import Condition, Use
from flowtime_service.web.replay import Finished, compared, finished_of, setup_of
from flowtime_service.web.troubles import TroubleKind, troubles_of
from flowtime_service.web.workflows import Row, ended_row, row_of

_WORKFLOWS_A_PAGE = 10
_MACHINES_A_PAGE = 24
_EXAMPLES = 2
_MOST_GROUPS = 100


class OverviewQuery(Body):
    history: Annotated[float, Meta(ge=0, le=limits.MAX_TIME)] = 600.0  # seconds
    workflows: Literal["", TroubleKind, WorkflowState] = ""
    workflows_match: str = ""
    workflows_from: Offset = 0
    machines: Literal["", Condition] = ""
    machines_match: str = ""
    machines_from: Offset = 0
    machine: str = ""  # the one whose attempts are listed
    attempts_from: Offset = 0
    dismissed: str = ""  # the marks of failures, with spaces between them
    dismissed_from: str = ""  # the marks of failures that were dismissed with all before them


class Caller(Struct):
    """The page offers only what this token may do."""

    name: str | None
    role: Role
    group: str | None


class Overview(Struct):
    pool: PoolStatus
    caller: Caller
    setup: int  # It changes with the settings and machines that a replay uses.
    typical: float  # seconds that a workflow takes, whatever period is charted
    uses: list[Use]
    finished: list[Finished]  # the last is first
    counts: dict[str, int]  # of each filter of workflows
    running_by_group: dict[str, int]  # here, and not in the slower accounts, to match `counts`
    conditions: dict[str, int]
    attention: dict[str, list[Struct]]  # a few examples of each filter that needs it
    undismissed: int  # failed workflows
    workflows: Page[Struct]
    workflows_cut: bool  # the archive holds more than can be listed
    lanes: Page[Struct]
    history_cut: bool  # some past bars are left out
    machine: MachineCard | None


class _Workflows:
    """Lists the workflows for each filter: troubled, then running, then the latest to end."""

    def __init__(self, locked: LockedPool, history: History, ends: Ends) -> None:
        self._locked, self._history, self._ends = locked, history, ends
        self._troubles = troubles_of(locked.pool, locked.pool.workflows.values(), ends)
        names = (*get_args(TroubleKind), *get_args(WorkflowState))
        self.lists: dict[str, list[Workflow | Summary]] = {name: [] for name in names}
        troubled, others = list[Workflow](), list[Workflow]()
        for one in sorted(locked.pool.workflows.values(), key=by_number, reverse=True):
            for kind in self._troubles.get(one.number, ()):
                self.lists[kind].append(one)
            (troubled if one.number in self._troubles else others).append(one)
        self.lists["running"] = [*troubled, *others]
        for summary in history.ended:
            self.lists[summary.state].append(summary)
        self.lists[""] = [*troubled, *others, *history.ended]

    async def rows(self, listed: list[Workflow | Summary], filter: str) -> list[Struct]:
        return [await self._row(one, filter) for one in listed]

    def undismissed(self, query: OverviewQuery) -> Iterator[Workflow | Summary]:
        """Yield the failed workflows that this browser has not dismissed, the latest first."""
        single, ranges = set(query.dismissed.split()), set(query.dismissed_from.split())
        numbers = {mark.partition(".")[0] for mark in single | ranges}
        for one in self.lists["failed"]:
            mark = (
                self._mark(one) if isinstance(one, Summary) and str(one.number) in numbers else ""
            )
            if mark in ranges:
                return
            if mark not in single:
                yield one

    async def _row(self, one: Workflow | Summary, filter: str) -> Row:
        if isinstance(one, Workflow):
            troubles = self._troubles.get(one.number, {})
            return row_of(self._locked.pool, one, troubles, self._ends, filter)
        row = ended_row(one, await self._history.tally(self._locked, one))
        row.mark = self._mark(one) if one.state == "failed" else ""
        return row

    def _mark(self, one: Summary) -> str:
        """A workflow that fails again after a retry has a new mark."""
        ending = (self._history.key_of(one), one.retained_from, one.use and one.use.starts)
        return f"{one.number}.{crc32(repr(ending).encode()):x}"


async def overview_of(
    locked: LockedPool, query: OverviewQuery, ends: Ends, token: Token
) -> Overview:
    pool, now, history = locked.pool, time_of(locked.pool), await history_of(locked)
    workflows, fleet = _Workflows(locked, history, ends), _by_condition(locked)
    found = matching(workflows.lists[query.workflows], lambda one: one.id, query.workflows_match)
    listed = page_of(found, query.workflows_from, _WORKFLOWS_A_PAGE)
    hosts = matching(fleet[query.machines], lambda one: one.spec.id, query.machines_match)
    charted = page_of(hosts, query.machines_from, _MACHINES_A_PAGE)

    since, ids = now - query.history, {one.spec.id for one in charted.items}
    past, complete = machines.past_attempts(pool, ids, history.recent, since, now)
    unread = history.ended[len(history.recent) :][:1]

    failed = list(workflows.undismissed(query))
    attention = {"failed": await workflows.rows(failed[:_EXAMPLES], "failed")}
    for name in get_args(TroubleKind):
        attention[name] = await workflows.rows(workflows.lists[name][:_EXAMPLES], name)
    for name in ("down", "aside", "draining"):
        attention[name] = [machines.status_of(pool, one) for one in fleet[name][:_EXAMPLES]]
    chosen = pool.machines.get(query.machine)

    return Overview(
        pool_view(pool),
        Caller(token.name, token.role, token.group),
        setup=setup_of(pool.settings, machines_up(pool)),
        typical=pool.totals.mean_flowtime or pool.traffic.critical_path,
        uses=machines.uses_of_pool(pool),
        finished=finished_of(compared(history.recent)),
        counts={name: len(each) for name, each in workflows.lists.items()},
        running_by_group=dict(pool.group_sizes.most_common(_MOST_GROUPS)),
        conditions={name: len(each) for name, each in fleet.items()},
        attention=attention,
        undismissed=len(failed),
        workflows=shown_as(listed, await workflows.rows(listed.items, query.workflows)),
        workflows_cut=history.is_cut,
        lanes=shown_as(charted, [machines.lane_of(pool, m, past, now) for m in charted.items]),
        history_cut=not complete or any((one.finished_at or 0) > since for one in unread),
        machine=await card_of(locked, history, chosen, query.attempts_from) if chosen else None,
    )


def _by_condition(locked: LockedPool) -> dict[str, list[Machine]]:
    """Group the machines by condition, fastest first. The key "" has all, troubled first."""
    fleet: dict[str, list[Machine]] = {name: [] for name in get_args(Condition)}
    for one in sorted(locked.pool.machines.values(), key=lambda m: (-m.spec.speed, m.number)):
        fleet[machines.condition_of(one)].append(one)
    return fleet | {"": [one for each in fleet.values() for one in each]}
