"""A pool's latest workflows, running or finished, for its trace and for the worker."""

from collections.abc import Iterable

from flowtime_core.records.workflow import Workflow
from flowtime_core.storage.codec import decode_workflow
from flowtime_service.store.link import Link
from flowtime_service.store.log import PoolLog, pool_key

MOST_TASKS = 100_000

_RECORDS_AT_ONCE = 20  # the process answers other requests between such reads


def latest(workflows: Iterable[Workflow], count: int) -> list[Workflow]:
    """The last `count` workflows submitted, oldest first, stopping at `MOST_TASKS` tasks.

    If a workflow is given twice, the later record is used. One with no tasks is left out.
    """
    distinct = {workflow.key: workflow for workflow in workflows}.values()
    kept, tasks = list[Workflow](), MOST_TASKS
    for workflow in sorted(distinct, key=lambda workflow: -workflow.number):
        if len(kept) >= count or tasks <= 0:
            break
        if workflow.states and workflow.state in ("running", "finished"):
            kept.append(workflow)
            tasks -= len(workflow.states)
    return kept[::-1]


async def latest_ended(link: Link, pool: str, count: int, expiry: float) -> list[Workflow]:
    """Read enough archived workflows for `latest`, but none that ended before `expiry`."""
    log, found, tasks = PoolLog(link, pool), list[Workflow](), MOST_TASKS
    keys = await link.call("ZRANGE", pool_key(pool, "by_number"), 0, count - 1, "REV")
    for first in range(0, len(keys), _RECORDS_AT_ONCE):
        wanted = [key.decode() for key in keys[first : first + _RECORDS_AT_ONCE]]
        for workflow in map(decode_workflow, filter(None, await log.records_by_key(wanted))):
            if workflow.state == "finished" and workflow.retained_from >= expiry:
                found.append(workflow)
                if (tasks := tasks - len(workflow.states)) <= 0:
                    return found
    return found
