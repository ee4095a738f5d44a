"""Nextflow's values, which are raw numbers or readable, like `4m 19s`, `3.1 MB` and `24.1%`."""

import re
from collections.abc import Mapping, Sequence

from flowtime_formats.history.nextflow_rows import Columns
from flowtime_formats.spreadsheets.cells import parse_numbers
from flowtime_formats.spreadsheets.tables import Cell
from flowtime_formats.spreadsheets.times import is_time, parse_dates

Column = Sequence[float | None]

MISSING = ("-", "", "NA")
# What one of each unit is worth. The empty name is that of a raw number.
SECONDS = {"": 0.001, "ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86_400.0}
BYTES = {"": 1.0, "b": 1.0} | {f"{size}b": 1024.0**n for n, size in enumerate("kmgtp", 1)}
CORES = {"": 0.01, "%": 0.01}
COUNT = {"": 1.0}

_PLAIN = re.compile(r"\d{1,18}(?:\.\d\d?)?")
_GROUPED = re.compile(r"\d{1,3}[.,]\d{3}")
_PART = re.compile(r"(\d{1,18}(?:[.,]\d{1,2})?)\s?([a-z%]{1,2})\s?")
_WITH_UNITS = re.compile(f"(?:{_PART.pattern})++")
_ENDS_IN_A_UNIT = re.compile(r"[a-z%]$", re.IGNORECASE)
_HAS_SECONDS = re.compile(r"\d:\d\d:\d\d")
_CLOCKS_DIFFER = 600.0  # seconds, at most
_THIS_ERA = (9e8, 4e9)
_AS_WRITTEN = "give the file as Nextflow wrote it"


def is_readable(columns: Columns, field: str) -> bool:
    return any(map(_ENDS_IN_A_UNIT.search, set(columns.texts.get(field, ())).difference(MISSING)))


def amounts(columns: Columns, field: str, units: Mapping[str, float]) -> Column:
    """Read a column, with None where the value or the whole field is missing."""
    cells = _distinct_cells(columns, field)
    if is_readable(columns, field):
        values = [_with_units(cell, units) for cell in cells]
    elif all(_PLAIN.fullmatch(cell.text) for cell in cells):
        values = [float(cell.text) * units[""] for cell in cells]
    else:
        values = [number * units[""] for number in parse_numbers(cells, columns.delimiter)]
        if units is SECONDS:  # Two machines' clocks can make a short task end before it began.
            values = [0.0 if -_CLOCKS_DIFFER < value < 0 else value for value in values]
        for cell, value in zip(cells, values, strict=True):
            if not 0 <= value < 1e18:
                raise cell.error("is negative or too large")
            # Raw times and bytes are whole, so these three digits may have been thousands.
            if units is not CORES and value < 1000 * units[""] and _GROUPED.fullmatch(cell.text):
                raise cell.error(f"is not a whole number; {_AS_WRITTEN}")
    return _spread(columns, field, cells, values)


def instants(columns: Columns, field: str) -> Column:
    """Read a column as Unix times. Nextflow writes no time zone, so UTC stands in for it."""
    cells = _distinct_cells(columns, field)
    if cells and is_time(cells[0]):
        dates = parse_dates(cells)
        if not any(_HAS_SECONDS.search(cell.text) for cell in cells):
            raise cells[0].error(f"has lost its seconds; {_AS_WRITTEN}")
        return _spread(columns, field, cells, [date.timestamp() for date in dates])
    times = [time or None for time in amounts(columns, field, SECONDS)]  # A raw 0 means never.
    for line, text, time in zip(columns.lines, columns.texts.get(field, ()), times, strict=False):
        if time and ("+" in text or not _THIS_ERA[0] <= time <= _THIS_ERA[1]):
            problem = f"is neither a date nor whole milliseconds since 1970; {_AS_WRITTEN}"
            raise Cell(line, field, text).error(problem)
    return times


def _distinct_cells(columns: Columns, field: str) -> list[Cell]:
    lines: dict[str, int] = {}
    for text, line in zip(columns.texts.get(field, ()), columns.lines, strict=False):
        lines.setdefault(text, line)
    return [Cell(line, field, text) for text, line in lines.items() if text not in MISSING]


def _spread(columns: Columns, field: str, cells: list[Cell], values: list[float]) -> Column:
    if field not in columns.texts:
        return [None] * len(columns.lines)
    by_text = {cell.text: value for cell, value in zip(cells, values, strict=True)}
    return list(map(by_text.get, columns.texts[field]))


def _with_units(cell: Cell, units: Mapping[str, float]) -> float:
    text = cell.text.lower()
    if text == "0":
        return 0.0
    parts = _PART.findall(text) if _WITH_UNITS.fullmatch(text) else []
    if not parts or any(unit not in units for _, unit in parts):
        names = ", ".join(filter(None, units))
        raise cell.error(f"is not a number with a unit ({names})" if names else "is not a number")
    return sum(float(number.replace(",", ".")) * units[unit] for number, unit in parts)
