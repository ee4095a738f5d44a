"""Trace files: which workflow arrives when."""

import csv
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.text import located, shown, writing
from flowtime_formats.history.files import is_history, read_history
from flowtime_formats.spreadsheets.cells import parse_numbers
from flowtime_formats.spreadsheets.tables import Cell, parse_table, read_table_text
from flowtime_formats.spreadsheets.times import is_time, parse_times
from flowtime_formats.traces import pool_trace
from flowtime_formats.traces.arrivals import Arrival, Observed
from flowtime_formats.workflows.argo.documents import Document
from flowtime_formats.workflows.detect import read_with_warnings

MAX_ARRIVALS = 1_000_000

# Where the dates of this century fall in other notations.
_NOT_SECONDS = {"dates": (2000_01_01, 2099_12_31), "milliseconds": (9e11, 4e12)}
_DAY_NUMBERS = (36_526, 73_050)  # as seconds these are 10 to 20 hours, which a real trace can be
_ARGO = re.compile(r"""apiVersion["']?:\s*["']?argoproj\.io/""")

_log = logging.getLogger(__name__)


def read_trace(path: Path, templates: Sequence[Document] = ()) -> list[Arrival]:
    """Read a CSV trace, a pool's trace or a history, in its order. Warnings are logged."""
    if is_history(path):
        return read_traces([path], templates)[0]
    with located(shown(path)):
        text = read_table_text(path)
        if _ARGO.search(text, 0, 1000):
            raise InvalidInputError(
                "it is Argo's, but has no record of a run, or is cut short before it; "
                "save a finished Workflow with `argo get NAME -o json`"
            )
        if pool_trace.is_pool_trace(text):
            return pool_trace.decode_arrivals(text)
        table = parse_table(text, ("arrival", "workflow"), max_rows=MAX_ARRIVALS)
        times = _arrival_times(table.columns["arrival"], table.delimiter)
        workflows = _read_workflows(table.columns["workflow"], path.parent, templates)
        return list(map(Arrival, times, workflows))


def read_traces(
    paths: Sequence[Path], templates: Sequence[Document] = (), fleet: Sequence[MachineSpec] = ()
) -> tuple[list[Arrival], list[Observed]]:
    """Read one trace of any kind, or any number of histories as one, with what they observed."""
    if len(paths) == 1 and not is_history(paths[0]):
        return read_trace(paths[0], templates), []
    history = read_history(paths, templates, fleet)
    for note in history.notes:
        _log.warning("%s", note)
    return history.trace, history.observed


def read_limits(path: Path) -> dict[str, int]:
    """Read the `limits` of a pool's trace. Other traces have none."""
    if os.path.isdir(path):
        return {}
    with located(shown(path)):
        text = read_table_text(path)
        has_limits = pool_trace.is_pool_trace(text) and '"limits"' in text and not is_history(path)
        return pool_trace.decode_limits(text) if has_limits else {}


def write_trace(path: Path, rows: Iterable[tuple[float, Path]]) -> None:
    """Write arrivals and workflow files as a CSV that `read_trace` gives back exactly."""
    folder = path.parent.resolve()
    lines = [(repr(float(at)), _stored_name(workflow, folder)) for at, workflow in rows]
    with writing(path), path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("arrival", "workflow"), *lines])


def _arrival_times(cells: list[Cell], delimiter: str) -> list[float]:
    if is_time(cells[0]):
        return parse_times(cells)
    times = parse_numbers(cells, delimiter, expected="a number of seconds or an ISO 8601 time")
    for cell, time in zip(cells, times, strict=True):
        if not 0 <= time <= limits.MAX_TIME:
            raise cell.error(f"must not be negative or above {limits.MAX_TIME:g}")
    first, last = min(times), max(times)
    for what, (least, most) in _NOT_SECONDS.items():
        if least <= first and last <= most:
            raise cells[0].error(
                f"looks like {what}, as do all the arrivals; write ISO 8601 times, "
                "or seconds from the first arrival"
            )
    if _DAY_NUMBERS[0] <= first and last <= _DAY_NUMBERS[1]:
        _log.warning(
            "arrivals are read as seconds, but look like a spreadsheet's day numbers; "
            "if so, use ISO 8601"
        )
    return times


def _read_workflows(
    cells: list[Cell], folder: Path, templates: Sequence[Document]
) -> list[WorkflowSpec]:
    by_name: dict[str, WorkflowSpec] = {}
    by_file: dict[str, WorkflowSpec] = {}
    for cell in cells:
        if cell.text in by_name:
            continue
        if "\0" in cell.text:
            raise cell.error("is not a file name")
        path = folder / cell.text
        if not os.path.exists(path):
            path = folder / cell.text.replace("\\", "/")  # saved on Windows
        file = os.path.realpath(path)
        if file not in by_file:
            with located(f"line {cell.line}"):
                by_file[file] = read_with_warnings(path, templates)
        by_name[cell.text] = by_file[file]
    return [by_name[cell.text] for cell in cells]


def _stored_name(workflow: Path, folder: Path) -> str:
    name = Path(os.path.relpath(workflow.parent.resolve() / workflow.name, folder)).as_posix()
    if not name.isprintable() or name.endswith(" "):
        raise InvalidInputError(f"a trace cannot hold the file name {name!r}; rename the file")
    # A spreadsheet would take =x for a formula, and 1-2 for a date.
    return name if name[0].isalpha() or name.startswith("../") else f"./{name}"
