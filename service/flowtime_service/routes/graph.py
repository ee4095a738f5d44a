from collections.abc import Iterator
from itertools import islice, pairwise

from flowtime_client.api.graph import Edge, Graph, Node, TaskName
from flowtime_core.records.attempt import Assignment
from flowtime_core.records.workflow import Workflow
from flowtime_core.state.machine import by_number
from flowtime_core.state.pool import Pool
from flowtime_service.large_work import json_list, off_loop
from flowtime_service.rest.paging import cursor_after, cursor_key
from flowtime_service.rest.queries import GraphQuery
from flowtime_service.rest.router import PoolRouter
from flowtime_service.rights import needs
from flowtime_service.store.locked_pool import LockedPool
from flowtime_service.views import standing_attempt

router = PoolRouter(prefix="/v1/pools/{pool}", tags=["graph"])

Place = tuple[Workflow, int]


@router.locked("GET", "/graph")
@needs("read")
async def get_graph(locked: LockedPool, query: GraphQuery) -> Graph:
    """The live system graph: tasks, precedence edges and machine-order edges."""
    places = list(islice(_places(locked.pool, query), query.size + 1))
    next_cursor = None
    if len(places) > query.size:
        places.pop()
        next_cursor = cursor_after((places[-1][0].number, places[-1][1]))
    nodes = await off_loop(len(places), json_list, (_node(locked.pool, *one) for one in places))
    edges = await off_loop(len(places), json_list, _precedence(places))
    return Graph(nodes, edges, _machine_order(locked.pool, places), next_cursor)


def _places(pool: Pool, query: GraphQuery) -> Iterator[Place]:
    number, last = cursor_key(query.cursor, tuple[int, int]) or (-1, -1)
    for workflow in sorted(pool.workflows.values(), key=by_number):
        is_wanted = query.workflow in (None, workflow.id) and query.group in (None, workflow.group)
        if is_wanted and workflow.number >= number:
            first = max(last + 1, 0) if workflow.number == number else 0
            yield from ((workflow, task) for task in range(first, len(workflow.states)))


def _node(pool: Pool, workflow: Workflow, task: int) -> Node:
    attempt = standing_attempt(workflow, task)
    return Node(
        workflow=workflow.id,
        id=workflow.spec.ids[task],
        state=workflow.states[task],
        runtime=attempt.runtime if attempt else pool.runtime_of(workflow, task)[0],
        rank=workflow.rank_of(task)[0],
        machine=attempt.machine or None if attempt else None,
        expected_start=attempt.expected_start if attempt else None,
        expected_finish=attempt.expected_finish if attempt else None,
    )


def _precedence(places: list[Place]) -> Iterator[Edge]:
    for workflow, task in places:
        ids = workflow.spec.ids
        child = TaskName(workflow.id, ids[task])
        yield from (Edge(TaskName(workflow.id, ids[p]), child) for p in workflow.spec.parents[task])


def _machine_order(pool: Pool, places: list[Place]) -> list[Edge]:
    attempts = (workflow.last_attempt(task) for workflow, task in places)
    shown = {attempt.id: attempt.machine for attempt in attempts if attempt and attempt.is_open}
    edges = []
    for machine in dict.fromkeys(shown.values()):
        queue = [one for one in pool.machines[machine].assignments() if not one.is_withdrawn]
        edges += [Edge(_name(a), _name(b)) for a, b in pairwise(queue) if b.id in shown]
    return edges


def _name(assignment: Assignment) -> TaskName:
    return TaskName(assignment.workflow, assignment.task)
