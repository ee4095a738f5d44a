"""CSV as spreadsheets save it: any delimiter, a title above the header, empty rows."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.bounds import check_value_count, over_limit
from flowtime_formats.documents.text import UnknownFormatError, decode, read_bytes

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 2**16
_HEADER_SEARCH_ROWS = 100
# Seconds are the only unit: `arrival (ms)` must not pass for `arrival`.
_NEAR_ENDING = r"s?(?: time| file| path)?(?: (?:s|secs?|seconds))?"
_UNRELATED = r"account|discount|country"  # They only happen to hold `count`.
_WORD = re.compile(r"[^\W_]+")

_log = logging.getLogger(__name__)


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def error(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"line {self.line}: {self.column} {quoted(self.text)} {problem}")


class Family(NamedTuple):
    """Columns called `name.MEMBER`. A member's case counts, unless it is a usual one."""

    name: str
    usual: Sequence[str]
    most: int


class Table(NamedTuple):
    columns: dict[str, list[Cell]]  # an optional column that is absent has empty cells
    delimiter: str

    def family(self, name: str) -> dict[str, list[Cell]]:
        """The columns called `name.MEMBER`, by member."""
        return {
            title.partition(".")[2]: cells
            for title, cells in self.columns.items()
            if title.startswith(f"{name}.")
        }


class Header(NamedTuple):
    line: int
    row: list[str]
    delimiter: str


def read_table_text(path: Path) -> str:
    try:
        text, _ = decode(read_bytes(path))
    except UnknownFormatError as error:
        raise UnknownFormatError(f"{error.detail}; save a spreadsheet as CSV") from None
    return text


def parse_table(
    text: str,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    max_rows: int,
    family: Family | None = None,
) -> Table:
    """Read the named columns and the family's. Each row must have every required value."""
    check_value_count(text, "\n")
    header = _find_header(text, required)
    members = _member_places(header, family) if family else {}
    others = ["" if place in members.values() else title for place, title in enumerate(header.row)]
    places = _places(header._replace(row=others), [*required, *optional]) | members
    columns: dict[str, list[Cell]] = {name: [] for name in (*required, *optional, *members)}
    for count, (line, row) in enumerate(_data_rows(text, header), 1):
        if count > max_rows:
            raise over_limit("rows", max_rows)
        for name, cells in columns.items():
            value = row[places[name]] if name in places else ""
            if not value and name in required:
                raise InvalidInputError(f"line {line}: the column '{name}' is empty")
            cells.append(Cell(line, name, value))
    if not columns[required[0]]:
        raise InvalidInputError(f"there are no rows below the header on line {header.line}")
    return Table(columns, header.delimiter)


def rows_of(
    text: str, delimiter: str, *, start: int = 1, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    lines = islice(io.StringIO(text, newline=""), start - 1, None)
    padding = re.compile(rf'(?<=") ++(?=[{delimiter}\r\n]|$)')  # after a closing quotation mark
    unpadded = (padding.sub("", line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = start
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise InvalidInputError(
            f"line {line}: invalid CSV, perhaps a stray quotation mark: {error}",
            code="invalid_syntax",
        ) from None


def first_rows(text: str) -> Iterator[Header]:
    """The rows that could be the header, as each delimiter would split them."""
    for delimiter in _DELIMITERS:
        rows = rows_of(text[:_HEADER_SEARCH_CHARACTERS], delimiter, strict=False)
        yield from (Header(*row, delimiter) for row in islice(rows, _HEADER_SEARCH_ROWS))


def is_remark(row: Sequence[str]) -> bool:
    return row[0].startswith(("#", "```")) and not any(row[1:])


def _find_header(text: str, required: Sequence[str]) -> Header:
    seen, most = "the file is empty", -1
    for line, row, delimiter in first_rows(text):
        found = sum(bool(_places_of(name, row)) for name in required)
        if found == len(required):
            return Header(line, row, delimiter)
        if found > most:
            seen, most = f"line {line} has {quoted(delimiter.join(row))}", found
    wanted = " and ".join(f"'{name}'" for name in required)
    raise InvalidInputError(f"found no header with the columns {wanted}; {seen}")


def _places_of(name: str, row: Sequence[str]) -> list[int]:
    """Find the columns of that name, ignoring case and punctuation, or else of a similar one."""
    titles = [" ".join(_WORD.findall(cell[:100].casefold())) for cell in row]
    exact = [place for place, title in enumerate(titles) if title == name]
    near = re.compile(name.removesuffix("s") + _NEAR_ENDING)
    return exact or [place for place, title in enumerate(titles) if near.fullmatch(title)]


def _places(header: Header, wanted: Sequence[str]) -> dict[str, int]:
    places = {name: _places_of(name, header.row) for name in wanted}
    for name, found in places.items():
        if len(found) > 1:
            raise InvalidInputError(f"line {header.line}: two columns are called '{name}'")
        for title in () if found else header.row:
            if name.removesuffix("s") in re.sub(_UNRELATED, "", title.casefold()):
                _log.warning(
                    "the column %s is not read; call it '%s' if it is that", quoted(title), name
                )
    return {name: found[0] for name, found in places.items() if found}


def _member_places(header: Header, family: Family) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, title in enumerate(header.row):
        name, _, member = map(str.strip, title.partition("."))
        if name.casefold() == family.name and member:
            member = member.casefold() if member.casefold() in family.usual else member
            limits.check_text(f"line {header.line}: the column", member)
            if not member.isprintable():
                raise InvalidInputError(f"line {header.line}: {quoted(title)} is not a name")
            if places.setdefault(f"{family.name}.{member}", place) != place:
                raise InvalidInputError(
                    f"line {header.line}: two columns are called {quoted(title)}"
                )
            if len(places) > family.most:
                raise over_limit(f"'{family.name}' columns", family.most)
        elif family.name in title.casefold() or title.casefold() in family.usual:
            _log.warning(
                "the column %s is not read; call it like '%s.%s' if it is that",
                *(quoted(title), family.name, family.usual[0]),
            )
    return places


def _data_rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    width = len(header.row)
    titled = max(place for place, title in enumerate(header.row, 1) if title)
    for line, row in rows_of(text, header.delimiter, start=header.line):
        if line == header.line or row == header.row or is_remark(row):
            continue
        # Digits in an untitled last column are what a decimal comma leaves.
        is_split = header.delimiter == "," and "".join(row[titled : titled + 1]).isdecimal()
        if any(row[width:]) or is_split:
            raise InvalidInputError(
                f"line {line}: {len(row)} values under {titled} columns; write decimals with a "
                f"point, and put a value that holds {quoted(header.delimiter)} in quotation marks"
            )
        yield line, row + [""] * (width - len(row))
