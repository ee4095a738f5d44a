"""Finds a workflow file's format from its content, and hands it to that format's reader."""

import gc
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.workflow_spec import WorkflowSpec, check_size
from flowtime_formats.documents.json_document import parse_json
from flowtime_formats.documents.text import UnknownFormatError, decode, located, read_bytes, shown
from flowtime_formats.documents.yaml_document import parse_yaml
from flowtime_formats.history import argo, nextflow
from flowtime_formats.history.nextflow_rows import find_header
from flowtime_formats.history.runs import NoRunError
from flowtime_formats.workflows.argo.documents import Document, argo_objects
from flowtime_formats.workflows.argo.expansion import read_argo
from flowtime_formats.workflows.argo.scope import NoFixedGraphError
from flowtime_formats.workflows.dax import read_dax
from flowtime_formats.workflows.native import read_native
from flowtime_formats.workflows.pegasus import read_pegasus
from flowtime_formats.workflows.result import WorkflowFile, little_memory_warning, with_runtimes_of
from flowtime_formats.workflows.wfformat import read_wfformat

_FORMATS = (
    "Flowtime reads its native JSON or YAML (an object with 'tasks'), Pegasus DAX 2 and 3, "
    "Pegasus 5 YAML, WfFormat 1.0 to 1.6, Argo Workflows, and Nextflow's trace files, "
    "each plain or gzipped"
)
_XML = re.compile(r"\s*+<")
_JSON = re.compile(r'\s*+(?:\{\s*+["}/]|[\[/])')  # `{tasks: ...}` is YAML
_YAML_ROOT_KEY = re.compile(
    r"""^[ {"']*+(?:tasks|jobs|pegasus|workflow|spec)["' ]*+:""", re.MULTILINE
)
# Text that was copied from a web page has these in its indentation, or beside a key or a value.
_NO_BREAK_SPACE = re.compile(r"""^[ -]*+(?:["']?[\w./-]++["']?: *+)?\xa0|\xa0\r?$""", re.MULTILINE)
_NEEDS_LINES = re.compile(r"\s*+(?![{\[</]).*?[:\t]")
_KEYS_NAMED = 5

_log = logging.getLogger(__name__)


def read_workflow(
    data: bytes, templates: Sequence[Document] = (), *, is_for_pool: bool = False
) -> WorkflowFile:
    """Read a workflow in any known format, or raise `InvalidInputError`.

    `templates` are Argo's template objects from other files, to which the workflow may refer.
    A finished Argo Workflow is read as it ran, except for a pool, which is to run all of it again.
    """
    try:
        text, warnings = decode(data)
        with collector_paused(), _no_break_space_named(text), _lost_lines_named(text, is_for_pool):
            file = _read_text(text, templates, is_for_pool)
    except UnknownFormatError as error:
        raise UnknownFormatError(f"{error.detail}. {_FORMATS}") from None
    if is_for_pool:
        check_size("the workflow has", len(file.spec.tasks), file.spec.edges)
    if file.format in ("native", "argo"):  # The others have units of their own.
        warnings = [*warnings, *little_memory_warning(file.spec)]
    file.warnings.extend(warnings)
    return file


def read_workflow_file(path: Path, templates: Sequence[Document] = ()) -> WorkflowFile:
    """`read_workflow`, with the path in front of any refusal."""
    with located(shown(path)):
        return read_workflow(read_bytes(path), templates)


def read_with_warnings(path: Path, templates: Sequence[Document] = ()) -> WorkflowSpec:
    """Read a workflow file, and log its warnings."""
    file = read_workflow_file(path, templates)
    for warning in file.warnings:
        _log.warning("%s: %s", shown(path), warning)
    return file.spec


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which finds nothing here and doubles a big file's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _no_break_space_named(text: str) -> Iterator[None]:
    """Mention any no-break space in a refusal, since it is invisible and misleads the parser."""
    try:
        yield
    except InvalidInputError as error:
        if not (found := "\xa0" in text and _NO_BREAK_SPACE.search(text)):
            raise
        line = text.count("\n", 0, found.start()) + 1
        hint = f"line {line} has a no-break space (U+00A0), which is not read as a space"
        raise InvalidInputError(f"{hint}; {error.detail}", code=error.code) from None


@contextmanager
def _lost_lines_named(text: str, is_from_request: bool) -> Iterator[None]:
    """Mention curl's `-d` in a refusal of YAML or a table that came as one line."""
    try:
        yield
    except InvalidInputError as error:
        if not is_from_request or "\n" in text or not _NEEDS_LINES.match(text):
            raise
        hint = "the body has no line breaks, which curl's -d removes: use --data-binary @FILE"
        raise type(error)(f"{hint}; {error.detail}", code=error.code) from None


def parse_documents(text: str) -> list[Any]:
    """The documents of JSON or YAML text."""
    if _JSON.match(text):
        return [parse_json(text)]
    try:
        return parse_yaml(text)
    except InvalidInputError as error:
        # Whatever is not JSON or XML gets here, so broken YAML may never have been YAML.
        if error.code == "invalid_syntax" and not _YAML_ROOT_KEY.search(text):
            raise UnknownFormatError(f"the format is not known ({error.detail})") from None
        raise


def _read_text(text: str, templates: Sequence[Document], is_for_pool: bool) -> WorkflowFile:
    if _XML.match(text):
        return read_dax(text)
    if not text or text.isspace():
        raise UnknownFormatError("the file is empty")
    if header := find_header(text):
        return nextflow.run_of(nextflow.read_rows(text, header)).as_file()
    documents = parse_documents(text)
    objects = argo_objects(documents)
    if not is_for_pool and len(ran := argo.workflows_among(documents)) == 1:
        try:
            return argo.read_run(ran[0], [*objects, *templates]).as_file()
        except NoRunError:
            if not objects:
                raise
    if objects:
        return _read_to_run(objects, templates)
    if not (documents and isinstance(documents[0], dict)):
        raise UnknownFormatError("the format is not known")
    if "apiVersion" in documents[0] and "kind" in documents[0]:
        kind = quoted(documents[0]["kind"])
        raise UnknownFormatError(f"the file holds a Kubernetes {kind}, and no Argo workflow")
    if len(documents) > 1:
        raise InvalidInputError(
            "the file has a second document after '---'; give only one", code="invalid_syntax"
        )
    document = documents[0]
    if "tasks" in document or "open" in document:
        return read_native(document, from_yaml=not _JSON.match(text))
    if isinstance(document.get("workflow"), dict):
        return read_wfformat(document)
    if "pegasus" in document or "jobDependencies" in document:
        return read_pegasus(document)
    keys = ", ".join(map(quoted, list(document)[:_KEYS_NAMED])) or "none"
    raise UnknownFormatError(f"the document has no 'tasks' (its fields: {keys})")


def _read_to_run(objects: Sequence[Document], templates: Sequence[Document]) -> WorkflowFile:
    """Unfold Argo's templates. A finished run gives runtimes, or a graph if they fix none."""
    ran = None
    if len(workflows := argo.workflows_among(objects)) == 1:
        with suppress(InvalidInputError):
            ran = argo.read_run(workflows[0], [*objects, *templates]).as_file()
    try:
        file = read_argo(*objects, libraries=templates)
    except NoFixedGraphError:
        if ran is None:
            raise
        return ran
    return file if ran is None else with_runtimes_of(file, ran.spec)
