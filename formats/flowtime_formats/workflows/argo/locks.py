"""Reads what holds pods back: `parallelism`, `synchronization` and a timed `suspend`."""

import re

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.workflows.argo.manifest import Semaphore, Synchronization, is_true
from flowtime_formats.workflows.argo.scope import Scope

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"([0-9]++\.?+[0-9]*+|\.[0-9]++)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:{_TERM.pattern})+")
_WHOLE_SECONDS = re.compile(r"[+-]?[0-9]{1,18}")


class Locks:
    """Names each lock as Argo's own status does, such as `default/Mutex/deploy`."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self.semaphores: dict[str, None] = {}  # Their sizes are not in the workflow's file.
        self.has_unknown = False  # whether some name is known only while the workflow runs

    def names(self, given: Synchronization | None, scope: Scope) -> tuple[str, ...]:
        if given is None:
            return ()
        found = []
        for mutex in filter(None, [given.mutex, *(given.mutexes or ())]):
            kind = "Database" if is_true(mutex.database) else "Mutex"
            found.append(self._name(scope, mutex.namespace, kind, mutex.name))
        for semaphore in filter(None, [given.semaphore, *(given.semaphores or ())]):
            found.append(name := self._name(scope, semaphore.namespace, *_parts(semaphore)))
            if name:
                self.semaphores[name] = None
        return tuple(filter(None, found))

    def _name(self, scope: Scope, namespace: str | None, *parts: str) -> str | None:
        name = scope.resolve("/".join([namespace or self._namespace, *parts]))
        self.has_unknown |= name is None
        return name


def _parts(semaphore: Semaphore) -> tuple[str, ...]:
    if reference := semaphore.config_map_key_ref:
        return "ConfigMap", reference.name, reference.key
    if semaphore.database:
        return "Database", semaphore.database.key
    raise InvalidInputError("a semaphore has neither 'configMapKeyRef' nor 'database'")


def read_parallelism(value: object, scope: Scope) -> int | None:
    if value is None:
        return None
    if (most := scope.whole_number("parallelism", value)) < 1:
        raise InvalidInputError(f"parallelism {most} lets no pod start; it must be at least 1")
    return most


def read_duration(owner: str, text: str) -> float:
    """Read whole seconds, or a duration as Go writes it. A negative one is over at once."""
    if _WHOLE_SECONDS.fullmatch(text):
        return max(0.0, float(text))
    if not _DURATION.fullmatch(text):
        raise InvalidInputError(
            f"{owner}: the duration {quoted(text)} must be whole seconds, or like 1h30m"
        )
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))
    return 0.0 if text.startswith("-") else seconds
