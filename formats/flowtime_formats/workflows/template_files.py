"""The files that `--templates` names, which hold Argo's templates."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flowtime_core.errors import FlowtimeError, InvalidInputError
from flowtime_formats.documents.text import decode, located, read_bytes, shown
from flowtime_formats.workflows.argo.documents import (
    Document,
    argo_objects,
    is_library,
    main_object,
)
from flowtime_formats.workflows.detect import parse_documents

_SUFFIXES = (".yaml", ".yml", ".json")

_log = logging.getLogger(__name__)


def read_templates(paths: Sequence[Path] | None) -> list[Document]:
    """The WorkflowTemplates and ClusterWorkflowTemplates in these files and folders."""
    templates = []
    for path in paths or ():
        with located(shown(path)):
            found = _templates_under(path) if path.is_dir() else _templates_in(path)
            if not found:
                raise InvalidInputError("it holds no WorkflowTemplate or ClusterWorkflowTemplate")
        templates += found
    return templates


def bundle(data: bytes, templates: Sequence[Document]) -> bytes:
    """Join an Argo file and the templates into one file. Any other file is returned unchanged."""
    objects = []
    with suppress(FlowtimeError):  # the service says what is wrong with the file
        objects = _objects_in(data) if templates else []
    if not objects:
        return data
    main = main_object(objects)
    workflow = main | {"kind": "Workflow"} if is_library(main) else main
    items = [workflow, *filter(is_library, objects), *templates]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode()


def _templates_under(folder: Path) -> list[Document]:
    templates = []
    for file in sorted(path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES):
        try:
            templates += _templates_in(file)
        except FlowtimeError as error:
            _log.warning("%s is left out: %s", shown(file), error.detail)
    return templates


def _templates_in(file: Path) -> list[Document]:
    return list(filter(is_library, _objects_in(read_bytes(file))))


def _objects_in(data: bytes) -> list[Document]:
    return argo_objects(parse_documents(decode(data)[0]))
