"""Turns a `depends` expression into one condition for each task that it names.

The expression is split at its outermost `&&`. The parts that name a single task are evaluated for
each result that the task can have. The accepted results are then matched with a condition.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.task import Condition
from flowtime_formats.documents import bounds

# How a step can end. `PartlyFailed` is a failure of several pods, of which some did not fail.
Result = Literal["Succeeded", "Skipped", "Omitted", "AllFailed", "PartlyFailed"]

_TOKEN = re.compile(r"&&|\|\||[\w-]+(?:\.\w+)?|\S")
_NAME = re.compile(r"([\w-]+)(?:\.(\w+))?")
_SUCCESSES = frozenset[Result]({"Succeeded", "Skipped"})
_FAILURES = frozenset[Result]({"AllFailed", "PartlyFailed"})
# Flowtime knows one kind of failure. It takes that for `Failed`, and never for `Errored`.
_RESULTS_OF: dict[str, frozenset[Result]] = {
    "Succeeded": frozenset({"Succeeded"}),
    "Daemoned": frozenset({"Succeeded"}),
    "Skipped": frozenset({"Skipped"}),
    "Omitted": frozenset({"Omitted"}),
    "Failed": _FAILURES,
    "Errored": frozenset(),
    "AllFailed": frozenset({"AllFailed"}),
    "AnySucceeded": frozenset({"Succeeded", "PartlyFailed"}),
}


class Parent(NamedTuple):
    possible: frozenset[Result]
    continues_on_failure: bool


class _Test(NamedTuple):
    task: str
    result: str | None  # None for a bare name
    is_negated: bool


class _Group(NamedTuple):
    needs_all: bool
    parts: "list[_Test | _Group]"


def conditions_of(
    expression: str, parents: Mapping[str, Parent]
) -> tuple[dict[str, Condition | None], bool]:
    """Each parent's condition, and whether those say all that the expression does.

    None means that the parent must succeed. Where no condition says a parent's part, the parent
    gets the strictest one that lets all of the accepted results through.
    """
    accepted = {name: parent.possible for name, parent in parents.items()}
    is_exact = True
    for part in _conjuncts(_Parser(expression).parse()):
        if len(names := _names_in(part)) == 1:
            name = names.pop()
            accepted[name] &= _accepted_by(part, parents[name])
        else:
            is_exact = False
    conditions: dict[str, Condition | None] = {}
    for name, results in accepted.items():
        possible = parents[name].possible
        meanings: dict[Condition | None, frozenset[Result]] = {
            None: possible & _SUCCESSES,
            "failed": possible & {"AllFailed"},
            "ran": possible - {"Omitted"},
            "ended": possible,
        }
        covering = [how for how, meaning in meanings.items() if results <= meaning]
        conditions[name] = covering[0] if results else "ended"
        is_exact &= results == meanings[conditions[name]]
    return conditions, is_exact


def _conjuncts(part: _Test | _Group) -> list[_Test | _Group]:
    if isinstance(part, _Group) and (part.needs_all or len(part.parts) == 1):
        return [conjunct for inner in part.parts for conjunct in _conjuncts(inner)]
    return [part]


def _names_in(part: _Test | _Group) -> set[str]:
    return {part.task} if isinstance(part, _Test) else set().union(*map(_names_in, part.parts))


def _accepted_by(part: _Test | _Group, parent: Parent) -> frozenset[Result]:
    if isinstance(part, _Group):
        first, *others = (_accepted_by(inner, parent) for inner in part.parts)
        return first.intersection(*others) if part.needs_all else first.union(*others)
    if part.result is not None:
        results = _RESULTS_OF[part.result]
    else:
        results = _SUCCESSES | _FAILURES if parent.continues_on_failure else _SUCCESSES
    return parent.possible - results if part.is_negated else parent.possible & results


class _Parser:
    """Recursive descent. Each `!` is pushed down to the names, by De Morgan's laws."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._tokens = ["", *reversed(_TOKEN.findall(expression))]  # "" marks the end

    def parse(self) -> _Group:
        whole = self._any(False, 0)
        self._expect("")
        return whole

    def _any(self, is_negated: bool, depth: int) -> _Group:
        parts: list[_Test | _Group] = [self._all(is_negated, depth)]
        while self._skip("||"):
            parts.append(self._all(is_negated, depth))
        return _Group(is_negated, parts)

    def _all(self, is_negated: bool, depth: int) -> _Group:
        parts = [self._operand(is_negated, depth)]
        while self._skip("&&"):
            parts.append(self._operand(is_negated, depth))
        return _Group(not is_negated, parts)

    def _operand(self, is_negated: bool, depth: int) -> _Test | _Group:
        while self._skip("!"):
            is_negated = not is_negated
        if self._skip("("):
            if depth == bounds.MAX_DEPTH:
                raise bounds.too_deep("depends: ")
            inner = self._any(is_negated, depth + 1)
            self._expect(")")
            return inner
        if not (name := _NAME.fullmatch(self._tokens[-1])):
            raise self._unexpected()
        if name[2] is not None and name[2] not in _RESULTS_OF:
            raise InvalidInputError(
                f"depends: {quoted(name[0])} names no result; use one of {', '.join(_RESULTS_OF)}"
            )
        self._tokens.pop()
        return _Test(name[1], name[2], is_negated)

    def _skip(self, token: str) -> bool:
        if is_next := self._tokens[-1] == token:
            self._tokens.pop()
        return is_next

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise self._unexpected()

    def _unexpected(self) -> InvalidInputError:
        found = f"has {quoted(self._tokens[-1])} out of place" if self._tokens[-1] else "ends early"
        return InvalidInputError(f"depends {quoted(self._expression)} {found}")
