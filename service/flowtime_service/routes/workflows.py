import contextlib
import heapq
import os
from functools import partial

from fastapi import Request, Response
from msgspec import structs

from flowtime_client.api.common import RevokedReply, given_fields
from flowtime_client.api.workflows import (
    Controls,
    NewWorkflow,
    Retry,
    SubmitReply,
    TaskChanges,
    WorkflowChanges,
    WorkflowPage,
    WorkflowSize,
    WorkflowTasksPage,
)
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.limits import check_id
from flowtime_core.records.controls import control_fields
from flowtime_core.state.machine import by_number
from flowtime_core.state.ranks import tasks_to_rank
from flowtime_service.file_reader import read_file
from flowtime_service.large_work import json_list, off_loop
from flowtime_service.rest.calls import read, reply, write
from flowtime_service.rest.inputs import PoolId, WorkflowId, read_query
from flowtime_service.rest.openapi import LAST_GROUP, documented
from flowtime_service.rest.paging import cursor_key, page
from flowtime_service.rest.queries import SubmitQuery, TasksQuery, WorkflowsQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import (
    caller_of,
    needs,
    require_group,
    require_priority,
    require_workflow,
)
from flowtime_service.service import service_of
from flowtime_service.store.archive import Summary, summary_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.views import revoked_view, size_view, summary_view, task_view

router = PoolRouter(prefix="/v1/pools/{pool}/workflows", tags=["workflows"])

_SUBMIT = documented(
    SubmitReply,
    query=SubmitQuery,
    body=NewWorkflow,
    examples={
        "A diamond, left open for more tasks": {
            "id": "nightly",
            "open": True,
            "tasks": [
                {"id": "extract", "runtime": 60},
                {"id": "clean", "runtime": 120, "parents": ["extract"]},
                {"id": "train", "runtime": 900, "parents": ["extract"]},
                {"id": "report", "type": "report", "parents": ["clean", "train"]},
            ],
        },
        "With resources, data and a priority": {
            "id": "manual__2026-01-05T09:00:00+00:00",
            "priority": 10,
            "group": "research",
            "tasks": [
                {"id": "align", "runtime": 600, "resources": {"cpu": 8, "memory": "32Gi"}},
                {"id": "call", "runtime": 90, "parents": ["align"], "input_bytes": {"align": 2e9}},
            ],
        },
        "Empty, for tasks that are found later": {"id": "run-7", "open": True, "type": "rnaseq"},
    },
    statuses={201: "Submitted.", 200: "A workflow with this id and content exists already."},
    also_accepts={"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
)
_TASK_CHANGES = {
    "Add a task that may not start yet": {
        "tasks": [{"id": "qc", "parents": ["report"], "paused": True}]
    },
    "Let it start, and close": {"tasks": [{"id": "qc", "paused": False}], "open": False},
}


@router.post("", **_SUBMIT)
@needs("submit")
async def submit_workflow(request: Request, pool: PoolId) -> Response:
    """Submit a workflow: native JSON or YAML, Pegasus DAX or YAML, WfFormat or Argo.

    The format is told from the content. With no id, the workflow is given one. The query's other
    fields override the body's.
    """
    query = read_query(request, SubmitQuery)
    if query.id is not None:
        check_id("workflow", query.id)
    file = await read_file(await request.body())
    if query.id and file.id and query.id != file.id:
        raise InvalidInputError(
            f"the query gives the id {quoted(query.id)}, and the body {quoted(file.id)}"
        )
    own_id, key = query.id or file.id, os.urandom(10).hex()
    spec = file.spec.with_options(**query.overrides())
    sizes = (len(spec.ids), spec.edges, spec.shape.total_runtime, spec.shape.critical_path)
    if spec.group is None and (own_group := caller_of(request).group):
        spec = spec.with_options(group=own_group)

    async def decide(locked: LockedPool) -> Reply:
        token, transaction = caller_of(request), locked.begin()
        require_group(token, spec.group, "the new workflow")
        require_priority(token, spec.priority)
        if own_id is not None:
            await locked.recall_workflow(own_id)
            require_workflow(token, locked, own_id)
        submit = partial(
            transaction.submit, is_open=file.is_open, paused=file.paused, by=token.name
        )
        workflow, is_new = await off_loop(sizes[0], submit, own_id or key, key, spec)
        submission = SubmitReply(workflow.id, *sizes, file.warnings, workflow.state)
        return reply(submission, 201 if is_new else 200)

    return await write(request, pool, query, decide)


@router.locked("PATCH", "/{workflow}", examples={"More urgent": {"priority": 5, "deadline": 3600}})
@needs("submit")
async def change_workflow(
    locked: LockedPool, request: Request, workflow: WorkflowId, body: WorkflowChanges
) -> Controls:
    """Change a running workflow. A lower `max_running` stops nothing that is already assigned."""
    changes = given_fields(body)
    if "priority" in changes:
        require_priority(caller_of(request), changes["priority"])
    transaction = locked.begin()
    await locked.recall_workflow(workflow)
    return Controls(**control_fields(transaction.adjust(workflow, changes).controls))


@router.locked("POST", "/{workflow}/tasks", examples=_TASK_CHANGES)
@needs("submit")
async def add_tasks(locked: LockedPool, workflow: WorkflowId, body: TaskChanges) -> WorkflowSize:
    """Add tasks to an open workflow, or change unassigned tasks of any running one.

    An assigned or running task takes new `resources`, for its next attempt. A cycle or an unknown
    parent changes nothing.
    """
    tasks = [given_fields(task) for task in body.tasks]
    transaction = locked.begin()
    await locked.recall_workflow(workflow)
    found = transaction.workflow(workflow)
    rewires = any("parents" in task and task["id"] in found.places for task in tasks)
    size = tasks_to_rank(found, len(tasks)) + len(found.states) * (rewires or not body.open)
    add = partial(transaction.add_tasks, close=not body.open)
    return size_view(await off_loop(size, add, workflow, tasks))


@router.locked("POST", "/{workflow}/retry", examples={"With no changes": {}})
@needs("submit")
async def retry_workflow(locked: LockedPool, workflow: WorkflowId, body: Retry) -> WorkflowSize:
    """Run the failed and cancelled tasks of an ended workflow again, and keep the finished."""
    tasks = [given_fields(task) for task in body.tasks]
    transaction = locked.begin()
    await locked.recall_workflow(workflow)
    size = len(transaction.workflow(workflow).states)
    return size_view(await off_loop(size, transaction.retry, workflow, tasks))


@router.get("", **documented(WorkflowPage, query=WorkflowsQuery))
@needs("read")
async def list_workflows(request: Request, pool: PoolId) -> Response:
    """Running workflows and those still retained, in order of submission."""
    query = read_query(request, WorkflowsQuery)
    ends = (
        await service_of(request).forecasts.ends(pool) if query.state in (None, "running") else {}
    )

    async def view(locked: LockedPool) -> WorkflowPage:
        summaries, next_cursor = page(await _next_summaries(locked, query), by_number, int, query)
        return WorkflowPage(
            [summary_view(locked.pool, one, ends) for one in summaries], next_cursor
        )

    return await read(request, pool, view)


@router.get("/{workflow}", **documented(WorkflowTasksPage, query=TasksQuery))
@needs("read")
async def get_workflow(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    """A workflow and its tasks, as they were listed. `limit` and `cursor` page the tasks."""
    query = read_query(request, TasksQuery)
    ends = await service_of(request).forecasts.ends(pool, if_running=workflow)

    async def view(locked: LockedPool) -> WorkflowTasksPage:
        await locked.recall_workflow(workflow)
        found = locked.transaction.workflow(workflow)
        tasks, next_cursor = page(range(len(found.states)), int, int, query)
        views = (task_view(locked.pool, found, task) for task in tasks)
        return WorkflowTasksPage(
            **structs.asdict(summary_view(locked.pool, summary_of(found), ends)),
            on_failure=found.submitted.on_failure,
            tasks=await off_loop(len(found.states), json_list, views),
            next_cursor=next_cursor,
        )

    return await read(request, pool, view)


@router.locked("DELETE", "/{workflow}", group=LAST_GROUP)
@needs("submit", logged="cancel workflow")
async def cancel_workflow(
    locked: LockedPool, request: Request, workflow: WorkflowId
) -> RevokedReply:
    """Cancel a workflow. A task that is running keeps its slot until it is reported."""
    transaction = locked.begin()
    await locked.recall_workflow(workflow)
    size = transaction.workflow(workflow).remaining
    await off_loop(size, transaction.cancel, workflow, caller_of(request).name)
    return RevokedReply(revoked_view(transaction.revoked))


async def _next_summaries(locked: LockedPool, query: WorkflowsQuery) -> list[Summary]:
    """Collect a page and one more of the running workflows, and likewise of the ended ones."""
    after, enough = cursor_key(query.cursor, int), query.size + 1
    after = -1 if after is None else min(max(after, -1), locked.pool.totals.submitted)
    found: dict[int, Summary] = {}
    if query.state != "running":
        async with contextlib.aclosing(locked.archive.summaries(after)) as ended:
            async for summary in ended:
                is_in_group = query.group in (None, summary.group or "")
                if is_in_group and query.state in (None, summary.state):
                    found[summary.number] = summary
                if len(found) == enough:
                    break
    if query.state in (None, "running"):
        live = (workflow for workflow in locked.pool.workflows.values() if workflow.number > after)
        live = (workflow for workflow in live if query.group in (None, workflow.group))
        for workflow in heapq.nsmallest(enough, live, key=by_number):
            found.setdefault(workflow.number, summary_of(workflow))
    return list(found.values())
