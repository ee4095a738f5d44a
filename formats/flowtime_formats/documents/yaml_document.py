"""YAML text to dicts, lists, strings and None.

The document is built from the parser's events because PyYAML's own loader recurses, expands merge
keys without bound, keeps the last of two equal keys, and turns the ids `007` and `no` into 7 and
False. Here every scalar but null stays text, and the reader of a field knows if it is a number.
"""

import re
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import yaml

from flowtime_core.errors import InvalidInputError, TooLargeError, quoted
from flowtime_formats.documents.bounds import (
    MAX_DEPTH,
    MAX_VALUES,
    check_task_count,
    check_value_count,
    expands_past,
    over_limit,
    too_deep,
)

MAX_ALIASED_VALUES = 4_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE = re.compile(r".*\n|.+")
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")
)


@dataclass(slots=True)
class _Collection:
    """A list or a mapping whose end has not been read yet."""

    start: Any
    values_before: int
    holds_tasks: bool = False  # YAML is slow to parse, so too many are refused on the way
    items: list[Any] = field(default_factory=list)  # of a mapping: keys and values in turn


def parse_yaml(text: str) -> list[Any]:
    """Parse YAML text, and return the documents that are not empty."""
    check_value_count(text, (",", "- ", ": ", "[", "{"))
    try:
        return _Builder().build(_Loader(text))
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text) from None
    except (yaml.YAMLError, ValueError) as error:
        raise _invalid(None, str(error).partition("\n")[0]) from None


class _Builder:
    def __init__(self) -> None:
        self._open = [_Collection(None, 0)]
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._aliased = 0

    def build(self, parser: Any) -> list[Any]:
        for event in iter(parser.get_event, None):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                self._count(event)
                is_null = event.value in _NULLS and event.implicit[0]
                self._add(None if is_null else event.value, event.anchor, 1)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                self._start(event)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                self._end()
            elif kind is yaml.AliasEvent:
                self._alias(event)
        return [document for document in self._open[0].items if document not in (None, "")]

    def _count(self, event: Any) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise over_limit("values", MAX_VALUES)
        if event.tag is not None and event.tag not in _TAGS:
            raise _invalid(event.start_mark, f"the tag {quoted(event.tag)} is not read")

    def _add(self, value: Any, anchor: str | None, size: int) -> None:
        collection = self._open[-1]
        collection.items.append(value)
        if collection.holds_tasks:
            check_task_count(collection.items)
        if anchor is not None:
            self._anchors[anchor] = (value, size)

    def _start(self, event: Any) -> None:
        if len(self._open) > MAX_DEPTH:
            raise too_deep(_place(event.start_mark))
        is_list = type(event) is yaml.SequenceStartEvent
        holds_tasks = is_list and self._open[-1].items[-1:] in (["tasks"], ["jobs"])
        self._open.append(_Collection(event, self._values, holds_tasks))
        self._count(event)

    def _end(self) -> None:
        done = self._open.pop()
        value = _mapping(done) if type(done.start) is yaml.MappingStartEvent else done.items
        self._add(value, done.start.anchor, self._values - done.values_before)

    def _alias(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            problem = f"the alias {quoted(event.anchor)} refers to nothing that ends before it"
            raise _invalid(event.start_mark, problem)
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if expands_past(self._aliased, MAX_ALIASED_VALUES):
            raise TooLargeError(
                f"{_place(event.start_mark)}YAML aliases expand to too many values; "
                f"the limit is {MAX_ALIASED_VALUES:,}"
            )
        self._add(value, None, size)


def _mapping(collection: _Collection) -> dict[str, Any]:
    mark = collection.start.start_mark
    fields: dict[str, Any] = {}
    for key, value in zip(collection.items[::2], collection.items[1::2], strict=True):
        if not isinstance(key, str):
            raise _invalid(mark, "the mapping that starts here has a key that is not text")
        if "\xa0" in key and key.lstrip("-").startswith("\xa0"):  # it would be an unknown field
            raise _invalid(mark, f"the key {quoted(key)} is not indented with plain spaces")
        if key in fields:
            raise _invalid(mark, f"the mapping that starts here has the key {quoted(key)} twice")
        fields[key] = value
    if "<<" in fields:
        merged = fields.pop("<<")
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise _invalid(mark, "'<<' takes a mapping or a list of mappings")
            for key, value in defaults.items():
                fields.setdefault(key, value)
    return fields


def _explained(error: yaml.MarkedYAMLError, text: str) -> InvalidInputError:
    mark = error.problem_mark
    problem = " ".join(filter(None, (error.context, error.problem)))
    if "nesting depth" in problem:  # libyaml looks ahead, and may notice before the builder
        return too_deep(_place(mark))
    if mark and (line := next(islice(_LINE.finditer(text), mark.line, None), None)):
        problem += f", in {quoted(line[0].rstrip(), 60)}"
    return _invalid(mark, problem)


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""


def _invalid(mark: Any, problem: str) -> InvalidInputError:
    return InvalidInputError(f"{_place(mark)}invalid YAML: {problem}", code="invalid_syntax")
