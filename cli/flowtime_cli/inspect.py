"""`flowtime inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flowtime_cli.options import AsJson, TemplatePaths
from flowtime_cli.printing import show_json, show_rows


def inspect(
    file: Annotated[
        Path,
        typer.Argument(
            help="Native JSON or YAML, Pegasus DAX or YAML, WfFormat, Argo, or a flexible job shop."
        ),
    ],
    templates: TemplatePaths = None,
    as_json: AsJson = False,
) -> None:
    """Check a workflow file, and print its size and what was assumed in reading it."""
    from flowtime_formats.documents.text import located, read_bytes, shown
    from flowtime_formats.workflows.template_files import read_templates

    library = read_templates(templates)
    with located(shown(file)):
        summary = _summary(read_bytes(file), library)
    if as_json:
        show_json(summary)
        return
    counted = [name for name in ("jobs", "machines", "tasks", "edges") if name in summary]
    rows = [
        ("Format", summary["format"]),
        *((name.capitalize(), f"{summary[name]:,}") for name in counted),
        ("Total runtime", f"{summary['total_runtime']:,.3f} s"),
        ("Critical path", f"{summary['critical_path']:,.3f} s"),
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
    return summary | {
        "tasks": sum(len(each.ids) for each in workflows),
        "edges": sum(each.edges for each in workflows),
        "total_runtime": sum(each.shape.total_runtime for each in workflows),
        "critical_path": max(each.shape.critical_path for each in workflows),
        "warnings": warnings,
    }
