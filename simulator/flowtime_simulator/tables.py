"""CSV as spreadsheets save it: any delimiter, a title above the header, empty rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.bounds import over_limit
from flowtime_core.readers.text import UnknownFormatError, decode, read_bytes

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 2**16
_HEADER_SEARCH_ROWS = 100
# Seconds are the only unit: `arrival (ms)` must not pass for `arrival`.
_SECONDS = re.compile(r"(?: time)?(?: (?:s|secs?|seconds))?$")


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    def error(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f"line {self.line}: {self.column} {quoted(self.text)} {problem}")


class Table(NamedTuple):
    columns: dict[str, list[Cell]]  # an optional column that is absent has empty cells
    delimiter: str


class _Header(NamedTuple):
    line: int
    names: list[str]
    delimiter: str


def read_table_text(path: Path) -> str:
    try:
        text, _ = decode(read_bytes(path))
    except UnknownFormatError as error:
        raise UnknownFormatError(f"{error.detail}; save a spreadsheet as CSV") from None
    return text


def parse_table(
    text: str, required: Sequence[str], optional: Sequence[str] = (), *, max_rows: int
) -> Table:
    """The named columns. Every row has a value in each required one."""
    header = _find_header(text, required)
    places = _places(header, [*required, *optional])
    columns: dict[str, list[Cell]] = {name: [] for name in (*required, *optional)}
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


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInputError(
            f"line {line}: invalid CSV, perhaps a stray quotation mark: {error}",
            code="invalid_syntax",
        ) from None


def _column_name(cell: str) -> str:
    words = " ".join(re.findall(r"[^\W_]+", cell[:100].casefold()))
    return _SECONDS.sub("", words)


def _find_header(text: str, required: Sequence[str]) -> _Header:
    nearest = (0, 0, [""])
    for delimiter in _DELIMITERS:
        rows = _rows(text[:_HEADER_SEARCH_CHARACTERS], delimiter, strict=False)
        for line, row in islice(rows, _HEADER_SEARCH_ROWS):
            names = [_column_name(cell) for cell in row]
            found = sum(name in names for name in required)
            if found == len(required):
                return _Header(line, names, delimiter)
            if found > nearest[0] or not nearest[1]:
                nearest = (found, line, row)
    _, line, row = nearest
    seen = f"line {line} has {quoted(', '.join(row))}" if line else "the file is empty"
    wanted = " and ".join(f"'{name}'" for name in required)
    raise InvalidInputError(f"found no header with the columns {wanted}; {seen}")


def _places(header: _Header, wanted: Sequence[str]) -> dict[str, int]:
    for name in wanted:
        if header.names.count(name) > 1:
            raise InvalidInputError(f"line {header.line}: two columns are called '{name}'")
    return {name: header.names.index(name) for name in wanted if name in header.names}


def _data_rows(text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    width = len(header.names)
    header_row: list[str] = []
    for line, row in _rows(text, header.delimiter, strict=True):
        if line == header.line:
            header_row = row
        is_comment = row[0].startswith("#") and not any(row[1:])
        if line <= header.line or is_comment or row == header_row:
            continue
        if any(row[width:]):
            raise InvalidInputError(
                f"line {line}: {len(row)} values under {width} columns; write decimals with a "
                f"point, and put a value that holds {quoted(header.delimiter)} in quotation marks"
            )
        yield line, row + [""] * (width - len(row))
