"""The live page's view of a pool. It is polled, so its size is bounded for any pool."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from flowtime_client.api.common import Body
from flowtime_client.api.pools import PoolStatus
from flowtime_core import limits
from flowtime_core.records.workflow import Workflow, WorkflowState
from flowtime_core.state.machine import Machine, by_number
from flowtime_service.forecasts import Ends
from flowtime_service.store.archive import Summary, time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.views import machine_view, pool_view
from flowtime_service.web import machines
from flowtime_service.web.history import History, history_of
from flowtime_service.web.listing import Offset, Page, matching, page_of, shown_as
from flowtime_service.web.machines import Condition, Lane, Use
from flowtime_service.web.workflows import TroubleKind, ended_row, row_of, troubles_of

_WORKFLOWS_A_PAGE = 10
_MACHINES_A_PAGE = 24
_ATTEMPTS_A_PAGE = 10
_EXAMPLES = 2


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


class Finished(Struct):
    id: str
    flowtime: float
    lower_bound: float


class Chosen(Struct):
    lane: Lane
    attempts: Page[Struct]


class Overview(Struct):
    pool: PoolStatus
    typical: float  # seconds that a workflow takes, whatever period is charted
    uses: list[Use]
    finished: list[Finished]  # the last is first
    counts: dict[str, int]  # of each filter of workflows
    conditions: dict[str, int]
    attention: dict[str, list[Struct]]  # a few examples of each filter that needs it
    workflows: Page[Struct]
    workflows_cut: bool  # the archive holds more than can be listed
    lanes: Page[Struct]
    history_cut: bool  # some past bars are left out
    machine: Chosen | None


class _Workflows:
    """Lists the workflows for each filter: troubled, then running, then the latest to end."""

    def __init__(self, locked: LockedPool, history: History, ends: Ends) -> None:
        self._locked, self._history, self._ends = locked, history, ends
        self._troubles = troubles_of(locked.pool, ends)
        names = (*get_args(TroubleKind), *get_args(WorkflowState))
        self.lists: dict[str, list[Workflow | Summary]] = {name: [] for name in names}
        troubled, others = list[Workflow](), list[Workflow]()
        for one in sorted(locked.pool.workflows.values(), key=by_number, reverse=True):
            if trouble := self._troubles.get(one.id):
                self.lists[trouble.kind].append(one)
            (troubled if trouble else others).append(one)
        self.lists["running"] = [*troubled, *others]
        for summary in history.ended:
            self.lists[summary.state].append(summary)
        self.lists[""] = [*troubled, *others, *history.ended]

    async def rows(self, listed: list[Workflow | Summary]) -> list[Struct]:
        return [
            ended_row(one, await self._history.tally(self._locked, one))
            if isinstance(one, Summary)
            else row_of(self._locked.pool, one, self._troubles.get(one.id), self._ends)
            for one in listed
        ]


async def overview_of(locked: LockedPool, query: OverviewQuery, ends: Ends) -> Overview:
    pool, now, history = locked.pool, time_of(locked.pool), await history_of(locked)
    workflows, fleet = _Workflows(locked, history, ends), _by_condition(locked)
    found = matching(workflows.lists[query.workflows], lambda one: one.id, query.workflows_match)
    listed = page_of(found, query.workflows_from, _WORKFLOWS_A_PAGE)
    hosts = matching(fleet[query.machines], lambda one: one.spec.id, query.machines_match)
    charted = page_of(hosts, query.machines_from, _MACHINES_A_PAGE)

    since, ids = now - query.history, {one.spec.id for one in charted.items}
    past, complete = machines.past_attempts(pool, ids, history.recent, since, now)
    unread = history.ended[len(history.recent) :][:1]

    attention: dict[str, list[Struct]] = {}
    for name in (*get_args(TroubleKind), "failed"):
        attention[name] = await workflows.rows(workflows.lists[name][:_EXAMPLES])
    for name in ("down", "aside", "draining"):
        attention[name] = [machine_view(one) for one in fleet[name][:_EXAMPLES]]

    return Overview(
        pool_view(pool),
        typical=pool.totals.mean_flowtime or pool.traffic.critical_path,
        uses=machines.uses_of(pool.machines.values(), pool),
        finished=[
            Finished(one.id, one.flowtime, one.lower_bound)
            for one in history.recent
            if one.flowtime is not None and one.lower_bound is not None
        ],
        counts={name: len(each) for name, each in workflows.lists.items()},
        conditions={name: len(each) for name, each in fleet.items()},
        attention=attention,
        workflows=shown_as(listed, await workflows.rows(listed.items)),
        workflows_cut=history.is_cut,
        lanes=shown_as(charted, [machines.lane_of(pool, m, past, now) for m in charted.items]),
        history_cut=not complete or any((one.finished_at or 0) > since for one in unread),
        machine=_chosen(locked, history, query),
    )


def _by_condition(locked: LockedPool) -> dict[str, list[Machine]]:
    """Group the machines by condition, fastest first. The key "" has all, troubled first."""
    fleet: dict[str, list[Machine]] = {name: [] for name in get_args(Condition)}
    for one in sorted(locked.pool.machines.values(), key=lambda m: (-m.spec.speed, m.number)):
        fleet[machines.condition_of(one)].append(one)
    return fleet | {"": [one for each in fleet.values() for one in each]}


def _chosen(locked: LockedPool, history: History, query: OverviewQuery) -> Chosen | None:
    pool, now = locked.pool, time_of(locked.pool)
    if (machine := pool.machines.get(query.machine)) is None:
        return None
    past, _ = machines.past_attempts(pool, {query.machine}, history.recent, 0.0, now)
    attempts: list[Struct] = [*machines.open_attempts(pool, machine, now), *past]
    lane = Lane(
        machine_view(machine), machines.condition_of(machine), machines.uses_of([machine]), [], 0
    )
    return Chosen(lane, page_of(attempts, query.attempts_from, _ATTEMPTS_A_PAGE))
