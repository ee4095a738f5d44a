"""`flowtime trace`, `simulate` and `replay`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from flowtime_cli import options
from flowtime_cli.printing import progress, show_result
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.settings import DEFAULTS, PolicyName

if TYPE_CHECKING:
    from flowtime_simulator.disturbances import Disturbances

SimulatedPolicy = Literal[PolicyName, "paper-heft", "paper-peft", "paper-est", "kube"]

_generated = partial(options.in_panel, "Without workflow files")
_READY_SECONDS = 5.0


def trace(
    rate: Annotated[float, typer.Option(help="Arrivals an hour.")],
    count: Annotated[int, typer.Option(min=1, help="Arrivals in all.")],
    out: Annotated[Path, typer.Option(help="The CSV to write.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Workflow files to draw from evenly. Without any, they are generated."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same trace.")] = 0,
    rate_from: Annotated[
        list[str] | None,
        typer.Option(metavar="SECOND=RATE", help="Change the rate at that time. Repeatable."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        _generated(
            "montage, cybershake, inspiral, sipht, epigenomics, layered or pipeline. Repeatable.",
            show_default="all but pipeline",
        ),
    ] = None,
    min_tasks: Annotated[int | None, _generated("The fewest.", min=1, show_default="10")] = None,
    max_tasks: Annotated[int | None, _generated("The most.", min=1, show_default="60")] = None,
    distinct: Annotated[int, _generated("Workflows to draw from.", min=1)] = 100,
    requests: Annotated[bool, _generated("Tasks ask for cpu and memory.", "--requests")] = False,
    use: Annotated[
        bool, _generated("Tasks ask for cpu and memory, and use only part of it.", "--use")
    ] = False,
    sample_spread: Annotated[
        float | None,
        _generated(
            "Some samples are slow at every step. This is the deviation of their log runtimes.",
            metavar="SPREAD",
        ),
    ] = None,
    data: Annotated[
        float | None,
        _generated(
            "Edges carry bytes: fetching them all at 125 MB/s takes this share of the work.",
            metavar="SHARE",
        ),
    ] = None,
) -> None:
    """Write a trace of Poisson arrivals."""
    from flowtime_formats.documents.text import shown
    from flowtime_simulator.generator.workflows import SHAPES
    from flowtime_simulator.trace_maker import trace_of_files, trace_of_generated

    steps = [(0.0, rate), *sorted(map(_rate_step, rate_from or ()))]
    if not files:
        sizes = _sizes(min_tasks, max_tasks)
        arrivals = trace_of_generated(
            out,
            steps,
            count,
            seed,
            distinct,
            shape or SHAPES,
            sizes,
            requests,
            data,
            use=use,
            sample_spread=sample_spread,
        )
    elif (
        shape or min_tasks or max_tasks or requests or use or (data, sample_spread) != (None, None)
    ):
        raise InvalidInputError(
            "--shape, --min-tasks, --max-tasks, --requests, --use, --sample-spread and --data "
            "do not go with files"
        )
    else:
        arrivals = trace_of_files(out, steps, count, seed, files)
    tasks = sum(len(arrival.workflow.ids) for arrival in arrivals)
    hours = arrivals[-1].at / 3600
    typer.echo(f"{shown(out)}: {count:,} workflows, {tasks:,} tasks, over {hours:,.1f} hours")


@options.with_conditions
def simulate(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="A CSV of `arrival` and `workflow`, a pool's trace, or any number of Nextflow's "
            "traces, finished Argo Workflows and folders of them."
        ),
    ],
    fleet: options.TraceFleet = None,
    policy: Annotated[SimulatedPolicy, typer.Option(help="Who picks machines.")] = "actor",
    model: Annotated[
        Path | None, typer.Option(help="The actor's weights.", show_default="the shipped ones")
    ] = None,
    dispatch: options.DispatchMode = DEFAULTS.dispatch,
    order: options.TaskOrder = "rank",
    templates: options.TemplatePaths = None,
    as_json: options.AsJson = False,
    *,
    settings: dict[str, Any],
    disturbances: "Disturbances",
) -> None:
    """Play a trace on a simulated fleet, in this process."""
    from flowtime_formats.fleets import read_roster_for
    from flowtime_formats.traces.files import read_limits, read_traces
    from flowtime_formats.workflows.template_files import read_templates
    from flowtime_model.actor import load_actor
    from flowtime_planner.policy import BASELINES, RULES
    from flowtime_simulator.orchestrator import Orchestrator
    from flowtime_simulator.simulation import LocalScheduler

    if model and policy != "actor":
        raise InvalidInputError(f"--model is for --policy actor; {policy} has no weights")
    roster = read_roster_for(files[0], fleet)
    machines, disturbances = roster.machines, disturbances.on(roster)
    arrivals, observed = read_traces(files, read_templates(templates), machines)
    settings["limits"] = read_limits(files[0]) | settings.get("limits", {})
    chooser = load_actor(model) if policy == "actor" else (RULES | BASELINES)[policy]
    scheduler = LocalScheduler(chooser, dispatch, order, settings=settings)
    with progress("Simulating", len(arrivals)) as advance:
        result = Orchestrator(arrivals, machines, scheduler, disturbances, on_arrival=advance).run()
    show_result(result, policy, as_json, [one.flowtime or 0.0 for one in observed])


@options.with_conditions
def replay(
    trace: options.TraceFile,
    fleet: options.TraceFleet = None,
    policy: Annotated[PolicyName, typer.Option(help="Who picks machines.")] = "actor",
    dispatch: options.DispatchMode = DEFAULTS.dispatch,
    order: options.TaskOrder = "rank",
    learning: Annotated[
        bool, typer.Option("--learning", help="Let the worker train the actor.")
    ] = False,
    url: options.Url = options.LOCAL_URL,
    token: options.Token = None,
    keep_pool: Annotated[
        bool, typer.Option("--keep-pool", help="Leave the pool in the service afterwards.")
    ] = False,
    as_json: options.AsJson = False,
    *,
    settings: dict[str, Any],
    disturbances: "Disturbances",
) -> None:
    """Play a trace against a running service, in a new pool on a manual clock."""
    from flowtime_client import Client
    from flowtime_formats.fleets import read_roster_for
    from flowtime_formats.traces.files import read_limits, read_traces
    from flowtime_simulator.orchestrator import Orchestrator
    from flowtime_simulator.replay import RemoteScheduler, scratch_pool

    roster = read_roster_for(trace, fleet)
    machines, disturbances = roster.machines, disturbances.on(roster)
    arrivals, _ = read_traces([trace], fleet=machines)
    settings["limits"] = read_limits(trace) | settings.get("limits", {})
    with Client(url, token=token) as client:
        client.wait_until_ready(_READY_SECONDS)
        with scratch_pool(client, keep_pool) as pool:
            if keep_pool:
                typer.echo(f"Replaying in the pool {pool.id}", err=True)
            pool.configure(
                policy=policy, dispatch=dispatch, order=order, learning=learning, **settings
            )
            with progress("Replaying", len(arrivals)) as advance:
                result = Orchestrator(
                    arrivals, machines, RemoteScheduler(pool), disturbances, on_arrival=advance
                ).run()
    show_result(result, policy, as_json, pool=pool.id)


def _rate_step(text: str) -> tuple[float, float]:
    second, _, rate = text.partition("=")
    try:
        return float(second), float(rate)
    except ValueError:
        raise InvalidInputError(f"--rate-from {quoted(text)} must look like 7200=48") from None


def _sizes(least: int | None, most: int | None) -> range:
    """Give the range of sizes. A default bound moves if the other one would cross it."""
    from flowtime_simulator.generator.workflows import SIZES

    least = least or min(SIZES[0], most or SIZES[0])
    most = most or max(SIZES[-1], least)
    if least > most:
        raise InvalidInputError(f"--min-tasks {least} is above --max-tasks {most}")
    return range(least, most + 1)
