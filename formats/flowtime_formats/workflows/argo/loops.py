"""What a template calls: the tasks of a `dag` in order, and the items of each loop."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.bounds import over_limit
from flowtime_formats.documents.json_document import parse_json
from flowtime_formats.documents.text import located
from flowtime_formats.workflows.argo.manifest import Call, Dag, NumberRange
from flowtime_formats.workflows.argo.scope import STEPS_IN_A_CALL, Scope

# The formats that mean in Python what they do in Go.
_FORMAT = re.compile(r"[^%]{0,256}%0?\d?[dxXo][^%]{0,256}")


def calls_in_order(dag: Dag, scope: Scope) -> list[Call]:
    """The target's tasks and all before them, each after those that it depends on."""
    calls: dict[str, Call] = {}
    for call in dag.tasks:
        scope.budget.spend(STEPS_IN_A_CALL + len(call.parents))
        if calls.setdefault(call.name, call) is not call:
            raise InvalidInputError(
                f"two tasks are called {quoted(call.name)}", code="duplicate_task"
            )
    wanted = scope.fixed("target", dag.target or "").split() or list(calls)
    graph: dict[str, list[str]] = {}
    for name in wanted:  # the list grows on the way
        if name not in calls:
            raise InvalidInputError(f"there is no task {quoted(name)}", code="unknown_parent")
        if name not in graph:
            graph[name] = calls[name].parents
            wanted += graph[name]
    try:
        return [calls[name] for name in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        cycle = " -> ".join(map(quoted, error.args[1][:10]))
        raise InvalidInputError(f"the tasks form a cycle: {cycle}", code="cycle") from None


def items_of(call: Call, scope: Scope) -> "list[object] | _Numbers | None":
    """List a loop's items, or return None for a plain call. An unknown item is None."""
    if call.with_items:
        return call.with_items
    if call.with_param:
        text = scope.fixed("withParam", call.with_param)
        with located("withParam"):
            items = parse_json(text)
        if not isinstance(items, list):
            raise InvalidInputError(f"withParam {quoted(text)} must be a JSON list")
        return items
    return _sequence(call.with_sequence, scope) if call.with_sequence else None


def _sequence(given: NumberRange, scope: Scope) -> "_Numbers":
    start = scope.whole_number("withSequence's start", given.start or 0)
    if given.end is not None:
        end = scope.whole_number("withSequence's end", given.end)
        numbers = range(start, end + 1) if start <= end else range(start, end - 1, -1)
    elif given.count is not None:
        numbers = range(start, start + scope.whole_number("withSequence's count", given.count))
    else:
        raise InvalidInputError("withSequence needs a count or an end")
    if len(numbers) > limits.MAX_TASKS:
        raise over_limit("tasks", limits.MAX_TASKS)
    pattern = scope.resolve(given.format or "%d") or ""
    return _Numbers(numbers, pattern if _FORMAT.fullmatch(pattern) else None)


class _Numbers:
    """The items of a sequence. They are formatted only when read, so counting them is free."""

    def __init__(self, numbers: range, pattern: str | None) -> None:
        self._numbers, self._pattern = numbers, pattern

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[object]:
        return (self._pattern and self._pattern % number for number in self._numbers)
