"""What the formats of other systems share: forgiving runtimes, edges by file, and warnings."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.readers.bounds import check_edge_count
from flowtime_core.readers.result import WorkflowFile, missing_runtime_warning, warning_about
from flowtime_core.readers.text import located
from flowtime_core.specs import TaskSpec, WorkflowSpec, build_workflow

Number = float | str | None

# Generators that format in their locale write 13,39. Only 1,339 could be a thousand.
_DECIMAL_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")
_RUNTIME_KEYS = ("runtime", "job.runtime")
_CORE_KEYS = ("cores", "request_cpus", "count")


class Job(Struct, gc=False):
    """A task as another system describes it."""

    id: str
    type: str | None = None
    runtime: Number = None
    cores: Number = None
    is_workflow: bool = False
    parents: list[str] = []
    inputs: list[str] = []
    outputs: list[str] = []

    def uses(self, link: str | None, file: str | None) -> None:
        if file and link == "input":
            self.inputs.append(file)
        elif file and link == "output":
            self.outputs.append(file)

    def fill_from(self, profile: Mapping[str, Number]) -> None:
        """Take from a Pegasus profile what the job does not say already."""
        if self.runtime is None:
            self.runtime = next((profile[key] for key in _RUNTIME_KEYS if key in profile), None)
        if self.cores is None:
            self.cores = next((profile[key] for key in _CORE_KEYS if key in profile), None)


def is_profile_read(namespace: str, key: str) -> bool:
    return namespace != "env" and (key in _RUNTIME_KEYS or key in _CORE_KEYS)


def add_parents(jobs: Sequence[Job], parents_of: Mapping[str, Iterable[str]]) -> None:
    """Give the jobs the edges that a file lists apart from them."""
    by_id = {job.id: job for job in jobs}
    for child, parents in parents_of.items():
        if child not in by_id:
            raise InvalidInputError(
                f"a dependency names an unknown child {quoted(child)}", code="unknown_parent"
            )
        by_id[child].parents.extend(parents)


def import_jobs(
    format_name: str, jobs: Sequence[Job], warnings: Iterable[str] = ()
) -> WorkflowFile:
    warnings = list(warnings)
    if any(job.parents for job in jobs) or not _infer_edges(jobs):
        spec, negative = _build(jobs)
    else:
        inferred = "the file declares no edges, so they were inferred from the files tasks pass"
        warnings.append(inferred)
        with located(inferred):
            spec, negative = _build(jobs)
    warnings += warning_about("negative runtime, read as 0", negative)
    warnings += missing_runtime_warning(spec)
    warnings += warning_about(
        "asks for several cores, but takes one slot",
        [job.id for job in jobs if (_number(job.cores) or 0) > 1],
    )
    warnings += warning_about(
        "a sub-workflow, read as one task in one slot", [job.id for job in jobs if job.is_workflow]
    )
    return WorkflowFile(spec, format_name, warnings)


def _build(jobs: Sequence[Job]) -> tuple[WorkflowSpec, list[str]]:
    tasks, negative = [], []
    for job in jobs:
        runtime = _runtime(job)
        if runtime is not None and runtime < 0:
            negative.append(job.id)
            runtime = 0.0
        tasks.append(TaskSpec(job.id, runtime, job.type, job.parents))
    return build_workflow(tasks), negative


def _runtime(job: Job) -> float | None:
    runtime = _number(job.runtime)
    if runtime is None:
        raise InvalidInputError(
            f"task {quoted(job.id)}: runtime {quoted(job.runtime)} must be a number of seconds, "
            "written like 12.5",
            code="invalid_runtime",
        )
    return None if math.isnan(runtime) else runtime


def _number(value: Number) -> float | None:
    """NaN for a value that is left out, and None for one that is no number."""
    if not isinstance(value, str):
        return math.nan if value is None else value
    text = value.strip().strip("\"'") or "nan"
    try:
        return float(text)
    except ValueError:
        return float(text.replace(",", ".")) if _DECIMAL_COMMA.fullmatch(text) else None


def _infer_edges(jobs: Sequence[Job]) -> bool:
    """Make the writers of each file parents of its readers. False if no file is passed."""
    writers: defaultdict[str, set[str]] = defaultdict(set)
    for job in jobs:
        for file in job.outputs:
            writers[file].add(job.id)
    edges = 0
    for job in jobs:
        passed = [writers[file] for file in set(job.inputs) if file in writers]
        edges += sum(map(len, passed))
        check_edge_count(edges)
        job.parents = list(set().union(*passed) - {job.id})
    return any(job.parents for job in jobs)
