"""Columns of dates and times. Nothing is guessed: not a century, a zone, or which is the month."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser

from flowtime_formats.spreadsheets.tables import Cell

_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_YEAR_FIRST = re.compile(r"\d{4}[/.-](\d\d?)[/.-]\d\d?(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-]\d{4}(?!\d)")
_DAY, _NAME = r"\d\d?(?:st|nd|rd|th)?", r"[a-z]{3,9}\.?"
_MONTH_NAMED = re.compile(
    rf"(?:{_NAME},? )?(?:{_DAY}[ -]{_NAME}|{_NAME} +{_DAY}),?[ -]\d{{4}}(?!\d)",
    re.IGNORECASE,
)
# In GMT+1 people mean an hour ahead, and dateutil, like POSIX, an hour behind.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-])")
_LONGEST = 80
_MONTHS = 12
_ISO_ADVICE = "ISO 8601, such as 2026-03-01T09:30:00Z"


def is_time(cell: Cell) -> bool:
    return any(form.match(cell.text) for form in (_ISO, _YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED))


def parse_times(cells: Sequence[Cell]) -> list[float]:
    """Read dates and times, as seconds after the earliest of them."""
    times = parse_dates(cells)
    earliest = min(times)
    return [(time - earliest).total_seconds() for time in times]


def parse_dates(cells: Sequence[Cell]) -> list[datetime]:
    """Read dates and times. If they have no zone, they are taken to be in UTC."""
    day_first = _is_day_first(cells)
    times = [_time(cell, cells[0], day_first) for cell in cells]
    for cell, time in zip(cells, times, strict=True):
        if (time.tzinfo is None) != (times[0].tzinfo is None):
            raise cell.error(f"and line {cells[0].line} must both have a time zone, or neither")
    return [time if time.tzinfo else time.replace(tzinfo=UTC) for time in times]


def _is_day_first(cells: Sequence[Cell]) -> bool:
    """Decide whether dates like 01/02/2026 start with the day. One day above 12 settles it."""
    proofs: dict[bool, Cell] = {}
    doubtful = None
    for cell in cells:
        if date := _YEAR_LAST.match(cell.text):
            first, second = int(date[1]), int(date[2])
            if max(first, second) > _MONTHS:
                proofs.setdefault(first > _MONTHS, cell)
                if rival := proofs.get(first <= _MONTHS):
                    raise cell.error(f"has its day and month the other way than line {rival.line}")
            elif first != second:
                doubtful = doubtful or cell
    if doubtful and not proofs:
        raise doubtful.error(f"could have the day or the month first; write {_ISO_ADVICE}")
    return True in proofs


def _time(cell: Cell, first: Cell, day_first: bool) -> datetime:
    def zone(name: str | None, offset: int | None) -> timezone | None:
        if name and offset is None:
            raise cell.error("names a time zone; write its offset, such as +01:00")
        return None if offset is None else timezone(timedelta(seconds=offset))

    if not is_time(cell):
        raise cell.error(f"is not a time like the one on line {first.line}")
    with suppress(ValueError):
        return datetime.fromisoformat(cell.text.upper().replace(" UTC", "Z"))
    year_first = _YEAR_FIRST.match(cell.text)
    # Given a month above 12, dateutil would take it for the day.
    if len(cell.text) <= _LONGEST and not (year_first and int(year_first[1]) > _MONTHS):
        with suppress(ValueError, ArithmeticError):
            text = _ZONE_BEFORE_OFFSET.sub("", cell.text)
            return parser.parse(text, dayfirst=day_first and not year_first, tzinfos=zone)
    raise cell.error(f"is not a valid time; write {_ISO_ADVICE}")
