"""`flowtime capacity`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowtime_cli import options
from flowtime_cli.printing import progress
from flowtime_core.records.settings import DEFAULTS

if TYPE_CHECKING:
    from flowtime_simulator.disturbances import Disturbances


@options.with_conditions
def capacity(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Nextflow's traces, finished Argo Workflows and folders of them, "
            "or CSV traces or pools' traces."
        ),
    ],
    fleet: Annotated[
        str | None,
        typer.Option(
            metavar="FLEET",
            help="The machines that you have: a CSV of `id`, `speed` and capacities, or TxN.",
            show_default="a pool's own machines, when the most were up",
        ),
    ] = None,
    dispatch: options.DispatchMode = DEFAULTS.dispatch,
    as_json: options.AsJson = False,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw flowtime and the bill against machines: a .png, .svg or .pdf."),
    ] = None,
    workers: options.Workers = 1,
    dask: options.DaskAddress = None,
    templates: options.TemplatePaths = None,
    sizing: Annotated[bool, typer.Option("--sizing", hidden=True)] = False,  # It plays both.
    *,
    settings: dict[str, Any],
    disturbances: "Disturbances",
) -> None:
    """Shrink and grow a fleet, and say how few machines match what `kube` does on all of it."""
    from flowtime_cli import capacity_report as report
    from flowtime_formats.workflows.template_files import read_templates
    from flowtime_model.compare.capacity import Sweep
    from flowtime_model.compare.cases import cases_of_files
    from flowtime_model.executors import open_executor

    if plot:
        from flowtime_simulator import plots

        plots.check_output_path(plot)
    [case] = cases_of_files(files, fleet, False, read_templates(templates))
    mode = "hold" if case.has_capacities else dispatch
    with open_executor(workers, dask) as executor:
        sweep = Sweep(case.played_with(mode, "rank", disturbances, settings), executor)
        with progress("Trying fleets", sweep.expected_runs) as step:
            found = sweep.run(step)
    typer.echo(json.dumps(report.as_json(found)) if as_json else report.as_text(found))
    if plot:
        from flowtime_simulator.fleet_plots import draw_fleet_curves

        draw_fleet_curves(report.curves_of(found), report.verdict(found), plot)
