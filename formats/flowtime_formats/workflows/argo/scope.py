"""What `{{...}}` stands for before a workflow runs. A value is worked out only if it is needed."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from flowtime_core.errors import InvalidInputError, TooLargeError, quoted
from flowtime_formats.documents import bounds
from flowtime_formats.workflows.argo.manifest import Parameters

_TAG = re.compile(r"\{\{([^{}]*+)\}\}")
_CHARACTERS_IN_A_STEP = 4
STEPS_IN_A_CALL = 12
NO_ITEM = object()


class NoFixedGraphError(InvalidInputError):
    code = "no_fixed_graph"


class Budget:
    """Bounds the work of expanding, since nested loops can multiply without making a task."""

    def __init__(self) -> None:
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if bounds.expands_past(self._steps, bounds.MAX_VALUES):
            raise TooLargeError(
                f"the templates take too many steps to expand; the limit is {bounds.MAX_VALUES:,}"
            )

    def spend_on(self, text: str) -> str:
        self.spend(1 + len(text) // _CHARACTERS_IN_A_STEP)
        return text


@dataclass(slots=True)
class Scope:
    """One use of a template, or one turn of a loop in it."""

    budget: Budget
    workflow: Mapping[str, object]  # by full name, such as `workflow.parameters.size`
    inputs: Parameters | None = None
    arguments: Parameters | None = None
    caller: "Scope | None" = None
    item: object = NO_ITEM
    inputs_found: dict[str, str | None] = field(default_factory=dict)

    def entering(self, inputs: Parameters | None, arguments: Parameters | None) -> "Scope":
        return Scope(self.budget, self.workflow, inputs, arguments, self)

    def at(self, item: object) -> "Scope":
        return replace(self, item=item)

    def resolve(self, value: object) -> str | None:
        """The value as text, or None if any part of it is known only while the workflow runs."""
        if (text := self._text(value)) is None or "{{" not in text:
            return text
        pieces: list[str] = _TAG.split(text)
        if any("{{" in piece for piece in pieces[::2]):
            return None
        for place in range(1, len(pieces), 2):
            if (found := self._look_up(pieces[place].strip())) is None:
                return None
            pieces[place] = self.budget.spend_on(found)
        return "".join(pieces)

    def fixed(self, what: str, value: object) -> str:
        if (text := self.resolve(value)) is None:
            raise NoFixedGraphError(
                f"there is no fixed graph, as {what} {quoted(value)} {self._why_unknown(value)}"
            )
        return text

    def _why_unknown(self, value: object) -> str:
        for tag in map(str.strip, _TAG.findall(str(value))):
            if tag.startswith("workflow.parameters.") and self.workflow.get(tag) is None:
                return "uses a parameter that has no value in the workflow's 'arguments'"
        if "{{=" in str(value):
            return "is an expression, which Flowtime does not evaluate"
        return "is known only when it runs"

    def whole_number(self, what: str, value: object) -> int:
        text = self.fixed(what, value)
        if not re.fullmatch(r"[+-]?[0-9]{1,18}", text.strip()):
            raise InvalidInputError(f"{what} {quoted(text)} must be a whole number")
        return int(text)

    def _look_up(self, name: str) -> str | None:
        if name.startswith("inputs.parameters."):
            if name not in self.inputs_found:
                self.inputs_found[name] = self._input(name.removeprefix("inputs.parameters."))
            return self.inputs_found[name]
        if self.item is not NO_ITEM and name.partition(".")[0] == "item":
            fields = self.item if isinstance(self.item, dict) else {}
            value = self.item if name == "item" else fields.get(name.removeprefix("item."))
            return self.at(NO_ITEM).resolve(value)
        return self._settled(self.workflow.get(name))

    def _input(self, name: str) -> str | None:
        if self.caller is None:
            return None
        if self.arguments and name in self.arguments.by_name:
            return self.caller.resolve(self.arguments.by_name[name].value)
        if self.inputs and (declared := self.inputs.by_name.get(name)):
            given = declared.default if declared.value is None else declared.value
            return Scope(self.budget, self.workflow).resolve(given)
        return None

    def _settled(self, value: object) -> str | None:
        text = self._text(value)
        return None if text is None or "{{" in text else text

    def _text(self, value: object) -> str | None:
        if value is None:
            return None
        return self.budget.spend_on(value if isinstance(value, str) else json.dumps(value))
