"""`flowtime train`."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from flowtime_cli.options import in_panel
from flowtime_core.errors import InvalidInputError
from flowtime_core.records.settings import Dispatch, Order
from flowtime_formats.documents.text import shown, writing

if TYPE_CHECKING:
    from flowtime_model.training.recipe import Recipe
    from flowtime_model.training.workloads import Workload

_RECIPE, _WORKLOAD, _RUNNING = "How to learn", "What to learn on", "Where to run"


def train(
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Workflow files to learn on, or a history's files and folders. "
            "Without any, workflows are generated."
        ),
    ] = None,
    start: Annotated[
        Path | None, in_panel(_RECIPE, "A model file to start from, or `shipped`.", "--from")
    ] = None,
    recipe: Annotated[
        str | None,
        in_panel(_RECIPE, "A TOML file, or quick, shipped, paper, makespan-ppo or makespan-dqn."),
    ] = None,
    stage: Annotated[
        list[str] | None,
        in_panel(
            _RECIPE,
            "imitate, evolve, ppo, dqn or calibrate, in place of the recipe's. Repeatable.",
            metavar="KIND[:NAME=VALUE,...]",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        in_panel(
            _RECIPE, "Any setting, wherever it is. Repeatable.", "--set", metavar="NAME=VALUE"
        ),
    ] = None,
    seed: Annotated[int | None, in_panel(_RECIPE, "The same seed gives the same model.")] = None,
    objective: Annotated[
        Literal["flowtime", "makespan"] | None, in_panel(_RECIPE, "What to lower.")
    ] = None,
    teacher: Annotated[str | None, in_panel(_RECIPE, "A rule or a model file to imitate.")] = None,
    reward: Annotated[
        Literal["dense", "completion"] | None, in_panel(_RECIPE, "For PPO and DQN.")
    ] = None,
    trace: Annotated[Path | None, in_panel(_WORKLOAD, "A trace, in place of files.")] = None,
    fleet: Annotated[
        str | None, in_panel(_WORKLOAD, "A CSV, or TxN, like 6x4.", metavar="FLEET")
    ] = None,
    rate: Annotated[float | None, in_panel(_WORKLOAD, "Arrivals an hour.")] = None,
    dispatch: Annotated[Dispatch | None, in_panel(_WORKLOAD, "The pool's dispatch.")] = None,
    order: Annotated[Order, in_panel(_WORKLOAD, "The pool's order of ready tasks.")] = "rank",
    run_dir: Annotated[
        Path | None, in_panel(_RUNNING, "For checkpoints, log and plot.", show_default="OUT.run")
    ] = None,
    restart: Annotated[
        bool, in_panel(_RUNNING, "Discard the folder's work where it does not fit.", "--restart")
    ] = False,
    workers: Annotated[int, in_panel(_RUNNING, "Local processes.", min=1, max=1024)] = 1,
    dask: Annotated[str | None, in_panel(_RUNNING, "A Dask scheduler.", metavar="ADDRESS")] = None,
) -> None:
    """Train an actor. Give the same command again to resume it."""
    from flowtime_model.executors import open_executor
    from flowtime_model.model_file import read_model, write_model
    from flowtime_model.training.progress import against_rules, show_row
    from flowtime_model.training.recipe import parse_pairs
    from flowtime_model.training.run import Run
    from flowtime_model.training.run_folder import RunFolder

    named = {"seed": seed, "objective": objective, "teacher": teacher, "reward": reward}
    given = parse_pairs(changes or ()) | {k: v for k, v in named.items() if v is not None}
    plan = _recipe(recipe, stage, "teacher" in given).changed(given)
    workload = _workload(files or [], trace, fleet, rate, dispatch, order)
    first = None if start is None else read_model(start)
    if rate is not None and plan.settings.objective == "makespan":
        raise InvalidInputError("--rate has no use for a makespan, whose workflows arrive together")
    teachers = [getattr(each, "teacher", None) for each in plan.stages]
    _check_out(out, [*(files or ()), trace, fleet, recipe, start, *teachers])
    folder = RunFolder(run_dir or out.with_name(out.name + ".run"))
    with open_executor(workers, dask) as executor:
        run = Run(plan, workload, first, folder, executor, show_row)
        try:
            model = run.train(restart)
        except KeyboardInterrupt:
            typer.echo("\nStopped. Give the same command again to resume.", err=True)
            raise typer.Exit(130) from None
        write_model(out, model)
        result = against_rules(run.validation.cost(model), run.validation.baselines)
    typer.echo(f"{shown(out)}: {plan.settings.objective} on validation {result}")
    typer.echo(f"The log, the learning curve and each stage's model are in {shown(folder.path)}")


def _recipe(name: str | None, stages: list[str] | None, has_teacher: bool) -> "Recipe":
    from flowtime_model.training.recipe import Recipe, RunSettings, parse_stages, read_recipe
    from flowtime_model.training.stages import Imitate

    if stages:
        return Recipe(read_recipe(name).settings if name else RunSettings(), parse_stages(stages))
    recipe = read_recipe(name or "quick")
    if name or not has_teacher:
        return recipe
    return Recipe(recipe.settings, [Imitate(rounds=3, graph=False), *recipe.stages])


def _workload(
    files: list[Path],
    trace: Path | None,
    fleet: str | None,
    rate: float | None,
    dispatch: Dispatch | None,
    order: Order,
) -> "Workload":
    from flowtime_formats.fleets import own_fleet, read_fleet, read_roster_for
    from flowtime_formats.history.files import is_history
    from flowtime_formats.traces.files import read_traces
    from flowtime_formats.workflows.detect import read_workflow_file
    from flowtime_model.training.workloads import SHORTEST_TRACE, Workload, with_trace

    if files and trace:
        raise InvalidInputError("give workflow files or --trace, not both")
    if trace and not fleet:
        fleet = own_fleet(trace)
    if not fleet and rate is not None:
        raise InvalidInputError("--rate needs --fleet, to say what the load falls on")
    if rate is not None and not 1e-6 <= rate < math.inf:
        raise InvalidInputError(f"--rate is {rate}; it must be a number above 0")
    machines = read_fleet(fleet) if fleet else []
    if fleet and trace:  # An autoscaled pool may have had few machines left when it was saved.
        machines = read_roster_for(trace, fleet).at_its_largest() or machines
    past = list(filter(is_history, files))
    runs = read_traces(past, fleet=machines)[0] if past else []
    workflows = [read_workflow_file(file).spec for file in files if file not in past]
    workflows += [run.workflow for run in runs]
    workload = Workload(workflows, (), machines, rate, dispatch, order)
    if fleet and rate is None and len(workflows) == len(runs) >= SHORTEST_TRACE:
        return with_trace(workload, runs)
    return with_trace(workload, read_traces([trace], fleet=machines)[0]) if trace else workload


def _check_out(out: Path, inputs: list[Path | str | None]) -> None:
    """Check before training that the output can be written."""
    with writing(out):
        if out.is_dir():
            raise InvalidInputError(f"--out {shown(out)} is a folder: name a file")
        if out.exists() and any(p and os.path.exists(p) and out.samefile(p) for p in inputs):
            raise InvalidInputError(f"--out would overwrite the input {shown(out)}")
        out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out.parent, os.W_OK):
        raise InvalidInputError(f"cannot write {shown(out)}: its folder is read-only")
