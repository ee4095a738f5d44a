"""Write a Poisson trace of given workflow files, or of generated ones."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.documents.text import shown, writing
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.files import MAX_ARRIVALS, write_trace
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_formats.workflows.native import write_workflow
from flowtime_simulator.generator.arrivals import Rate, generate_trace
from flowtime_simulator.generator.demands import with_data, with_requests
from flowtime_simulator.generator.samples import with_slow_samples, with_use
from flowtime_simulator.generator.workflows import generate_workflows

MAX_GENERATED_TASKS = 5_000_000
_MAX_FETCH_SHARE = 1000
_MAX_SAMPLE_SPREAD = 3


def trace_of_files(
    out: Path, rate: Rate, count: int, seed: int, files: Sequence[Path]
) -> list[Arrival]:
    _check(out, count)
    workflows = [read_workflow_file(file).spec for file in files]
    if os.path.exists(out) and any(out.samefile(file) for file in files):
        raise InvalidInputError(f"--out would overwrite the workflow file {shown(out)}")
    trace = generate_trace(rate, count, seed, workflows)
    _write(out, trace, workflows, files)
    return trace


def trace_of_generated(
    out: Path,
    rate: Rate,
    count: int,
    seed: int,
    distinct: int,
    shapes: Sequence[str],
    sizes: range,
    requests: bool = False,
    fetch_share: float | None = None,
    *,
    use: bool = False,
    sample_spread: float | None = None,
) -> list[Arrival]:
    """Generate workflows and a trace of them. They go into a folder named after the trace."""
    _check(out, count)
    distinct = min(distinct, count)
    if distinct * sizes[-1] > MAX_GENERATED_TASKS:
        raise InvalidInputError(
            f"that could generate over {MAX_GENERATED_TASKS:,} tasks: "
            "lower --distinct or --max-tasks"
        )
    rng = np.random.default_rng(seed)
    workflows = generate_workflows(distinct, rng, shapes, sizes)
    # The first two streams are the trace's own.
    for_requests, for_data, for_use, for_samples = rng.spawn(6)[2:]
    if requests or use:
        workflows = [with_requests(workflow, for_requests) for workflow in workflows]
    if use:
        workflows = [with_use(workflow, for_use, seed) for workflow in workflows]
    if sample_spread is not None:
        limits.check_range("--sample-spread", sample_spread, 0, _MAX_SAMPLE_SPREAD)
        workflows = [with_slow_samples(one, for_samples, sample_spread) for one in workflows]
    if fetch_share is not None:
        limits.check_range("--data", fetch_share, 0, _MAX_FETCH_SHARE)
        workflows = [with_data(workflow, for_data, fetch_share) for workflow in workflows]
    trace = generate_trace(rate, count, seed, workflows)
    folder = out.with_name(f"{out.stem}-workflows")
    files = [folder / f"workflow-{number}.json" for number in range(distinct)]
    for file, workflow in zip(files, workflows, strict=True):
        with writing(file):
            folder.mkdir(parents=True, exist_ok=True)
            file.write_bytes(write_workflow(workflow))
    _write(out, trace, workflows, files)
    return trace


def _check(out: Path, count: int) -> None:
    if count > MAX_ARRIVALS:
        raise InvalidInputError(f"--count is {count:,}; a trace holds at most {MAX_ARRIVALS:,}")
    if os.path.isdir(out):
        raise InvalidInputError(f"--out {shown(out)} is a folder: name a file, such as trace.csv")


def _write(
    out: Path, trace: Sequence[Arrival], workflows: Sequence[WorkflowSpec], files: Sequence[Path]
) -> None:
    file_of = {id(workflow): file for workflow, file in zip(workflows, files, strict=True)}
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
    write_trace(out, [(at, file_of[id(workflow)]) for at, workflow in trace])
