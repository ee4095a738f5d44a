"""The annotations of a Dask graph that Flowtime applies."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from dask._expr import _AnnotationsTombstone
from dask.base import get_annotations
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from flowtime_client.limits import MAX_ATTEMPTS, MAX_PRIORITY, MIN_PRIORITY


class Annotations:
    """A task's own annotation comes first, then `options`, then `dask.annotate` around the call."""

    def __init__(self, graph: Any, options: Mapping[str, Any]) -> None:
        self._graph = graph
        self._defaults = get_annotations() | {n: v for n, v in options.items() if _is_set(n, v)}

    def resources(self, keys: Iterable[Key]) -> dict[Key, dict[str, float]]:
        return {key: dict(asked) for key, asked in self._values("resources", keys).items() if asked}

    def priority(self, keys: Iterable[Key]) -> int | None:
        """Flowtime has one priority for a workflow, so the graph gets its tasks' highest."""
        if not (given := self._values("priority", keys).values()):
            return None
        return round(min(max(MIN_PRIORITY, *given), MAX_PRIORITY))

    def max_attempts(self, keys: Iterable[Key]) -> dict[Key, int]:
        return {key: min(n + 1, MAX_ATTEMPTS) for key, n in self._values("retries", keys).items()}

    def workers(self, keys: Collection[Key]) -> dict[Key, frozenset[str]]:
        """The names, addresses or hosts of the workers to which tasks are restricted."""
        loose = self._values("allow_other_workers", keys)
        return {
            key: frozenset(map(str, [named] if isinstance(named, str | int) else named))
            for key, named in self._values("workers", keys).items()
            if _is_set("workers", named) and not loose.get(key)
        }

    def _values(self, name: str, keys: Iterable[Key]) -> dict[Key, Any]:
        own, default = _by_key(self._graph, name), self._defaults.get(name)
        values = {key: own[key] if key in own else _value(default, key) for key in keys}
        return {key: value for key, value in values.items() if value is not None}


def _is_set(name: str, value: Any) -> bool:
    """Dask passes empty values for what is not set, but 0 is a count of retries or a worker."""
    return bool(value) or (value == 0 and name in ("retries", "workers"))


def _by_key(graph: Any, name: str) -> Mapping[Key, Any]:
    if isinstance(graph, HighLevelGraph):
        return {
            key: value
            for layer in graph.layers.values()
            if name in (layer.annotations or ())
            for key in layer
            if (value := _value((layer.annotations or {})[name], key)) is not None
        }
    by_name = graph.__dask_annotations__() if hasattr(graph, "__dask_annotations__") else {}
    return {key: v for key, v in by_name.get(name, {}).items() if _value(v, key) is not None}


def _value(annotation: Any, key: Key) -> Any:
    value = annotation(key) if callable(annotation) else annotation
    return None if isinstance(value, _AnnotationsTombstone) else value
