"""Refuses loops that would unfold past the limits, by multiplying before anything is unfolded."""

from contextlib import suppress
from typing import NamedTuple

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, TooLargeError
from flowtime_formats.documents import bounds
from flowtime_formats.workflows.argo.documents import Found, Templates
from flowtime_formats.workflows.argo.loops import calls_in_order, items_of
from flowtime_formats.workflows.argo.manifest import Call, Template
from flowtime_formats.workflows.argo.scope import STEPS_IN_A_CALL, Budget, NoFixedGraphError, Scope


class _Size(NamedTuple):
    pods: int
    calls: int

    def plus(self, other: "_Size", times: int = 1) -> "_Size":
        total = _Size(self.pods + other.pods * times, self.calls + other.calls * times)
        if total.pods > limits.MAX_TASKS:
            raise bounds.over_limit("tasks", limits.MAX_TASKS)
        Budget().spend(total.calls * STEPS_IN_A_CALL)
        return total


def check_size(templates: Templates, entry: Found, scope: Scope) -> None:
    """Refuse too many pods, not counting hooks. The expansion reports any other fault."""
    try:
        _Counter(templates).template(entry, scope)
    except TooLargeError:
        raise
    except InvalidInputError:
        return


class _Counter:
    def __init__(self, templates: Templates) -> None:
        self._templates = templates
        self._callers: list[Template] = []
        self._known: dict[int, _Size] = {}  # of templates that were called with no arguments

    def template(self, found: Found, scope: Scope) -> _Size:
        template = found.template
        if scope.arguments is None and id(template) in self._known:
            return self._known[id(template)]
        if any(template is one for one in self._callers) or len(self._callers) > bounds.MAX_DEPTH:
            raise InvalidInputError("the templates are nested without end")
        scope.budget.spend(STEPS_IN_A_CALL)
        size = _Size(int(template.is_pod), 1)
        self._callers.append(template)
        try:
            for call in calls_in_order(template.dag, scope) if template.dag else template.calls:
                size = size.plus(self._call(call, found.library, scope))
        finally:
            self._callers.pop()
        if scope.arguments is None:
            self._known[id(template)] = size
        return size

    def _call(self, call: Call, library: str, scope: Scope) -> _Size:
        size = _Size(0, 0)
        if (items := items_of(call, scope)) is None:
            return self._callee(call, library, scope)
        if len(items) > 1:
            with suppress(NoFixedGraphError):  # it is raised if the size depends on the item
                return size.plus(self._callee(call, library, scope.at(None)), len(items))
        for item in items:
            size = size.plus(self._callee(call, library, scope.at(item)))
        return size

    def _callee(self, call: Call, library: str, scope: Scope) -> _Size:
        found = self._templates.find(call, library, scope)
        return self.template(found, scope.entering(found.template.inputs, call.arguments))
