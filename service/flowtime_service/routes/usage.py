"""What each group used over a period.

An ended workflow's summary has its totals. Its whole record is read only if the period cuts through
it. The archive is read a page at a time and outside the pool's lock, so decisions go on meanwhile.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from flowtime_client.api.usage import GroupUsage, PoolUsage
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.consumption import Consumption, consumption_of
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.pool import Pool
from flowtime_service.large_work import off_loop
from flowtime_service.rest.calls import reply, respond
from flowtime_service.rest.inputs import PoolId, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.queries import UsageQuery
from flowtime_service.rights import needs
from flowtime_service.service import service_of
from flowtime_service.store.archive import Summary, decoded, expiry_of, stored_summaries, time_of
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.store.log import PoolLog

router = APIRouter(prefix="/v1/pools/{pool}", tags=["pools"])

_HOUR = 3600.0


@router.get("/usage", **documented(PoolUsage, query=UsageQuery))
@needs("read")
async def get_usage(request: Request, pool: PoolId) -> Response:
    """Each group's workflows, task-hours by resource, cost and mean wait, over a period.

    The period is cut to the pool's `retention` and to the present. The reply gives what was used.
    """
    query, store = read_query(request, UsageQuery), service_of(request).store
    if query.since is not None and query.last is not None:
        raise InvalidInputError("give `since` or `last`, and not both")
    if query.since is not None and query.until is not None and query.since > query.until:
        raise InvalidInputError(f"`since` is {query.since}, which is after `until`")

    async def count_running(locked: LockedPool) -> _Tally:
        locked.require_pool()
        tally, live = _Tally(locked.pool, query), locked.pool.workflows.values()
        await off_loop(sum(len(one.attempts) for one in live), tally.add_running, live)
        return tally

    tally, log = await store.read(pool, count_running), PoolLog(store.link, pool)
    async for summary in stored_summaries(log):
        await tally.add_ended(log, summary)
    return respond(reply(tally.view()))


class _Tally:
    def __init__(self, pool: Pool, query: UsageQuery) -> None:
        now, earliest = time_of(pool), max(0.0, expiry_of(pool))
        self._until = now if query.until is None else min(max(query.until, earliest), now)
        since = query.since if query.last is None else self._until - query.last
        self._since = min(max(since or 0.0, earliest), self._until)
        self._group = query.group
        self._running: set[int] = set()  # One of these may end while the archive is being read.
        self._workflows = Counter[str]()
        self._uses = defaultdict[str, Consumption](Consumption)

    def add_running(self, workflows: Iterable[Workflow]) -> None:
        for workflow in workflows:
            self._running.add(workflow.number)
            if self._counts(workflow.group, workflow.submitted_at):
                self._add(workflow.group, consumption_of(workflow, self._since, self._until))

    async def add_ended(self, log: PoolLog, summary: Summary) -> None:
        group, began, ended = summary.group or "", summary.submitted_at, summary.retained_from
        if ended < self._since or summary.number in self._running or not self._counts(group, began):
            return
        if summary.use is not None and self._since <= began and ended <= self._until:
            self._add(group, summary.use)
        elif record := (await log.records_by_id([summary.id]))[0]:
            workflow = await decoded(record)
            if workflow.number == summary.number:
                until = min(self._until, ended)
                use = await off_loop(
                    len(workflow.attempts), consumption_of, workflow, self._since, until
                )
                self._add(group, use)

    def view(self) -> PoolUsage:
        groups = [
            GroupUsage(
                group=group or None,
                workflows=self._workflows[group],
                tasks=use.starts,
                task_hours=use.seconds / _HOUR,
                resource_hours={name: use.held[name] / _HOUR for name in sorted(use.held)},
                cost=use.cost,
                mean_wait=use.waited / use.starts if use.starts else None,
            )
            for group, use in sorted(self._uses.items())
        ]
        return PoolUsage(self._since, self._until, groups)

    def _counts(self, group: str, submitted_at: float) -> bool:
        return submitted_at <= self._until and self._group in (None, group)

    def _add(self, group: str, use: Consumption) -> None:
        self._workflows[group] += 1
        self._uses[group].add(use)
