import asyncio
from collections.abc import Iterable
from functools import partial
from itertools import starmap
from math import inf
from typing import Annotated

from fastapi import Path, Request, Response
from msgspec import convert
from msgspec.structs import replace

from flowtime_client.api.assignments import (
    Assignment,
    AssignmentPage,
    AssignReply,
    AssignRequest,
    Event,
    ReportReply,
    ReportRequest,
    Result,
    Waiting,
)
from flowtime_core.commands import assigning
from flowtime_core.commands.policy import Placement, Policy
from flowtime_core.commands.reports import Report
from flowtime_core.commands.transaction import Transaction
from flowtime_core.errors import InvalidInputError, NotFoundError, quoted
from flowtime_core.records import attempt
from flowtime_core.state.machine import by_number
from flowtime_service.large_work import off_loop, tasks_reported_on, tasks_to_load
from flowtime_service.metrics.recorder import Recorder
from flowtime_service.rest.calls import reply, respond, write, write_of
from flowtime_service.rest.inputs import PoolId, read_json, read_query
from flowtime_service.rest.openapi import documented
from flowtime_service.rest.paging import page
from flowtime_service.rest.queries import AssignmentsQuery, WriteQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import (
    caller_of,
    needs,
    require_reports,
    require_role,
    require_workflow,
)
from flowtime_service.service import service_of
from flowtime_service.store.locked_pool import LockedPool, Reply
from flowtime_service.tokens import Token
from flowtime_service.views import assignment_view, revoked_view

router = PoolRouter(prefix="/v1/pools/{pool}", tags=["assignments"])

_SLICE = 256

_EXAMPLE_ID = "THE-LATEST-ID"  # ids are random, so web/static/docs.js puts a real one in its place
_AN_ID = Path(
    description=f"An assignment's `id`. At `/docs`, `{_EXAMPLE_ID}` is the latest one shown there.",
    examples=[_EXAMPLE_ID],
)
_FINISHED = {"events": [{"type": "finished", "assignment": _EXAMPLE_ID}]}
_FOCUSED = {"workflow": "nightly", "task": "train", "explain": True}
_OBSERVED = {
    "events": [{"type": "started", "workflow": "nightly", "task": "report", "machine": "fast-1"}]
}
_ASSIGN = documented(
    AssignReply,
    query=WriteQuery,
    body=AssignRequest,
    examples={
        "Assign what is ready": {},
        "Report a finish, and ask where one task should run": _FINISHED | _FOCUSED,
        "Ask why, and store nothing": {"dry_run": True, "explain": True, "limit": 1},
        "Wait up to a second for work": {"wait": 1},
        "Report a finish, then assign": _FINISHED,
    },
)
_REPORTS = {"A finish": _FINISHED, "Where a task really runs": _OBSERVED}


@router.post("/assignments", **_ASSIGN)
@needs("submit")
async def assign(request: Request, pool: PoolId) -> Response:
    """Apply `events`, then give the ready tasks machines.

    Ask again after each submission, report or change to a machine, and at `ask_again_at`. With
    `wait`, a call that has nothing to hand out or revoke waits until it has.
    """
    query, body = read_query(request, WriteQuery), read_json(await request.body(), AssignRequest)

    async def decide(locked: LockedPool) -> Reply:
        return reply(await _answer(request, locked, body))

    if not body.wait:
        return await write(request, pool, query, decide, dry_run=body.dry_run)
    if body.dry_run:
        raise InvalidInputError("a `dry_run` cannot `wait`")
    first = await write_of(request, query, decide)
    answer = partial(_answer, request, body=replace(body, events=[]))
    return respond(await service_of(request).polls.poll(request, pool, body, first, answer))


@router.locked("POST", "/events", examples=_REPORTS)
@needs("submit")
async def report(locked: LockedPool, request: Request, body: ReportRequest) -> ReportReply:
    """Report on assignments, or on tasks by name, in any order. No outcome fails the batch."""
    work = locked.begin()
    results = await _apply_reports(caller_of(request), locked, body.events)
    return ReportReply(results, revoked_view(work.revoked))


@router.locked("GET", "/assignments")
@needs("read")
async def list_assignments(locked: LockedPool, query: AssignmentsQuery) -> AssignmentPage:
    """The open assignments in queue order: what an orchestrator needs after a restart."""
    found, next_cursor = page(_open_assignments(locked, query), by_number, int, query)
    return AssignmentPage([assignment_view(one) for one in found], next_cursor)


@router.locked("GET", "/assignments/{assignment}")
@needs("read")
async def get_assignment(locked: LockedPool, assignment: Annotated[str, _AN_ID]) -> Assignment:
    """One assignment, open or not, for as long as its workflow is retained."""
    await locked.recall_assignments([assignment])
    if found := locked.transaction.find_assignment(assignment):
        shown = assignment_view(found)
        if found.is_open and found.id not in locked.pool.assignments:
            # It gave up its slot after its workflow was archived.
            return replace(shown, state="revoked")
        return shown
    raise NotFoundError(
        f"pool {quoted(locked.pool.name)} has no assignment {quoted(assignment)}",
        code="assignment_not_found",
    )


async def _answer(request: Request, locked: LockedPool, body: AssignRequest) -> AssignReply:
    """A waiting poll calls this each time it asks, so a withdrawn token is handed nothing."""
    service, token, work = service_of(request), caller_of(request), locked.begin()
    if body.workflow is None:
        require_role(token, "admin", "a call for assignments with no `workflow`")
    else:
        await locked.recall_workflow(body.workflow)
        require_workflow(token, locked, body.workflow)
    results = await _apply_reports(token, locked, body.events)
    policy = await service.policies.for_pool(locked.pool)
    asked = assigning.Request(body.limit, body.workflow, body.task, body.candidates, body.explain)
    placed = await _assign_in_slices(work, policy, asked, service.metrics)
    made = [assignment_view(one.assignment, one.considered) for one in placed]
    if body.dry_run:
        made = [replace(assignment, id=None) for assignment in made]
    listed, total = work.waiting()
    again_at = work.ask_again_at(has_waiting=total > 0)
    waiting, revoked = list(starmap(Waiting, listed)), revoked_view(work.revoked)
    return AssignReply(
        made, results, revoked, waiting, total, None if again_at == inf else again_at
    )


async def _assign_in_slices(
    work: Transaction, policy: Policy, asked: assigning.Request, metrics: Recorder
) -> list[Placement]:
    """Assign a slice at a time, as repeated calls would, and serve other pools in between."""
    placed: list[Placement] = []
    while True:
        size = min(asked.limit - len(placed), _SLICE)
        part = replace(asked, limit=size)
        made = await off_loop(tasks_to_load(work.pool), metrics.timed_assign, work, policy, part)
        placed += made
        if len(made) < size or len(placed) >= asked.limit:
            return placed
        await asyncio.sleep(0)


async def _apply_reports(token: Token, locked: LockedPool, events: list[Event]) -> list[Result]:
    if not events:
        return []
    reports = convert(events, list[Report], from_attributes=True)
    await locked.recall_reported(reports)
    require_reports(token, locked, reports)
    size = tasks_reported_on(locked.pool, reports)
    receipts = await off_loop(size, locked.transaction.receive, reports)
    return convert(receipts, list[Result], from_attributes=True)


def _open_assignments(locked: LockedPool, query: AssignmentsQuery) -> Iterable[attempt.Assignment]:
    found: Iterable[attempt.Assignment] = locked.pool.assignments.values()
    if query.machine is not None:
        machine = locked.pool.machines.get(query.machine)
        found = machine.assignments() if machine else []
    if query.group is not None:
        found = (one for one in found if locked.transaction.group_of(one) == query.group)
    return found if query.workflow is None else (a for a in found if a.workflow == query.workflow)
