"""A pool's latest workflows, running or finished, for its trace and for the worker."""

from collections.abc import Iterable

from flowtime_core.records import Workflow
from flowtime_core.storage import decode_workflow
from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog, pool_key

_RECORDS_AT_ONCE = 20  # between them the process answers other requests


def latest(workflows: Iterable[Workflow], count: int, tasks: int) -> list[Workflow]:
    """The last to be submitted, oldest first: `count`, or as many as it takes to reach `tasks`."""
    kept: list[Workflow] = []
    for workflow in sorted(workflows, key=lambda workflow: -workflow.number):
        if len(kept) >= count or tasks <= 0:
            break
        if workflow.state in ("running", "finished"):
            kept.append(workflow)
            tasks -= len(workflow.states)
    return kept[::-1]


async def latest_ended(
    link: Link, pool: str, count: int, tasks: int, expiry: float
) -> list[Workflow]:
    """From the archive, enough for `latest`. Those that ended before `expiry` are left out."""
    log, found = PoolLog(link, pool), list[Workflow]()
    keys = await link.call("ZRANGE", pool_key(pool, "by_number"), 0, count - 1, "REV")
    for first in range(0, len(keys), _RECORDS_AT_ONCE):
        wanted = [key.decode() for key in keys[first : first + _RECORDS_AT_ONCE]]
        for workflow in map(decode_workflow, filter(None, await log.records_by_key(wanted))):
            if workflow.state == "finished" and (workflow.finished_at or 0.0) >= expiry:
                found.append(workflow)
                if (tasks := tasks - len(workflow.states)) <= 0:
                    return found
    return found
