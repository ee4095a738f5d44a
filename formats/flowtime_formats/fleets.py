"""Fleets: the machines that a simulation runs on."""

import filecmp
import logging
import os
import re
from collections.abc import Sequence
from math import inf
from pathlib import Path

from msgspec.structs import replace

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import is_little_memory, read_amounts, write_amounts
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.documents.bounds import over_limit
from flowtime_formats.documents.text import located, shown
from flowtime_formats.history.files import is_history
from flowtime_formats.spreadsheets.cells import parse_mixed, parse_numbers
from flowtime_formats.spreadsheets.tables import Cell, Family, parse_table, read_table_text
from flowtime_formats.traces import pool_trace
from flowtime_formats.traces.roster import Roster

SPEEDS = (0.5, 1.0, 2.0, 3.0, 4.0, 6.0)

_OPTIONAL = ("count", "slots", "labels", "bandwidth", "kind", "price", "taints")
_CAPACITY = Family("capacity", ("cpu", "memory", "gpu"), limits.MAX_RESOURCES)
_CURRENCY = re.compile(r"[$\u00a3\u00a5\u20ac\u20b9]")
_TAINT = re.compile(r"[^\s;,|]+")
_KINDS_BY_COUNT = re.compile(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*")
_LABEL_SEPARATOR = re.compile(r"[;,|\n]|\s(?=[^\s=]++=)")
_SUMMARY_ROW = re.compile(r"(?:sub|grand )?totals?|sum|average|mean", re.IGNORECASE)

_log = logging.getLogger(__name__)


def read_fleet(text: str) -> list[MachineSpec]:
    """Read a fleet from `TxN`, or from the path of a CSV fleet or of a pool's trace.

    A pool's trace gives the machines that were up at its end, or else the most that ever were.
    """
    roster = read_roster(text)
    return roster.up_at(inf) or roster.at_its_largest() or list(roster.machines)


def own_fleet(trace: Path) -> str:
    """Give the fleet for a trace that was given none. Only a pool's trace has its own."""
    if is_history(trace):
        raise InvalidInputError(
            "a history names no machines; give --fleet, with machines like those it ran on"
        )
    with located(shown(trace)):
        if not pool_trace.is_pool_trace(read_table_text(trace)):
            raise InvalidInputError("a CSV trace names no machines; give --fleet, such as 6x4")
    return str(trace.absolute())


def read_roster_for(trace: Path, fleet: str | None = None) -> Roster:
    """Read the fleet for a trace. Machines come and go only in their own pool's trace."""
    if fleet is None:
        return read_roster(own_fleet(trace))
    if os.path.isfile(fleet) and os.path.isfile(trace) and filecmp.cmp(trace, fleet, shallow=False):
        return read_roster(fleet)
    return Roster(read_fleet(fleet))


def read_roster(text: str) -> Roster:
    if match := _KINDS_BY_COUNT.fullmatch(text):
        return Roster(_standard_fleet(int(match[1]), int(match[2])))
    if not os.path.exists(text):
        raise InvalidInputError(
            f"the fleet {quoted(text, 300)} is neither a file nor TxN, like 6x4"
        )
    path = Path(text)
    with located(shown(path)):
        content = read_table_text(path)
        if not pool_trace.is_pool_trace(content):
            return Roster(_parse_fleet(content))
        roster = pool_trace.decode_roster(content)
        machines = list(roster.machines)
        _checked(machines, [f"machines[{index}]" for index in range(len(machines))])
        return roster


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
    table = parse_table(
        text, ("id", "speed"), _OPTIONAL, max_rows=limits.MAX_MACHINES, family=_CAPACITY
    )
    columns, delimiter = table
    ids = columns["id"]
    if _SUMMARY_ROW.fullmatch(ids[-1].text):
        raise ids[-1].error("looks like a summary row; remove it, or rename the machine")
    speeds = parse_numbers(columns["speed"], delimiter)
    slots = _whole_numbers(columns["slots"], delimiter)
    counts = _whole_numbers(columns["count"], delimiter)
    amounts = {
        resource: parse_mixed(cells, delimiter)
        for resource, cells in table.family(_CAPACITY.name).items()
    }
    bandwidths = parse_mixed(columns["bandwidth"], delimiter)
    prices = _prices(columns["price"], delimiter)
    machines = []
    for row, cell in enumerate(ids):
        owner = f"line {cell.line}: machine {quoted(cell.text)}"
        given = {resource: column[row] for resource, column in amounts.items() if column[row] != ""}
        machine = MachineSpec(
            cell.text,
            speeds[row],
            slots.get(cell.line, limits.MAX_SLOTS if given else 1),
            _labels(columns["labels"][row]),
            capacity=read_amounts(owner, given) if given else None,
            bandwidth=_bandwidth(owner, bandwidths[row]),
            kind=columns["kind"][row].text or None,
            price=prices.get(cell.line),
            taints=tuple(sorted(set(_TAINT.findall(columns["taints"][row].text)))),
        )
        machines.append(machine)
    for machine in [one for one in machines if is_little_memory(one.capacity or ())][:1]:
        _log.warning(
            "machine %s has under 1 MB of memory, since a plain number is bytes; write 16Gi",
            quoted(machine.id),
        )
    return _multiplied(machines, [cell.line for cell in ids], counts)


def _multiplied(
    machines: list[MachineSpec], lines: list[int], counts: dict[int, int]
) -> list[MachineSpec]:
    """Make as many machines of each row as its `count` says, numbered if there are several."""
    for line, count in counts.items():
        if count < 0:
            raise InvalidInputError(f"line {line}: the count {count} must not be negative")
    if sum(counts.values()) > limits.MAX_MACHINES:
        raise over_limit("machines", limits.MAX_MACHINES)
    copies, places = [], []
    for machine, line in zip(machines, lines, strict=True):
        count = counts.get(line, 1)
        for number in range(1, count + 1):
            copies.append(replace(machine, id=f"{machine.id}-{number}") if count > 1 else machine)
            places.append(f"line {line}")
    if not copies:
        raise InvalidInputError("the fleet has no machine, since every count is 0")
    return _checked(copies, places)


def _filled(cells: list[Cell], delimiter: str) -> dict[Cell, float]:
    filled = [cell for cell in cells if cell.text]
    return dict(zip(filled, parse_numbers(filled, delimiter), strict=True))


def _whole_numbers(cells: list[Cell], delimiter: str) -> dict[int, int]:
    """Read the numbers that are given, by line number."""
    counts = _filled(cells, delimiter)
    for cell, count in counts.items():
        if not count.is_integer():
            raise cell.error("is not a whole number")
    return {cell.line: int(count) for cell, count in counts.items()}


def _prices(cells: list[Cell], delimiter: str) -> dict[int, float]:
    """Read the prices that are given, by line number. They may have one currency's sign."""
    signs = {sign: cell for cell in cells for sign in _CURRENCY.findall(cell.text)}
    if len(signs) > 1:
        first, second, *_ = signs.values()
        raise second.error(f"is in another currency than line {first.line}")
    bare = [cell._replace(text=_CURRENCY.sub("", cell.text).strip()) for cell in cells]
    return {cell.line: price for cell, price in _filled(bare, delimiter).items()}


def _bandwidth(owner: str, given: float | str) -> float | None:
    if not isinstance(given, str):
        return given
    if not given:
        return None
    return float(write_amounts(read_amounts(owner, {"bandwidth": given}))["bandwidth"])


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
