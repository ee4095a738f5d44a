"""A Dask graph as a Flowtime workflow."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.task_spec import Alias, DataNode, GraphNode
from dask.typing import Key
from dask.utils import key_split

from flowtime_client.api.workflows import TaskSpec
from flowtime_client.dask.graph_annotations import Annotations
from flowtime_client.errors import InvalidInputError, quoted
from flowtime_client.limits import MAX_TEXT_LENGTH

# Seconds at speed 1, by a task's key or by its name: `load` for the key `load-3f2a...`.
Runtimes = Mapping[Any, float]

_SHUFFLE_BARRIER = "shuffle-barrier-"


class Graph:
    """The tasks that `wanted` needs. `wanted` is a key or nested lists of keys, as in Dask."""

    def __init__(
        self, graph: Any, wanted: Any, runtimes: Runtimes, options: Mapping[str, Any]
    ) -> None:
        mapping = graph if isinstance(graph, Mapping) else graph.__dask_graph__()
        _refuse_shuffles(mapping)
        self.wanted = wanted
        self.outputs = set(_flatten(wanted))
        self.nodes, self.outside = _needed(convert_legacy_graph(dict(mapping)), wanted)
        annotations = Annotations(graph, options)
        self.resources = annotations.resources(self.nodes)
        self.priority = annotations.priority(self.nodes)
        self.workers = annotations.workers(self.nodes)
        max_attempts = annotations.max_attempts(self.nodes)
        # The number keeps ids apart where two keys print alike or are cut short.
        ids = {key: f"{n} {key}"[:MAX_TEXT_LENGTH] for n, key in enumerate(self.nodes)}
        self.key_of = {task: key for key, task in ids.items()}
        self.tasks = [
            TaskSpec(
                ids[key],
                _runtime(key, node, runtimes),
                key_split(key)[:MAX_TEXT_LENGTH],
                [ids[parent] for parent in node.dependencies if parent in ids],
                resources=self.resources.get(key, {}),
                max_attempts=max_attempts.get(key),
            )
            for key, node in self.nodes.items()
        ]


def nested_like(wanted: Any, values: Mapping[Key, Any]) -> Any:
    if isinstance(wanted, list):
        return [nested_like(each, values) for each in wanted]
    return values[wanted]


def _flatten(wanted: Any) -> Iterator[Key]:
    if isinstance(wanted, list):
        for each in wanted:
            yield from _flatten(each)
    else:
        yield wanted


def _needed(nodes: Mapping[Key, GraphNode], wanted: Any) -> tuple[dict[Key, GraphNode], set[Key]]:
    """The nodes to run, and the keys they need from outside the graph, such as persisted data."""
    reached = set(_flatten(wanted))
    unvisited = list(reached)
    while unvisited:
        key = unvisited.pop()
        if key in nodes:
            unvisited += nodes[key].dependencies - reached
            reached |= nodes[key].dependencies
    return {key: node for key, node in nodes.items() if key in reached}, reached - nodes.keys()


def _refuse_shuffles(keys: Iterable[Key]) -> None:
    for key in keys:
        if isinstance(key, str) and key.startswith(_SHUFFLE_BARRIER):
            raise InvalidInputError(
                f"{quoted(key)} is a peer-to-peer shuffle, which Dask must place itself: set "
                "dataframe.shuffle.method and array.rechunk.method to 'tasks' in Dask's config"
            )


def _runtime(key: Key, node: GraphNode, runtimes: Runtimes) -> float | None:
    if isinstance(node, Alias | DataNode):
        return 0.0
    return runtimes.get(key, runtimes.get(key_split(key)))
