"""WfCommons' WfFormat 1.0 to 1.6. The layout decides, since files often misstate their version."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_formats.documents.bounds import check_task_count
from flowtime_formats.documents.json_document import convert
from flowtime_formats.workflows.imported import import_jobs
from flowtime_formats.workflows.job import Job, Number, add_parents, number
from flowtime_formats.workflows.result import WorkflowFile, warning_about

_SERIAL_NUMBER = re.compile(r"(?<=.)_(?:ID)?\d{1,20}$")


class _File(Struct, rename="camel", gc=False):
    link: str | None = None
    name: str | None = None
    id: str | None = None
    path: str | None = None
    size: Any = None  # in bytes in the published files, though the schema says KB
    size_in_bytes: Any = None


class _Task(Struct, rename="camel", gc=False):
    """The fields of a task in any version, and of its execution record from 1.5 on."""

    name: str | int | None = None
    id: str | int | None = None
    category: str | None = None
    runtime: Number = None
    runtime_in_seconds: Number = None
    cores: Number = None
    core_count: Number = None
    memory: Any = None  # in KB
    memory_in_bytes: Any = None
    parents: list[str | int] | None = None
    children: list[str | int] | None = None
    files: list[_File] | None = None
    input_files: list[str] | None = None
    output_files: list[str] | None = None


class _Part(Struct):
    tasks: list[_Task] | None = None
    files: Any = None


class _WorkflowSection(_Part):
    jobs: list[_Task] | None = None
    specification: _Part | None = None
    execution: _Part | None = None


class _Document(Struct):
    workflow: _WorkflowSection


def read_wfformat(document: dict[str, Any]) -> WorkflowFile:
    given = document["workflow"]
    for part in (given, given.get("specification"), given.get("execution")):
        if isinstance(part, dict):
            check_task_count(part.get("tasks") or part.get("jobs"))
    workflow = convert(document, _Document).workflow
    specified = workflow.specification and workflow.specification.tasks
    tasks = specified or workflow.tasks or workflow.jobs or []
    names = [_first_text(task.name, task.id) for task in tasks]
    ids = [_first_text(task.id, task.name) for task in tasks]
    keys = _choose_keys(tasks, (ids, names) if specified else (names, ids))
    records = _execution_records(workflow)
    sizes = _file_sizes(workflow.specification)
    jobs = []
    for key, own_id, name, task in zip(keys, ids, names, tasks, strict=True):
        record = records.get(own_id, task)
        category, unnumbered = task.category or record.category, _SERIAL_NUMBER.sub("", name)
        jobs.append(_job(key, category or _without_sample(unnumbered), task, record, sizes))
    known = set(ids)
    warnings = warning_about(
        "in the execution but not in the specification, so left out",
        [task for task in records if task not in known],
    )
    warnings += _add_children(jobs, tasks)
    return import_jobs("wfformat", jobs, warnings)


def _first_text(first: str | int | None, second: str | int | None) -> str:
    value = second if first is None else first
    return "" if value is None else str(value)


def _choose_keys(tasks: Sequence[_Task], candidates: Sequence[list[str]]) -> list[str]:
    """Choose names or ids as keys: those that the edges refer to, or else the unique ones."""
    referred = {str(parent) for task in tasks for parent in task.parents or ()}
    referred = referred or {str(child) for task in tasks for child in task.children or ()}
    return min(candidates, key=lambda keys: (len(referred - set(keys)), -len(set(keys))))


def _execution_records(workflow: _WorkflowSection) -> dict[str, _Task]:
    records: dict[str, _Task] = {}
    for record in (workflow.execution and workflow.execution.tasks) or ():
        task = _first_text(record.id, record.name)
        if records.setdefault(task, record) != record:
            raise InvalidInputError(
                f"task id {quoted(task)} is used twice in the execution", code="duplicate_task"
            )
    return records


def _file_sizes(specification: _Part | None) -> dict[str, object]:
    """From 1.5 on, tasks only name their files, and one list has the sizes."""
    files = specification.files if specification else None
    return {
        file["id"]: file.get("sizeInBytes")
        for file in (files if isinstance(files, list) else ())
        if isinstance(file, dict) and isinstance(file.get("id"), str)
    }


def _without_sample(name: str) -> str:
    """Nextflow calls a task `TRIM (sample1)`, which is also recorded as `TRIM__sample1_`."""
    for opening, closing in ((" (", ")"), ("__", "_")):
        if name.endswith(closing):
            return name.partition(opening)[0].removesuffix("_") or name
    return name


def _job(key: str, kind: str, task: _Task, record: _Task, sizes: dict[str, object]) -> Job:
    job = Job(
        key,
        type=kind,
        runtime=record.runtime if record.runtime_in_seconds is None else record.runtime_in_seconds,
        parents=list(map(str, task.parents or ())),
        inputs={file: sizes.get(file) for file in task.input_files or ()},
        outputs={file: sizes.get(file) for file in task.output_files or ()},
    )
    job.asks("cpu", record.core_count or record.cores)
    job.asks("memory", record.memory_in_bytes)
    if record.memory is not None:
        kilobytes = number(record.memory)
        job.asks("memory", record.memory if kilobytes is None else kilobytes * 1000)
    for file in task.files or ():
        if name := file.name or file.id:
            size = file.size if file.size_in_bytes is None else file.size_in_bytes
            job.uses(file.link, (file.path or "") + name, size)
    return job


def _add_children(jobs: Sequence[Job], tasks: Sequence[_Task]) -> list[str]:
    """Add the edges that only `children` gives. Beside `parents`, a stale child is no fault."""
    parents_of: dict[str, list[str]] = {}
    for job, task in zip(jobs, tasks, strict=True):
        for child in task.children or ():
            parents_of.setdefault(str(child), []).append(job.id)
    has_parents = any(job.parents for job in jobs)
    known = {job.id for job in jobs}
    stale = [child for child in parents_of if child not in known] if has_parents else []
    for child in stale:
        del parents_of[child]
    add_parents(jobs, parents_of)
    for job in jobs:
        job.parents = list(dict.fromkeys(job.parents))
    return warning_about("named as a child but not in the file, so left out", stale)
