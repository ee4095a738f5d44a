"""Turns files and folders of past runs into one trace, with what was observed of each run."""

import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from flowtime_core.errors import InvalidInputError
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_formats.documents.text import is_text, located, shown
from flowtime_formats.history import argo, nextflow
from flowtime_formats.history.nextflow_rows import find_header
from flowtime_formats.history.runs import NoRunError, Notes, Run, sentences
from flowtime_formats.spreadsheets.tables import read_table_text
from flowtime_formats.traces.arrivals import Arrival, Observed
from flowtime_formats.workflows.argo.documents import Document, argo_objects
from flowtime_formats.workflows.detect import collector_paused, parse_documents

_HEAD = 2**20  # bytes, by which a file is known without reading all of it
_KUBERNETES = re.compile(r"""(?<![^\r\n])[ -]*+metadata:|"metadata"\s*+:""")
_HAS_RUN = re.compile(r"""\b(?:startedAt|compressedNodes)["']?\s*+:""")
_NOT_HISTORY = (".html", ".log", ".md")  # which may quote a trace or a workflow
_NAMED = 3
_KINDS = "a Nextflow trace, or an Argo Workflow with its status"


class History(NamedTuple):
    trace: list[Arrival]  # in order of arrival, with the first at 0
    observed: list[Observed]
    notes: list[str]  # what was assumed or left out, as whole sentences
    formats: list[str]


def is_history(path: Path) -> bool:
    """Whether this is a folder, a Nextflow trace, or Argo Workflows that have run."""
    if os.path.isdir(path):
        return True
    head = _head(path)
    with suppress(InvalidInputError):  # Text that cannot be split into rows is no trace.
        if find_header(head):
            return True
    if not _KUBERNETES.search(head):
        return False
    with located(shown(path)):  # Only Argo's files are read on, as another may be of any size.
        is_argo = "argoproj.io" in head
        return bool(_HAS_RUN.search(head) or (is_argo and _HAS_RUN.search(read_table_text(path))))


def read_history(
    paths: Sequence[Path], templates: Sequence[Document] = (), fleet: Sequence[MachineSpec] = ()
) -> History:
    """Read all the runs in these files, and in these folders at any depth, as one trace.

    Give the `fleet` on which it is to be replayed, if any.
    """
    reader = _Reader(templates)
    files = {os.path.realpath(file): file for path in paths for file in _files_in(path)}
    named = set(paths)
    with collector_paused():
        for file in files.values():
            reader.read(file, file in named)
        runs = sorted(reader.runs(fleet), key=lambda run: run.began)
    left_out = [error.detail for error in reader.left_out]
    if len(left_out) > _NAMED:
        left_out[_NAMED:] = [f"{len(left_out) - _NAMED:,} more like these"]
    if not runs:
        raise NoRunError("; ".join(left_out))
    notes: Notes = sum((run.notes for run in runs), Counter[str]())
    return History(
        [Arrival(run.began - runs[0].began, run.spec) for run in runs],
        [Observed(run.flowtime) for run in runs],
        [*sentences(notes), *(f"Left out: {why}." for why in left_out)],
        sorted({run.format for run in runs}),
    )


class _Reader:
    def __init__(self, templates: Sequence[Document]) -> None:
        self.left_out: list[NoRunError] = []
        self._templates = templates
        self._traces: list[tuple[Path, nextflow.Rows]] = []
        self._workflows: dict[object, Run] = {}

    def read(self, file: Path, is_named: bool) -> None:
        documents, workflows = [], []
        with self._reading(file):
            text = read_table_text(file)
            if not text.strip():
                raise NoRunError("the file is empty")
            if header := find_header(text):
                self._traces.append((file, nextflow.read_rows(text, header)))
                return
            documents = parse_documents(text) if _KUBERNETES.search(text) else []
            if not (workflows := argo.workflows_among(documents)):
                if not is_named:  # such as a list of pods, saved in the same folder
                    raise NoRunError(f"it is not {_KINDS}")
                raise InvalidInputError(
                    f"it is not {_KINDS}; if it is a trace, give it alone", code="unknown_format"
                )
        libraries = [*argo_objects(documents), *self._templates]
        for workflow in workflows:
            with self._reading(file):
                run, names = argo.read_run(workflow, libraries), workflow["metadata"]
                # Lists that were saved on different days overlap.
                key = str(names.get("namespace")), str(names.get("name")), run.began
                self._workflows[key] = run

    def runs(self, fleet: Sequence[MachineSpec]) -> list[Run]:
        runs = list(self._workflows.values())
        counted = nextflow.Counted()
        for file, rows in sorted(self._traces, key=lambda pair: pair[1].order):
            with self._reading(file):
                own = counted.rest_of(rows) if self._traces[1:] else rows
                runs.append(nextflow.run_of(nextflow.holding_use(own, fleet)))
        return runs

    @contextmanager
    def _reading(self, file: Path) -> Iterator[None]:
        """A month of runs has some that failed at once, which must not stop the rest."""
        try:
            with located(shown(file)):
                yield
        except NoRunError as error:
            self.left_out.append(error)


def _files_in(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        found += [file for file in files if file.suffix not in _NOT_HISTORY and is_history(file)]
    if not found:
        raise InvalidInputError(f"{shown(path)}: no file in this folder is {_KINDS}")
    return found


def _head(path: Path) -> str:
    """The start of a text file, however large. A pipe has none, as it can be read only once."""
    if os.path.isfile(path):
        with suppress(OSError, zlib.error), path.open("rb") as file:
            data = file.read(_HEAD)
            if data.startswith(b"\x1f\x8b"):
                data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, _HEAD)
            return data.decode(json.detect_encoding(data), "replace") if is_text(data) else ""
    return ""
