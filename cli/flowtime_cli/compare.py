"""`flowtime compare`."""

import json
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flowtime_cli import options
from flowtime_cli.printing import progress
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.settings import DEFAULTS, Dispatch

if TYPE_CHECKING:
    from flowtime_model.compare.cases import Case
    from flowtime_model.compare.comparison import Comparison
    from flowtime_simulator.disturbances import Disturbances

_LOADS, _FLEET, _COUNT, _TRACES = (0.2, 0.5, 0.8), "6x4", 200, 5
_generated = partial(options.in_panel, "Without trace files")


@options.with_conditions
def compare(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="CSV traces or pools' traces, or Nextflow's traces, finished Argo Workflows and "
            "folders of them. Without any, traces are generated."
        ),
    ] = None,
    fleet: Annotated[
        str | None,
        typer.Option(
            metavar="FLEET",
            help=options.FLEET_HELP,
            show_default=f"a pool's own machines; {_FLEET} for generated traces",
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            help="actor, heft, peft, est, kube, paper-heft, paper-peft or paper-est. "
            "Repeatable. slack always runs.",
            show_default="actor, heft, peft and est; kube too where machines have capacities",
        ),
    ] = None,
    model: Annotated[
        list[Path] | None, typer.Option(help="Also run the actor with these weights. Repeatable.")
    ] = None,
    dispatch: Annotated[
        Literal[Dispatch, "both"],
        typer.Option(
            help="`hold` hands a task out only when it can start at once, as a pool whose "
            "machines have capacities always does."
        ),
    ] = DEFAULTS.dispatch,
    order: options.TaskOrder = "rank",
    separately: Annotated[
        bool, typer.Option("--separately", help="A table for each file, in place of one for all.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="Of the first trace and its bad luck. The next adds 1.")
    ] = 0,
    as_json: options.AsJson = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw flowtime against load: a .png, .svg or .pdf.")
    ] = None,
    gantt: Annotated[
        Path | None, typer.Option(help="Draw where and when the first workflows ran.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            help="Write one page to pass on: the gain, the waste, and how many machines it takes.",
        ),
    ] = None,
    workers: options.Workers = 1,
    dask: options.DaskAddress = None,
    rate: Annotated[list[float] | None, _generated("Arrivals an hour. Repeatable.")] = None,
    load: Annotated[
        list[float] | None,
        _generated(
            "Arriving work over the fleet's capacity. Repeatable.",
            show_default=", ".join(map(str, _LOADS)),
        ),
    ] = None,
    traces: Annotated[
        int | None,
        _generated("For each rate or load.", min=1, max=100_000, show_default=str(_TRACES)),
    ] = None,
    count: Annotated[
        int | None, _generated("Workflows in each trace.", min=1, show_default=str(_COUNT))
    ] = None,
    workflow: Annotated[
        list[Path] | None, _generated("A file to draw from. Repeatable.", show_default="generated")
    ] = None,
    templates: options.TemplatePaths = None,
    *,
    settings: dict[str, Any],
    disturbances: "Disturbances",
) -> None:
    """Play the same traces with several policies, and set each against the best rule."""
    from flowtime_formats.fleets import read_fleet
    from flowtime_formats.workflows.detect import read_with_warnings
    from flowtime_formats.workflows.template_files import read_templates
    from flowtime_model.compare import comparison
    from flowtime_model.compare.cases import TraceGenerator, cases_of_files
    from flowtime_model.compare.contenders import contenders_of
    from flowtime_model.executors import open_executor

    if files and (rate or load or traces or count or workflow):
        raise InvalidInputError(
            "--rate, --load, --traces, --count and --workflow do not go with trace files"
        )
    library = read_templates(templates)
    if files:
        cases = cases_of_files(files, fleet, separately, library)
    else:
        machines = read_fleet(_FLEET if fleet is None else fleet)
        workflows = [read_with_warnings(file, library) for file in workflow or ()]
        seeds = range(seed, seed + (traces or _TRACES))
        generator = TraceGenerator(machines, workflows, count or _COUNT, seeds)
        cases = generator.cases(rate or [], load or (() if rate else _LOADS))
    modes: tuple[Dispatch, ...] = ("queue", "hold") if dispatch == "both" else (dispatch,)
    held: tuple[Dispatch, ...] = ("hold",)  # the only mode of a pool with capacities
    cases = [
        case.played_with(mode, order, disturbances, settings)
        for case in cases
        for mode in (held if case.has_capacities else modes)
    ]
    if plot or gantt:
        _check_pictures(cases, plot, gantt)
    if report:
        _check_report(report)
    with_kube = any(case.has_capacities or case.observed for case in cases)
    contenders = contenders_of(policy or (), model or (), with_kube)
    runs = len(contenders) * sum(len(case.scenarios) for case in cases)
    with open_executor(workers if report else min(workers, runs), dask) as executor:
        with progress("Comparing", runs) as step:
            comparisons = comparison.compare(cases, contenders, executor, step)
        _show(comparisons, as_json)
        if report:
            _write_report(comparisons, executor, report)
    if plot or gantt:
        from flowtime_model.compare import pictures

        if plot:
            pictures.plot_against_load(comparisons, plot)
        if gantt:
            pictures.plot_first_workflows(comparisons, gantt)


def _check_pictures(cases: "list[Case]", plot: Path | None, gantt: Path | None) -> None:
    """Check that the plots can be made before the runs, which can be long."""
    from flowtime_simulator.plots import check_output_path

    for path in filter(None, (plot, gantt)):
        check_output_path(path)
    if plot and gantt and plot.resolve() == gantt.resolve():
        raise InvalidInputError("--plot and --gantt name the same file")
    for case in cases if plot else ():
        if case.load is None:
            raise InvalidInputError(
                f"{case.name}: all workflows arrive at once, so there is no load for --plot"
            )


def _check_report(path: Path) -> None:
    from flowtime_simulator.plots import check_output_path

    check_output_path(path, (".html", ".htm"))


def _write_report(comparisons: "list[Comparison]", executor: Executor, path: Path) -> None:
    from flowtime_cli.report_page.page import Findings, write_report
    from flowtime_model.compare.capacity import Sweep

    sweeps = [Sweep(one.case, executor) for one in comparisons]
    runs = sum(sweep.runs_of_a_trial + sweep.expected_runs for sweep in sweeps)
    with progress("Trying fleets for the report", runs) as step:
        findings = [
            Findings(one, sweep.trial(one.case, step), sweep.run(step))
            for one, sweep in zip(comparisons, sweeps, strict=True)
        ]
    write_report(findings, path)


def _show(comparisons: "list[Comparison]", as_json: bool) -> None:
    from flowtime_cli import compare_report as report

    for comparison in comparisons:
        for warning in report.warnings_of(comparison):
            typer.echo(warning, err=True)
    if as_json:
        typer.echo(json.dumps({"cases": list(map(report.as_json, comparisons))}))
    else:
        typer.echo("\n\n".join(map(report.as_text, comparisons)))
