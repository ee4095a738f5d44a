"""Pegasus 5 workflows, which are YAML or the same document as JSON."""

from collections import defaultdict
from typing import Any

from msgspec import Struct

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.bounds import check_task_count
from flowtime_formats.documents.json_document import convert
from flowtime_formats.workflows.imported import import_jobs
from flowtime_formats.workflows.job import Job, add_parents, is_profile_read
from flowtime_formats.workflows.result import WorkflowFile

_EDGES = "jobDependencies"
_Profiles = dict[str, dict[str, Any] | None] | None


class _Use(Struct):
    lfn: str | None = None
    type: str | None = None
    size: Any = None
    metadata: Any = None

    @property
    def bytes(self) -> object:
        in_metadata = self.metadata.get("size") if isinstance(self.metadata, dict) else None
        return in_metadata if self.size is None else self.size


class _Program(Struct, kw_only=True):
    namespace: str | None = None
    name: str | None = None
    version: str | float | None = None
    profiles: _Profiles = None

    @property
    def key(self) -> tuple[str | None, str | None, str]:
        return self.namespace, self.name, str(self.version or "1.0")

    @property
    def profile(self) -> dict[str, str]:
        return {
            key: str(value)
            for namespace, entries in (self.profiles or {}).items()
            for key, value in (entries or {}).items()
            if is_profile_read(namespace, key) and isinstance(value, str | int | float)
        }


class _Job(_Program, kw_only=True):
    id: str
    type: str = "job"
    file: str | None = None
    uses: list[_Use] | None = None


class _Dependency(Struct, forbid_unknown_fields=True):
    id: str
    children: list[str] | None = None


class _Catalog(Struct):
    transformations: list[_Program] | None = None


class _Document(Struct, rename="camel"):
    jobs: list[_Job]
    job_dependencies: list[_Dependency] | None = None
    transformation_catalog: _Catalog | None = None


def read_pegasus(document: dict[str, Any]) -> WorkflowFile:
    check_task_count(document.get("jobs"))
    for key in map(str, document):
        # Other keys are passed over, but this one would take every edge with it.
        if key != _EDGES and "dependenc" in key.lower() and _EDGES not in document:
            raise InvalidInputError(f"{quoted(key)} must be spelt '{_EDGES}'", code="unknown_field")
    workflow = convert(document, _Document)
    catalog = workflow.transformation_catalog or _Catalog()
    profiles = {program.key: program.profile for program in catalog.transformations or ()}
    jobs = [_job(job, profiles.get(job.key, {})) for job in workflow.jobs]
    parents_of = defaultdict(list)
    for dependency in workflow.job_dependencies or ():
        for child in dependency.children or ():
            parents_of[child].append(dependency.id)
    add_parents(jobs, parents_of)
    return import_jobs("pegasus-yaml", jobs, files_add_edges=True)


def _job(given: _Job, program_profile: dict[str, str]) -> Job:
    job = Job(given.id, given.name or given.file, is_workflow=given.type.lower() != "job")
    job.fill_from(given.profile)
    job.fill_from(program_profile)
    for use in given.uses or ():
        job.uses(use.type, use.lfn, use.bytes)
    return job
