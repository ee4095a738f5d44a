"""`flowtime submit`, `workflows`, `change`, `cancel` and `retry`."""

import time
from collections import Counter
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import typer

from flowtime_cli.options import AsJson, Connection, TemplatePaths, with_connection
from flowtime_cli.printing import counted, counts, duration, money, say, show_json, show_table
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.controls import Controls

if TYPE_CHECKING:
    from flowtime_client import Pool
    from flowtime_client.api.workflows import SubmitReply, WorkflowStatus, WorkflowSummary

FORECAST_FIELDS = ("expected_finish", "latest_finish", "guessed_runtimes")

WorkflowId = Annotated[
    str, typer.Argument(metavar="WORKFLOW", help="A workflow's id, with or without its @suffix.")
]
Watch = Annotated[
    bool, typer.Option("--watch", help="Wait for its end, and fail unless it finishes.")
]
Timeout = Annotated[
    float | None, typer.Option(min=0, help="Watch for this many seconds at most. Implies --watch.")
]
Priority = Annotated[int | None, typer.Option(help="Higher goes first.")]
Deadline = Annotated[float | None, typer.Option(help="Seconds after submission.")]
MaxRunning = Annotated[int | None, typer.Option(help="The most tasks that run at once.")]
Preemptible = Annotated[
    bool | None, typer.Option(help="Whether its tasks may be stopped for a higher priority.")
]
Lease = Annotated[
    float | None, typer.Option(help="Cancel it after this many seconds with no call that names it.")
]

_REMOVABLE = ("deadline", "max_running", "lease")
_NAMED = 5
_POLL_SECONDS = 0.5
_LONGEST_OUTAGE = 300.0


@with_connection
def submit(
    file: Annotated[
        Path, typer.Argument(help="Native JSON or YAML, Pegasus DAX or YAML, WfFormat, or Argo.")
    ],
    connection: Connection,
    id: Annotated[
        str | None, typer.Option(help="The same id and file again start nothing new.")
    ] = None,
    templates: TemplatePaths = None,
    group: Annotated[str | None, typer.Option(help="Whose share of the pool it uses.")] = None,
    priority: Priority = None,
    deadline: Deadline = None,
    max_running: MaxRunning = None,
    preemptible: Preemptible = None,
    lease: Lease = None,
    watch: Watch = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Submit a workflow file. The options override what the file says."""
    options = given_controls(priority, deadline, max_running, preemptible, lease)
    with connection as pool:
        sent = _send(pool, file, templates, {"id": id, "group": group, **options})
        for warning in sent.warnings:
            say(warning, err=True)
        tasks = counted(sent.tasks, "task")
        news = f"{sent.id}: {tasks}, critical path {duration(sent.critical_path)}"
        if sent.state != "running":
            news = f"{sent.id} is already {sent.state}; nothing new was started"
        _follow(pool, msgspec.to_builtins(sent), news, watch, timeout, as_json)


@with_connection
def workflows(
    connection: Connection,
    state: Annotated[
        Literal["running", "finished", "failed", "cancelled"] | None,
        typer.Option(help="Only those in this state."),
    ] = None,
    group: Annotated[str | None, typer.Option(help="Only those of this group.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Only the latest so many.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List a pool's workflows, the newest last."""
    with connection as pool:
        every, now = list(pool.workflows(state=state, group=group)), pool.status().now
    latest = every[-limit:]
    if as_json:
        show_json({"workflows": latest, "total": len(every)})
        return
    owner = "The pool" if group is None else f"Group {quoted(group)}"
    none = f"{owner} has no {state} workflows." if state else f"{owner} has no workflows."
    show_table([_row(one, now) for one in latest], none)
    if len(latest) < len(every):
        say(f"The latest {len(latest):,} of {len(every):,}; --limit shows more.", err=True)


@with_connection
def change(
    id: WorkflowId,
    connection: Connection,
    priority: Priority = None,
    deadline: Deadline = None,
    max_running: MaxRunning = None,
    preemptible: Preemptible = None,
    lease: Lease = None,
    as_json: AsJson = False,
) -> None:
    """Change a running workflow. A 0 removes its deadline, its --max-running or its lease."""
    changes = given_controls(priority, deadline, max_running, preemptible, lease)
    changes |= {name: None for name in _REMOVABLE if changes.get(name) == 0}
    with connection as pool:
        id = find_workflow(pool, id).id
        now = msgspec.structs.asdict(pool.change_workflow(id, **changes))
    if as_json:
        show_json({"id": id, **now})
        return
    shown = [f"priority {now['priority']}"]
    shown += [f"{name} {duration(now[name])}" for name in ("deadline", "lease") if now[name]]
    shown += [f"at most {now['max_running']:,} running"] if now["max_running"] else []
    say(f"{id}: {', '.join(shown + ['preemptible'] * now['preemptible'])}")


def find_workflow(pool: "Pool", text: str, *, by_prefix: bool = False) -> "WorkflowStatus":
    """Find the workflow with this id, or else the only one whose id is that with an @suffix.

    Any other prefix will do only for reading: `cancel run-1` must never cancel `run-12`.
    """
    from flowtime_client import NotFoundError

    try:
        return pool.workflow(text)
    except NotFoundError as error:
        if error.code != "workflow_not_found":
            raise
        if not (ids := [one.id for one in pool.workflows() if one.id.startswith(text)]):
            raise
    matches = [id for id in ids if id.rpartition("@")[0] == text] or (ids if by_prefix else [])
    if len(matches) == 1:
        return pool.workflow(matches[0])
    latest = ", ".join(ids[-_NAMED:]) + (f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else "")
    raise InvalidInputError(f"no workflow has the id {quoted(text)}; these begin so: {latest}")


def given_controls(*values: object) -> dict[str, Any]:
    """Name the options that were given. They come in the order of the fields of `Controls`."""
    named = zip(Controls.__struct_fields__, values, strict=True)
    return {name: value for name, value in named if value is not None}


@with_connection
def cancel(id: WorkflowId, connection: Connection, as_json: AsJson = False) -> None:
    """Cancel a workflow. One that has ended stays as it is."""
    with connection as pool:
        found = find_workflow(pool, id)
        id, was = found.id, found.state
        revoked = pool.cancel(id)
    if as_json:
        show_json({"id": id, "state": "cancelled" if was == "running" else was, "revoked": revoked})
    elif was == "running":
        say(f"{id} is cancelled; {counted(len(revoked), 'assignment')} revoked")
    else:
        say(f"{id} had already ended: it is {was}")


@with_connection
def retry(
    id: WorkflowId,
    connection: Connection,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=AMOUNT", help="A new request for the failed tasks: memory=8Gi."),
    ] = None,
    watch: Watch = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Run an ended workflow's failed and cancelled tasks again."""
    with connection as pool:
        found = find_workflow(pool, id)
        id = found.id
        extent = pool.retry(id, _with_resources(found, resource) if resource else ())
        _follow(
            pool, msgspec.to_builtins(extent), f"{id} is {extent.state}", watch, timeout, as_json
        )


def _with_resources(workflow: "WorkflowStatus", options: list[str]) -> list[dict[str, Any]]:
    """Make the changes that give each failed task these amounts, and keep its other resources."""
    amounts = {}
    for option in options:
        name, _, amount = option.rpartition("=")
        if not name:
            raise InvalidInputError(f"--resource {quoted(option)} must be like memory=8Gi")
        amounts[name] = amount
    failed = [task for task in workflow.tasks if task.state == "failed"]
    if not failed:
        raise InvalidInputError(f"{workflow.id} has no failed task for --resource to change")
    return [{"id": task.id, "resources": {**task.resources, **amounts}} for task in failed]


def _send(
    pool: "Pool", file: Path, templates: list[Path] | None, options: dict[str, Any]
) -> "SubmitReply":
    from flowtime_client import InvalidInputError as Refusal
    from flowtime_formats.documents.text import UnknownFormatError, located, read_bytes, shown
    from flowtime_formats.workflows.job_shop import read_job_shop
    from flowtime_formats.workflows.template_files import bundle, read_templates

    library = read_templates(templates)
    with located(shown(file)):
        content = bundle(read_bytes(file), library)
        try:
            return pool.submit_file(content, **options)
        except Refusal as refusal:
            if refusal.code == UnknownFormatError.code:
                with suppress(UnknownFormatError):
                    read_job_shop(content)
                    raise InvalidInputError(
                        "a job shop is several workflows with machines of their own, "
                        "so it cannot be submitted"
                    ) from None
            raise InvalidInputError(refusal.detail, code=refusal.code) from None


def _follow(
    pool: "Pool",
    reply: dict[str, Any],
    news: str,
    watch: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Print that a workflow has started. If it is watched, wait and print how it ended."""
    is_watched = watch or timeout is not None
    if is_watched or not as_json:
        say(news, err=as_json)
    if not is_watched:
        if as_json:
            show_json(reply)
        return
    last = _watch(pool, reply["id"], inf if timeout is None else timeout)
    if as_json:
        show_json(reply | {"state": last.state, "flowtime": last.flowtime})
    elif last.flowtime is not None:
        say(f"{last.id} finished in {duration(last.flowtime)}")
    if last.state != "finished":
        outcome = "is still running" if last.state == "running" else f"has ended as {last.state}"
        say(f"flowtime: {last.id} {outcome}; `flowtime why` says more", err=True)
        raise typer.Exit(1)


def _watch(pool: "Pool", id: str, seconds: float) -> "WorkflowStatus":
    """Poll until the workflow ends or the time is up, even through a restart of the service."""
    from flowtime_client import UnavailableError

    heard_at, said = time.monotonic(), ""
    deadline = heard_at + seconds
    while True:
        asked_at = time.monotonic()
        try:
            workflow = pool.workflow(id)
            progress = _progress(workflow)
            left = time_left(workflow, pool.status().now) if progress != said else None
        except UnavailableError:
            if time.monotonic() >= min(deadline, heard_at + _LONGEST_OUTAGE):
                raise
            continue
        heard_at = time.monotonic()
        if progress != said:
            say(f"Tasks: {(said := progress)}" + (f"; ends in {left}" if left else ""), err=True)
        if workflow.state != "running" or heard_at >= deadline:
            return workflow
        # A large workflow is asked for less often, so that watching it loads the service little.
        time.sleep(min(_POLL_SECONDS + 10 * min(heard_at - asked_at, 6), deadline - heard_at))


def _progress(workflow: "WorkflowStatus") -> str:
    states = Counter(task.reason or task.state for task in workflow.tasks)
    states["ready"] += states.pop("limit", 0)
    return counts(dict(sorted(states.items())))


def time_left(workflow: "WorkflowSummary", now: float) -> str | None:
    """Give the range from the expected end to the latest, and say if it rests on guesses."""
    if workflow.expected_finish is None:
        return None
    ends = (workflow.expected_finish, workflow.latest_finish or workflow.expected_finish)
    span = " to ".join(dict.fromkeys(duration(end - now) for end in ends))
    return f"{span} (a guess)" if workflow.guessed_runtimes else span


def _deadline(workflow: "WorkflowSummary") -> str | None:
    warning = ", late" if workflow.late else ", at risk" if workflow.at_risk else ""
    return None if workflow.deadline is None else duration(workflow.deadline) + warning


def _row(workflow: "WorkflowSummary", now: float) -> dict[str, str | None]:
    return {
        "WORKFLOW": workflow.id,
        "STATE": "open" if workflow.open and workflow.state == "running" else workflow.state,
        "TASKS": f"{workflow.task_count:,}",
        "AGE": duration(now - workflow.submitted_at),
        "FLOWTIME": None if workflow.flowtime is None else duration(workflow.flowtime),
        "ENDS IN": time_left(workflow, now),
        "DEADLINE": _deadline(workflow),
        "PRIORITY": str(workflow.priority) if workflow.priority else None,
        "GROUP": workflow.group,
        "SUBMITTED BY": workflow.submitted_by,
        "ENDED BY": workflow.ended_by,
        "TYPE": workflow.type,
        "COST": money(workflow.cost) if workflow.cost else None,
    }
