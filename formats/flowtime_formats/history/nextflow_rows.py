"""The rows of a Nextflow trace. Nextflow quotes nothing, so a value may hold the separator."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from flowtime_core.errors import InvalidInputError
from flowtime_formats.documents.bounds import check_value_count, over_limit
from flowtime_formats.history.runs import MAX_RUN_TASKS
from flowtime_formats.spreadsheets.tables import Header, first_rows, is_remark, rows_of

STATUSES = ("COMPLETED", "CACHED", "FAILED", "ABORTED", "NEW", "SUBMITTED", "RUNNING")

_NUMERIC = frozenset(
    "task_id exit submit start complete duration realtime %cpu %mem rss vmem peak_rss peak_vmem "  # noqa: SIM905
    "rchar wchar syscr syscw read_bytes write_bytes attempt cpus memory disk time vol_ctxt "
    "inv_ctxt".split()
)
_MULTI_LINE = ("script", "env")
_FREE_TEXT = ("tag", "module", "queue", "cpu_model")
_FIELDS = _NUMERIC.union(
    _MULTI_LINE,
    _FREE_TEXT,
    ("hash", "native_id", "process", "container", "name", "status", "workdir", "scratch"),
    ("error_action", "hostname"),
)
_TELLING = ("task_id", "native_id", "submit", "realtime", "%cpu", "peak_rss")
_OTHER_FORMAT = re.compile(r"""\s*+[{<]|["']?(?:apiVersion|tasks|jobs|pegasus|spec)["' ]*+:""")
_LONGEST_ROW = 2**20


class Columns(NamedTuple):
    texts: dict[str, Sequence[str]]  # by field
    lines: Sequence[int]
    delimiter: str


def find_header(text: str) -> Header | None:
    """Find a row of Nextflow's field names, if the text is a trace."""
    if _OTHER_FORMAT.match(text):
        return None
    for line, row, delimiter in first_rows(text):
        if _OTHER_FORMAT.match(row[0]):
            return None
        names = ["_".join(cell[:100].casefold().split()) for cell in row]
        known, titles = _FIELDS.intersection(names), sum(map(bool, names))
        # A sample sheet may have a name and a status too, among columns of its own.
        is_telling = len(known) == titles or not known.isdisjoint(_TELLING)
        if is_telling and 2 * len(known) > max(titles, 2) and "arrival" not in names:
            return Header(line, names, delimiter)
    return None


def read_columns(text: str, header: Header, wanted: Collection[str]) -> Columns:
    check_value_count(text, "\n")
    fields = [name for name in wanted if name in header.row]
    for name in fields:
        if header.row.count(name) > 1:
            raise InvalidInputError(f"line {header.line}: two columns are called '{name}'")
    places = list(map(header.row.index, fields))
    lines, kept = [], []
    for line, row in islice(_rows(text, header), MAX_RUN_TASKS + 1):
        lines.append(line)
        kept.append([row[place] for place in places])
    if len(kept) > MAX_RUN_TASKS:
        raise over_limit("rows", MAX_RUN_TASKS)
    columns = zip(*kept, strict=True) if kept else [()] * len(fields)
    return Columns(dict(zip(fields, columns, strict=True)), lines, header.delimiter)


def _rows(text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, with a value for every field."""
    delimiter = header.delimiter
    width = max(place for place, name in enumerate(header.row, 1) if name)
    patterns = [_pattern(name, delimiter) for name in header.row[:width]]
    whole_row = re.compile(re.escape(delimiter).join(f"({one})" for one in patterns))
    if any(name in _MULTI_LINE for name in header.row):
        rows = _multi_line_rows(text, header, patterns)
    else:
        rows = rows_of(text, delimiter, start=header.line, strict=False)
    _, titles = next(rows)
    for line, row in rows:
        if row == titles or is_remark(row):
            continue
        if len(row) < width:
            raise InvalidInputError(
                f"line {line} has {len(row)} of the {width} fields, so the file is cut short; "
                "copy it again once the run has ended, or remove that line",
                code="invalid_syntax",
            )
        if not any(row[width:]):
            yield line, row
        elif found := whole_row.fullmatch(delimiter.join(row)[:_LONGEST_ROW]):
            yield line, list(found.groups())
        else:
            raise InvalidInputError(
                f"line {line} has {len(row)} values for {width} fields, so some value holds the "
                "separator; set trace.sep = '\\t' in nextflow.config",
                code="invalid_syntax",
            )


def _multi_line_rows(
    text: str, header: Header, patterns: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """A row goes on until it has all its fields, and the next line starts as a row does."""
    delimiter = header.delimiter
    leading = min(header.row.index(name) for name in _MULTI_LINE if name in header.row)
    start = re.compile("".join(f"(?:{one}){re.escape(delimiter)}" for one in patterns[:leading]))
    parts: list[str] = []
    first, separators = header.line, 0
    lines = text.rstrip("\r\n").split("\n")
    for number, line in islice(enumerate(lines, 1), header.line - 1, None):
        if separators >= len(patterns) - 1 and start.match(line):
            yield first, "\n".join(parts).split(delimiter)
            parts, first, separators = [], number, 0
        parts.append(line.removesuffix("\r"))
        separators += line.count(delimiter)
    yield first, "\n".join(parts).split(delimiter)


def _pattern(field: str, delimiter: str) -> str:
    """What a field's value looks like, which tells where a value with separators in it ends."""
    plain = rf"[^{delimiter}\n]*+"
    if field in _NUMERIC:
        return rf"-|-?\d{plain}"
    if field in _MULTI_LINE:
        return r"(?s:.*?)"
    if field in _FREE_TEXT:
        return rf"{plain}(?:[{delimiter}]{plain}){{0,12}}?"
    special = {
        "status": "|".join(STATUSES),
        "hash": r"-|\w\w/\w++",
        "process": r"[\w:.-]++",
        "name": r"[\w:.-]++(?: \([^\n]{0,1000}?\))?",
    }
    return special.get(field, plain)
