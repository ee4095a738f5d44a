"""`flowtime inspect`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtime_cli.options import AsJson, TemplatePaths
from flowtime_cli.printing import show_json, show_rows

if TYPE_CHECKING:
    from flowtime_core.records.workflow_spec import WorkflowSpec


def inspect(
    file: Annotated[
        Path,
        typer.Argument(
            help="Native JSON or YAML, Pegasus DAX or YAML, WfFormat, Argo, a flexible job shop, "
            "a Nextflow trace, or a folder of past runs."
        ),
    ],
    templates: TemplatePaths = None,
    as_json: AsJson = False,
) -> None:
    """Check a workflow file, and print its size and what was assumed in reading it."""
    from flowtime_formats.documents.text import located, read_bytes, shown
    from flowtime_formats.history.files import is_history
    from flowtime_formats.history.runs import NoRunError
    from flowtime_formats.workflows.template_files import read_templates

    library = read_templates(templates)
    summary = None
    try:
        summary = _history_summary(file, library) if is_history(file) else None
    except NoRunError:
        if file.is_dir():
            raise
    if summary is None:  # An Argo Workflow that has yet to finish is read from its templates.
        with located(shown(file)):
            summary = _summary(read_bytes(file), library)
    if as_json:
        show_json(summary)
        return
    counted = [name for name in ("jobs", "runs", "machines", "tasks", "edges") if name in summary]
    rows = [
        ("Format", summary["format"]),
        *((name.capitalize(), f"{summary[name]:,}") for name in counted),
        ("Total runtime", f"{summary['total_runtime']:,.3f} s"),
        ("Critical path", f"{summary['critical_path']:,.3f} s"),
        *([("Mean flowtime", f"{summary['mean_flowtime']:,.3f} s")] if "runs" in summary else []),
        *(("Warning", warning) for warning in summary["warnings"]),
    ]
    show_rows(rows)


def _summary(data: bytes, templates: list[dict[str, Any]]) -> dict[str, Any]:
    from flowtime_formats.documents.text import UnknownFormatError
    from flowtime_formats.workflows.detect import read_workflow
    from flowtime_formats.workflows.job_shop import read_job_shop

    summary: dict[str, Any]
    try:
        workflows, machines = read_job_shop(data)
        summary = {"format": "job-shop", "jobs": len(workflows), "machines": len(machines)}
        warnings: list[str] = []
    except UnknownFormatError:
        spec, format_name, warnings, *_ = read_workflow(data, templates)
        workflows, summary = [spec], {"format": format_name}
    return summary | _totals(workflows, warnings)


def _history_summary(path: Path, templates: list[dict[str, Any]]) -> dict[str, Any]:
    from flowtime_formats.history.files import read_history

    history = read_history([path], templates)
    workflows = [run.workflow for run in history.trace]
    summary = {"format": ", ".join(history.formats), "runs": len(workflows)}
    summary |= _totals(workflows, history.notes)
    # The joins and waits in a past run are not tasks that its engine ran.
    summary["tasks"] = sum(len(each.tasks) - len(each.noops) for each in workflows)
    return summary | {"mean_flowtime": fmean(run.flowtime or 0.0 for run in history.observed)}


def _totals(workflows: "Sequence[WorkflowSpec]", warnings: list[str]) -> dict[str, Any]:
    return {
        "tasks": sum(len(each.ids) for each in workflows),
        "edges": sum(each.edges for each in workflows),
        "total_runtime": sum(each.shape.total_runtime for each in workflows),
        "critical_path": max(each.shape.critical_path for each in workflows),
        "warnings": warnings,
    }
