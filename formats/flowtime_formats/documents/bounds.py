"""Limits that bound the time and memory that reading any file can take."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from flowtime_core import limits
from flowtime_core.errors import TooLargeError

MAX_FILE_BYTES = 128 * 2**20
MAX_VALUES = 10_000_000
MAX_DEPTH = 100

_QUICK_LIMIT = 40_000
_is_quick = ContextVar("is_quick", default=False)


class NotQuickError(Exception):
    """This is no `InvalidInputError`, as a reader that passes over bad parts must not hide it."""


@contextmanager
def only_if_quick() -> Iterator[None]:
    """Inside this, a small file that expands to much raises `NotQuickError` within milliseconds.

    Gzip, YAML's aliases and Argo's loops can each make a small file take seconds.
    """
    token = _is_quick.set(True)
    try:
        yield
    finally:
        _is_quick.reset(token)


def expands_past(count: int, limit: int) -> bool:
    """Whether what a file expands to is over its limit. See also `only_if_quick`."""
    if _QUICK_LIMIT < count <= limit and _is_quick.get():
        raise NotQuickError
    return count > limit


def over_limit(what: str, limit: int) -> TooLargeError:
    return TooLargeError(f"the file has too many {what}; the limit is {limit:,}")


def too_deep(place: str = "") -> TooLargeError:
    return TooLargeError(f"{place}the file is nested too deeply; the limit is {MAX_DEPTH} levels")


def check_value_count(text: str, separators: Iterable[str]) -> None:
    """Estimate the values by what separates them, before any memory is spent on them."""
    if sum(map(text.count, separators)) > MAX_VALUES:
        raise over_limit("values", MAX_VALUES)


def check_task_count(tasks: object) -> None:
    """Refuse too many tasks. The field's type has not been checked yet."""
    if isinstance(tasks, list | dict) and len(tasks) > limits.MAX_TASKS:
        raise over_limit("tasks", limits.MAX_TASKS)


def check_edge_count(count: int) -> None:
    if expands_past(count, limits.MAX_EDGES):
        raise over_limit("edges", limits.MAX_EDGES)
