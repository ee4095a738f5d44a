"""Finds the workflow among a file's Kubernetes objects, and the templates that it refers to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.json_document import convert
from flowtime_formats.documents.text import located
from flowtime_formats.workflows.argo.manifest import (
    Call,
    Manifest,
    Parameters,
    Spec,
    Status,
    Template,
    TemplateUse,
    is_true,
)
from flowtime_formats.workflows.argo.scope import NoFixedGraphError, Scope

Document = dict[str, Any]

_WORKFLOWS = ("Workflow", "CronWorkflow", None)
_NAMED = 5


def argo_objects(documents: Sequence[object]) -> list[Document]:
    """The objects of Argo's API group, also from inside the `List` that kubectl prints."""
    found: list[Any] = []
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else None
        found += items if isinstance(items, list) else [document]
    objects = (one for one in found if isinstance(one, dict))
    return [one for one in objects if str(one.get("apiVersion")).startswith("argoproj.io/")]


def is_library(document: Document) -> bool:
    return document.get("kind") in ("WorkflowTemplate", "ClusterWorkflowTemplate")


def main_object(objects: Sequence[Document]) -> Document:
    """The one workflow, or else the one template with an entrypoint that no other refers to."""
    found = [one for one in objects if one.get("kind") in _WORKFLOWS]
    libraries = list(filter(is_library, objects))
    if not (found or libraries):
        raise InvalidInputError(
            f"the file holds a {quoted(objects[0]['kind'])}; of Argo's objects, Flowtime reads "
            "a Workflow, CronWorkflow, WorkflowTemplate or ClusterWorkflowTemplate",
            code="unknown_format",
        )
    if not found:
        specs = [convert(one, Manifest).spec for one in libraries]
        used = {
            name
            for one, spec in zip(libraries, specs, strict=True)
            for name in _references(spec)
            if name != _name_of(one)
        }
        runnable = [one for one, spec in zip(libraries, specs, strict=True) if spec.entrypoint]
        found = [one for one in runnable if _name_of(one) not in used] or runnable or libraries[:1]
    if len(found) > 1:
        names = ", ".join(quoted(_name_of(one)) for one in found[:_NAMED])
        raise InvalidInputError(f"the file holds {len(found):,} workflows ({names}); give only one")
    return found[0]


def _name_of(document: Document) -> str:
    metadata = document.get("metadata")
    fields = metadata if isinstance(metadata, dict) else {}
    return str(fields.get("name") or fields.get("generateName") or "")


def _references(spec: Spec) -> Iterator[str]:
    for template in spec.templates or ():
        for call in template.calls:
            uses = [call, *(call.hooks or {}).values()]
            yield from (use.template_ref.name for use in uses if use.template_ref)
    yield from (h.template_ref.name for h in (spec.hooks or {}).values() if h.template_ref)


class Found(NamedTuple):
    template: Template
    name: str
    library: str  # where the templates that it names are: empty for the workflow's own


class Templates:
    """A workflow's spec, and every template that it can reach. Of two objects, the first counts."""

    def __init__(self, manifest: Manifest, objects: Sequence[Document]) -> None:
        status = manifest.status or Status()
        self._unread: dict[str, Document] = {}
        for one in reversed(list(filter(is_library, objects))):
            is_of_cluster = one["kind"] == "ClusterWorkflowTemplate"
            self._unread[_library(_name_of(one), is_of_cluster)] = one
        self._specs: dict[str, Spec] = {}
        self._templates = dict(status.stored_templates or {})
        own = manifest.spec.workflow_spec or manifest.spec
        self.spec = status.stored_workflow_template_spec or self._completed(own)
        self._templates |= _by_name(self.spec, "")

    def find(self, use: TemplateUse, library: str, scope: Scope) -> Found:
        """The template that a step or a hook uses, as seen from `library`."""
        if isinstance(use, Call) and use.inline:
            return Found(use.inline, use.name, library)
        ref, owner = use.template_ref, ""
        if ref:
            limits.check_text("templateRef", owner := scope.fixed("templateRef", ref.name))
            library = _library(owner, ref.cluster_scope)
        name = scope.fixed("template", ref.template if ref else use.template or "")
        limits.check_text("template", name)
        if library + name not in self._templates and library and not self._read(library):
            raise _missing(f"the template {quoted(name)}", library)
        if template := self._templates.get(library + name):
            return Found(template, name, library)
        within = f" in {_described(library)}" if library else ""
        raise InvalidInputError(f"there is no template {quoted(name)}{within}")

    def _read(self, library: str) -> Spec | None:
        """Read a template object on first use, so that a folder may hold broken, unused ones."""
        if document := self._unread.pop(library, None):
            with located(_described(library)):
                spec = self._specs[library] = convert(document, Manifest).spec
                self._templates = _by_name(spec, library) | self._templates
        return self._specs.get(library)

    def _completed(self, own: Spec) -> Spec:
        """Merge the spec with its `workflowTemplateRef`. The workflow's own fields win."""
        if not (ref := own.workflow_template_ref):
            return own
        library = _library(ref.name, ref.cluster_scope)
        if not (base := self._read(library)):
            raise _missing("the workflow's definition", library)
        given = {name: value for name, value in structs.asdict(own).items() if value is not None}
        arguments = [
            p for spec in (base, own) if spec.arguments for p in spec.arguments.parameters or ()
        ]
        templates = _by_name(base, "") | _by_name(own, "")
        merged = {"arguments": Parameters(arguments), "templates": list(templates.values())}
        return structs.replace(base, **given | merged)


def _by_name(spec: Spec, library: str) -> dict[str, Template]:
    templates: dict[str, Template] = {}
    for template in spec.templates or ():
        if templates.setdefault(library + (template.name or ""), template) is not template:
            raise InvalidInputError(f"two templates are called {quoted(template.name)}")
    return templates


def _library(name: str, cluster_scope: bool | str | None) -> str:
    """The prefix under which Argo stores the object's templates in a workflow's status."""
    return f"{'cluster' if is_true(cluster_scope) else 'namespaced'}/{name}/"


def _described(library: str) -> str:
    reach, _, name = library[:-1].partition("/")
    return f"the {'Cluster' if reach == 'cluster' else ''}WorkflowTemplate {quoted(name)}"


def _missing(what: str, library: str) -> NoFixedGraphError:
    return NoFixedGraphError(
        f"{what} is in {_described(library)}, which was not given; add it to this file "
        "after a line '---', or name its file with --templates"
    )
