"""One running Dask graph: its results so far, and the caller's future."""

from __future__ import annotations

from collections import Counter
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import distributed
from dask.typing import Key
from msgspec.structs import replace

from flowtime_client.dask.graph import Graph, nested_like
from flowtime_client.dask.result_sizes import ResultSizes, SeenSizes
from flowtime_client.dask.workers import required_labels
from flowtime_client.errors import InvalidInputError, quoted


class Job:
    def __init__(
        self, workflow: str, graph: Graph, cluster: distributed.Client, seen: SeenSizes
    ) -> None:
        self.workflow = workflow
        self.graph = graph
        self.sizes = ResultSizes(graph, seen)
        self.answer: Future[Any] = Future()
        self.unfinished = set(graph.nodes)
        self.error: BaseException | None = None  # the latest exception that a task raised
        self.warned = False  # whether the log has told of a task that fits no worker
        self._cluster = cluster
        self._results = {key: _existing_future(key, cluster) for key in graph.outside}
        self._readers_left = Counter(
            key for node in graph.nodes.values() for key in node.dependencies
        )
        if graph.workers:
            labels = required_labels(set(graph.workers.values()), cluster)
            graph.tasks = [
                replace(task, requires=labels[named])
                if (named := graph.workers.get(graph.key_of[task.id]))
                else task
                for task in graph.tasks
            ]

    def inputs(self, key: Key) -> dict[Key, distributed.Future[Any]]:
        return {parent: self._results[parent] for parent in self.graph.nodes[key].dependencies}

    def finish(self, key: Key, result: distributed.Future[Any]) -> list[distributed.Future[Any]]:
        """Keep a task's result, and give up the inputs that nothing else will read."""
        spent = []
        self.unfinished.remove(key)
        self._results[key] = result
        for parent in self.graph.nodes[key].dependencies:
            self._readers_left[parent] -= 1
            if not self._readers_left[parent] and parent not in self.graph.outputs:
                spent.append(self._results.pop(parent))
        return spent

    def deliver(self) -> None:
        """Fetch the outputs for the caller. It blocks while Dask recomputes a lost one."""
        keys = list(self.graph.outputs)
        try:
            values = self._cluster.gather([self._results[key] for key in keys])
        except Exception as error:
            self.fail(error)
            return
        self.release()
        with suppress(InvalidStateError):  # the caller cancelled
            self.answer.set_result(
                nested_like(self.graph.wanted, dict(zip(keys, values, strict=True)))
            )

    def fail(self, error: BaseException) -> None:
        self.release()
        with suppress(InvalidStateError):
            self.answer.set_exception(error)

    def release(self) -> None:
        """Let Dask free every result now: a traceback can keep an ended job alive."""
        results, self._results = self._results, {}
        for result in results.values():
            result.release()
        self.graph.nodes.clear()  # they may refer to the caller's own futures


def _existing_future(key: Key, cluster: distributed.Client) -> distributed.Future[Any]:
    if key not in cluster.futures:
        raise InvalidInputError(
            f"the key {quoted(key)} is neither in the graph nor a future of this Dask client"
        )
    return distributed.Future(key, cluster)
