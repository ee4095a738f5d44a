import contextlib
import heapq
import os
from functools import partial

from fastapi import APIRouter, Request, Response
from msgspec import structs

from flowtime_client.api.common import RevokedReply, given_fields
from flowtime_client.api.workflows import (
    NewWorkflow,
    Retry,
    SubmitReply,
    TaskChanges,
    WorkflowPage,
    WorkflowSize,
    WorkflowTasksPage,
)
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.limits import check_id
from flowtime_core.state.machine import by_number
from flowtime_service.file_reader import read_file
from flowtime_service.large_work import json_list, off_loop
from flowtime_service.rest.calls import read, reply, write
from flowtime_service.rest.inputs import PoolId, WorkflowId, read_json, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.paging import cursor_key, page
from flowtime_service.rest.queries import SubmitQuery, TasksQuery, WorkflowsQuery, WriteQuery
from flowtime_service.service import service_of
from flowtime_service.store.archive import Summary, summary_of
from flowtime_service.store.turn import Reply, Turn
from flowtime_service.views import revoked_view, size_view, summary_view, task_view

router = APIRouter(prefix="/v1/pools/{pool}/workflows", tags=["workflows"])

_SUBMIT = documented(
    SubmitReply,
    query=SubmitQuery,
    body=NewWorkflow,
    examples={
        "A diamond": {
            "id": "nightly",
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
        "Open, for tasks that are found later": {"id": "run-7", "open": True, "type": "rnaseq"},
    },
    statuses={201: "Submitted.", 200: "A workflow with this id and content exists already."},
    also_accepts={"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
)
_ADD_TASKS = documented(
    WorkflowSize,
    query=WriteQuery,
    body=TaskChanges,
    examples={
        "Add a task that may not start yet": {"tasks": [{"id": "qc", "paused": True}]},
        "Let it start, and close": {"tasks": [{"id": "qc", "paused": False}], "open": False},
    },
)
_RETRY = documented(WorkflowSize, query=WriteQuery, body=Retry, examples={"With no changes": {}})


@router.post("", **_SUBMIT)
async def submit_workflow(request: Request, pool: PoolId) -> Response:
    """Submit a workflow: native JSON or YAML, Pegasus DAX or YAML, WfFormat or Argo.

    The format is told from the content. With no id, the workflow is given one.
    """
    query = read_query(request, SubmitQuery)
    if query.id is not None:
        check_id("workflow", query.id)
    file = await read_file(await request.body())
    if query.id and file.id and query.id != file.id:
        raise InvalidInputError(
            f"the query gives the id {quoted(query.id)}, and the body {quoted(file.id)}"
        )
    own_id, key, spec = query.id or file.id, os.urandom(10).hex(), file.spec
    sizes = (len(spec.ids), spec.edges, spec.shape.total_runtime, spec.shape.critical_path)

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        if own_id is not None:
            await turn.recall_workflow(own_id)
        submit = partial(transaction.submit, is_open=file.is_open, paused=file.paused)
        workflow, is_new = await off_loop(sizes[0], submit, own_id or key, key, spec)
        submission = SubmitReply(workflow.id, *sizes, file.warnings, workflow.state)
        return reply(submission, 201 if is_new else 200)

    return await write(request, pool, query, decide)


@router.post("/{workflow}/tasks", **_ADD_TASKS)
async def add_tasks(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    """Add tasks to an open workflow, or change unassigned tasks of any running one.

    An assigned or running task takes new `resources`, for its next attempt. A cycle or an unknown
    parent changes nothing.
    """
    query, body = read_query(request, WriteQuery), read_json(await request.body(), TaskChanges)
    tasks = [given_fields(task) for task in body.tasks]

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        await turn.recall_workflow(workflow)
        found = transaction.workflow(workflow)
        rewires = any("parents" in task and task["id"] in found.places for task in tasks)
        size = len(tasks) + (len(found.states) if rewires or not body.open else 0)
        add = partial(transaction.add_tasks, close=not body.open)
        return reply(size_view(await off_loop(size, add, workflow, tasks)))

    return await write(request, pool, query, decide)


@router.post("/{workflow}/retry", **_RETRY)
async def retry_workflow(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    """Run the failed and cancelled tasks of an ended workflow again, and keep the finished."""
    query, body = read_query(request, WriteQuery), read_json(await request.body(), Retry)
    tasks = [given_fields(task) for task in body.tasks]

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        await turn.recall_workflow(workflow)
        size = len(transaction.workflow(workflow).states)
        return reply(size_view(await off_loop(size, transaction.retry, workflow, tasks)))

    return await write(request, pool, query, decide)


@router.get("", **documented(WorkflowPage, query=WorkflowsQuery))
async def list_workflows(request: Request, pool: PoolId) -> Response:
    """Running workflows and those still retained, in order of submission."""
    query = read_query(request, WorkflowsQuery)
    ends = (
        await service_of(request).forecasts.ends(pool) if query.state in (None, "running") else {}
    )

    async def view(turn: Turn) -> WorkflowPage:
        summaries, next_cursor = page(await _next_summaries(turn, query), by_number, int, query)
        return WorkflowPage([summary_view(turn.pool, one, ends) for one in summaries], next_cursor)

    return await read(request, pool, view)


@router.get("/{workflow}", **documented(WorkflowTasksPage, query=TasksQuery))
async def get_workflow(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    """A workflow and its tasks, as they were listed. `limit` and `cursor` page the tasks."""
    query = read_query(request, TasksQuery)
    ends = await service_of(request).forecasts.ends(pool, if_running=workflow)

    async def view(turn: Turn) -> WorkflowTasksPage:
        await turn.recall_workflow(workflow)
        found = turn.transaction.workflow(workflow)
        tasks, next_cursor = page(range(len(found.states)), int, int, query)
        views = (task_view(turn.pool, found, task) for task in tasks)
        return WorkflowTasksPage(
            **structs.asdict(summary_view(turn.pool, summary_of(found), ends)),
            on_failure=found.submitted.on_failure,
            tasks=await off_loop(len(found.states), json_list, views),
            next_cursor=next_cursor,
        )

    return await read(request, pool, view)


@router.delete("/{workflow}", **documented(RevokedReply, query=WriteQuery))
async def cancel_workflow(request: Request, pool: PoolId, workflow: WorkflowId) -> Response:
    """Cancel a workflow. A task that is running keeps its slot until it is reported."""
    query = read_query(request, WriteQuery)

    async def decide(turn: Turn) -> Reply:
        transaction = turn.begin()
        await turn.recall_workflow(workflow)
        await off_loop(transaction.workflow(workflow).remaining, transaction.cancel, workflow)
        return reply(RevokedReply(revoked_view(transaction.revoked)))

    return await write(request, pool, query, decide)


async def _next_summaries(turn: Turn, query: WorkflowsQuery) -> list[Summary]:
    """Up to a page and one more, of the live workflows and of the ended ones."""
    after, enough = cursor_key(query.cursor, int), query.size + 1
    after = -1 if after is None else min(max(after, -1), turn.pool.totals.submitted)
    found: dict[int, Summary] = {}
    if query.state != "running":
        async with contextlib.aclosing(turn.archive.summaries(after)) as ended:
            async for summary in ended:
                if query.state in (None, summary.state):
                    found[summary.number] = summary
                if len(found) == enough:
                    break
    if query.state in (None, "running"):
        live = (workflow for workflow in turn.pool.workflows.values() if workflow.number > after)
        for workflow in heapq.nsmallest(enough, live, key=by_number):
            found.setdefault(workflow.number, summary_of(workflow))
    return list(found.values())
