"""Fleets: the machines that a simulation runs on."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.bounds import over_limit
from flowtime_core.readers.text import located, shown
from flowtime_core.specs import MachineSpec
from flowtime_simulator import pool_trace
from flowtime_simulator.cells import parse_numbers
from flowtime_simulator.tables import Cell, parse_table, read_table_text

SPEEDS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0)

_KINDS_BY_COUNT = re.compile(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*")
_LABEL_SEPARATOR = re.compile(r"[;,|\n]|\s(?=[^\s=]++=)")
_SUMMARY_ROW = re.compile(r"(?:sub|grand )?totals?|sum|average|mean", re.IGNORECASE)


def read_fleet(text: str) -> list[MachineSpec]:
    """`TxN`, or the path of a CSV fleet or of a pool's trace."""
    if match := _KINDS_BY_COUNT.fullmatch(text):
        return _standard_fleet(int(match[1]), int(match[2]))
    if not os.path.exists(text):
        raise InvalidInputError(
            f"the fleet {quoted(text, 300)} is neither a file nor TxN, like 6x4"
        )
    path = Path(text)
    with located(shown(path)):
        content = read_table_text(path)
        if not pool_trace.is_pool_trace(content):
            return _parse_fleet(content)
        machines = pool_trace.decode_machines(content)
        return _checked(machines, [f"machines[{index}]" for index in range(len(machines))])


def _standard_fleet(kinds: int, each: int) -> list[MachineSpec]:
    count = kinds * each
    if not (kinds <= len(SPEEDS) and 1 <= count <= limits.MAX_MACHINES):
        raise InvalidInputError(
            f"the fleet {kinds}x{each} must have 1 to {len(SPEEDS)} kinds of machine, "
            f"and 1 to {limits.MAX_MACHINES:,} machines in all"
        )
    width = len(str(count - 1))  # so that the ids sort in the fleet's order
    return [MachineSpec(f"m{index:0{width}}", SPEEDS[index // each]) for index in range(count)]


def _parse_fleet(text: str) -> list[MachineSpec]:
    columns, delimiter = parse_table(
        text, ("id", "speed"), ("slots", "labels"), max_rows=limits.MAX_MACHINES
    )
    if _SUMMARY_ROW.fullmatch((last := columns["id"][-1]).text):
        raise last.error("looks like a summary row; remove it, or rename the machine")
    ids = [cell.text for cell in columns["id"]]
    speeds = parse_numbers(columns["speed"], delimiter)
    slots = _slots(columns["slots"], delimiter)
    labels = map(_labels, columns["labels"])
    machines = list(map(MachineSpec, ids, speeds, slots, labels))
    return _checked(machines, [f"line {cell.line}" for cell in columns["id"]])


def _slots(cells: list[Cell], delimiter: str) -> list[int]:
    counts = parse_numbers([cell._replace(text=cell.text or "1") for cell in cells], delimiter)
    for cell, count in zip(cells, counts, strict=True):
        if not count.is_integer():
            raise cell.error("is not a whole number")
    return list(map(int, counts))


def _labels(cell: Cell) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in filter(str.strip, _LABEL_SEPARATOR.split(cell.text)):
        name, equals, value = map(str.strip, pair.partition("="))
        if not (name and equals and (name + value).isprintable()):
            raise cell.error("must be written like 'gpu=a100 zone=eu'")
        if labels.setdefault(name, value) != value:
            raise cell.error(f"gives {quoted(name)} two values")
    return labels


def _checked(machines: list[MachineSpec], places: Sequence[str]) -> list[MachineSpec]:
    if len(machines) > limits.MAX_MACHINES:
        raise over_limit("machines", limits.MAX_MACHINES)
    first_places: dict[str, str] = {}
    for machine, place in zip(machines, places, strict=True):
        with located(place):
            machine.check()
            if (first := first_places.setdefault(machine.id, place)) != place:
                raise InvalidInputError(f"machine id {quoted(machine.id)} is also at {first}")
    return machines
