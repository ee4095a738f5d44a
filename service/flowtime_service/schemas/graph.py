from typing import Annotated

from msgspec import Meta, Struct

from flowtime_service.schemas.common import NextCursor


class TaskName(Struct):
    workflow: str
    task: str


class Node(Struct):
    workflow: str
    id: str
    state: str
    runtime: float
    rank: Annotated[float, Meta(description="The longest path from here to an exit, at speed 1.")]
    machine: str | None
    expected_start: float | None
    expected_finish: float | None


class Edge(Struct):
    source: TaskName
    target: TaskName


class Graph(Struct):
    """The tasks of the running workflows. An edge is on the page that holds its target."""

    tasks: list[Node]
    precedence_edges: Annotated[list[Edge], Meta(description="From parent to child.")]
    machine_order_edges: Annotated[
        list[Edge], Meta(description="From a task to the next in its machine's queue.")
    ]
    next_cursor: NextCursor
