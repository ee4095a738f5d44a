"""Turns other systems' jobs into a workflow. A fault that can be worked around gives a warning."""

import math
from collections.abc import Iterable, Sequence

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec, build_workflow
from flowtime_formats.documents.text import located
from flowtime_formats.workflows.job import Job, amount, is_left_out, read_runtime
from flowtime_formats.workflows.passed_files import PassedFiles
from flowtime_formats.workflows.result import WorkflowFile, missing_runtime_warning, warning_about

_INFERRED = "the file declares no edges, so they were inferred from the files tasks pass"

Parents = Sequence[Sequence[str]]
Built = tuple[WorkflowSpec, list[str]]


def import_jobs(
    format_name: str,
    jobs: Sequence[Job],
    warnings: Iterable[str] = (),
    *,
    files_add_edges: bool = False,
) -> WorkflowFile:
    """Build the workflow. With `files_add_edges`, as in Pegasus, passing a file adds an edge."""
    files, warnings = PassedFiles(jobs), list(warnings)
    parents: Parents = [job.parents for job in jobs]
    if not any(parents) and any(inferred := files.all_writers()):
        parents = inferred
        warnings.append(_INFERRED)
        with located(_INFERRED):
            spec, assumed = _build(jobs, parents, files)
    elif files_add_edges:
        spec, assumed = _build_with_undeclared(jobs, files)
    else:
        spec, assumed = _build(jobs, parents, files)
    warnings += assumed
    if files_add_edges:
        warnings += warning_about(
            "reads a file that has several writers, not all of them declared as parents",
            files.in_doubt(),
        )
    warnings += missing_runtime_warning(spec)
    warnings += warning_about(
        "a sub-workflow, read as one task in one slot", [job.id for job in jobs if job.is_workflow]
    )
    return WorkflowFile(spec, format_name, warnings)


def _build_with_undeclared(jobs: Sequence[Job], files: PassedFiles) -> Built:
    declared, added = [job.parents for job in jobs], files.undeclared_writers()
    if not any(added):
        return _build(jobs, declared, files)
    readers = [job.id for job, writers in zip(jobs, added, strict=True) if writers]
    try:
        both = [own + writers for own, writers in zip(declared, added, strict=True)]
        spec, assumed = _build(jobs, both, files)
        outcome = "so that edge was added"
    except InvalidInputError as error:
        spec, assumed = _build(jobs, declared, files)
        outcome = f"but no such edge was added, since then {error.detail}"
    return spec, assumed + warning_about(
        f"reads a file whose writer is not a declared parent, {outcome}", readers
    )


def _build(jobs: Sequence[Job], parents: Parents, files: PassedFiles) -> Built:
    sizes, warnings = files.sizes(parents)
    tasks, negative, unreadable = [], [], []
    for job, above, input_bytes in zip(jobs, parents, sizes, strict=True):
        seconds = read_runtime(job.id, "runtime", job.runtime)
        runtime = None if math.isnan(seconds) else seconds
        if seconds < 0:
            negative.append(job.id)
            runtime = 0.0
        resources = {}
        for name, given in job.resources.items():
            if held := amount(given, limits.MAX_AMOUNT):
                resources[name] = held
            elif held is None and not is_left_out(given):
                unreadable.append(job.id)
        tasks.append(TaskSpec(job.id, runtime, job.type, above, {}, resources, input_bytes))
    return build_workflow(tasks), [
        *warning_about("negative runtime, read as 0", negative),
        *warning_about(
            "cores, memory or GPUs that are negative or no number, so left out",
            list(dict.fromkeys(unreadable)),
        ),
        *warnings,
    ]
