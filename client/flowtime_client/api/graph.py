from typing import Annotated

from msgspec import Meta, Struct

from flowtime_client.api.common import NextCursor


class TaskName(Struct, frozen=True):
    workflow: str
    task: str


class Node(Struct, frozen=True):
    workflow: str
    id: str
    state: str
    runtime: float
    rank: Annotated[float, Meta(description="The longest path from here to an exit, at speed 1.")]
    machine: str | None
    expected_start: float | None
    expected_finish: float | None


class Edge(Struct, frozen=True):
    source: TaskName
    target: TaskName


class Graph(Struct, frozen=True):
    """The tasks of the running workflows. An edge is on the page that holds its target."""

    tasks: list[Node]
    precedence_edges: Annotated[list[Edge], Meta(description="From parent to child.")]
    machine_order_edges: Annotated[
        list[Edge], Meta(description="From a task to the next in its machine's queue.")
    ]
    next_cursor: NextCursor
