"""`flowtime plan`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli import options
from flowtime_core.errors import InvalidInputError, quoted

if TYPE_CHECKING:
    from flowtime_core.records.machine_spec import MachineSpec
    from flowtime_core.records.workflow_spec import WorkflowSpec
    from flowtime_planner.policy import Planner

_FLEET = "6x4"


def plan(
    files: Annotated[list[Path], typer.Argument(help="Workflow files, or flexible job shops.")],
    fleet: Annotated[
        str | None,
        typer.Option(
            metavar="FLEET", help=options.FLEET_HELP, show_default=f"a job shop's own; {_FLEET}"
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            help="What to look ahead from: a rule, `actor` or a model file.",
            show_default="the better of slack and heft",
        ),
    ] = None,
    as_json: options.AsJson = False,
    gantt: Annotated[
        Path | None, typer.Option(help="Draw the schedule: a .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Schedule one batch, so that its last task ends as early as possible."""
    if gantt:
        from flowtime_simulator import plots

        plots.check_output_path(gantt)
    names, workflows, machines = _read(files, fleet)

    from flowtime_formats.traces.arrivals import Arrival
    from flowtime_model.batch.bound import least_makespan
    from flowtime_model.batch.search import plan_batch
    from flowtime_simulator.results import Result, lower_bound

    trace = [Arrival(0.0, workflow) for workflow in workflows]
    makespan, spans, deciders = plan_batch(workflows, machines, _planners(policy))
    least = least_makespan(trace, machines)
    schedule = [
        {"workflow": names[number], "task": workflows[number].ids[task], "machine": machine}
        | {"start": start, "finish": finish}
        for machine, number, task, start, finish in sorted(spans, key=lambda span: span.start)
    ]
    found = f"makespan {makespan:,.1f} s, lower bound {least:,.1f} s, from {' and '.join(deciders)}"
    if as_json:
        about = {"makespan": makespan, "lower_bound": least, "policies": deciders}
        typer.echo(json.dumps(about | {"schedule": schedule}))
    else:
        for row in schedule:
            place = "  ".join(quoted(row[name], 300) for name in ("machine", "workflow", "task"))
            typer.echo(f"{row['start']:>10,.1f} {row['finish']:>10,.1f}  {place}")
        typer.echo(found.capitalize())
    if gantt:
        ends = [0.0] * len(workflows)
        for span in spans:
            ends[span.workflow] = max(ends[span.workflow], span.finish)
        result = Result(ends, makespan, lower_bound(trace, machines), {}, 0.0, spans)
        plots.draw_gantt(found.capitalize(), {"Workflows": result}, trace, machines, gantt)


def _read(
    files: list[Path], fleet: str | None
) -> "tuple[list[str], list[WorkflowSpec], list[MachineSpec]]":
    from flowtime_core.state.fleet import Fleet
    from flowtime_core.state.holdings import why_never
    from flowtime_formats.documents.text import UnknownFormatError, shown
    from flowtime_formats.fleets import read_fleet
    from flowtime_formats.workflows.detect import read_with_warnings
    from flowtime_formats.workflows.job_shop import read_job_shop_file

    names, workflows = [], []
    own: dict[str, MachineSpec] = {}
    for file in files:
        try:
            jobs, machines = read_job_shop_file(file)
            own |= {machine.id: machine for machine in machines}
            names += [f"{shown(file)}: job {number + 1}" for number in range(len(jobs))]
            workflows += jobs
        except UnknownFormatError:
            workflows.append(read_with_warnings(file))
            names.append(shown(file))
    machines = list(own.values()) if own and fleet is None else read_fleet(fleet or _FLEET)
    index = Fleet((machine, True) for machine in machines)
    for name, spec in zip(names, workflows, strict=True):
        for id, runtime, profile in zip(
            spec.ids, spec.nominal_runtimes, spec.profiles, strict=True
        ):
            lack = index.mismatch(profile) or why_never(profile.holds, {})
            if lack := "it has no runtime" if runtime is None else lack:
                raise InvalidInputError(f"{name}: task {quoted(id)} cannot be planned: {lack}")
    return names, workflows, machines


def _planners(policy: str | None) -> "list[Planner]":
    from flowtime_model.actor import load_actor
    from flowtime_planner.policy import RULES

    if policy is None:
        return [RULES["slack"], RULES["heft"]]
    if policy in RULES:
        return [RULES[policy]]
    if policy != "actor" and not os.path.exists(policy):
        raise InvalidInputError(
            f"the policy {quoted(policy, 300)} is neither a model file nor one of actor, "
            + ", ".join(RULES)
        )
    return [load_actor(None if policy == "actor" else Path(policy))]
