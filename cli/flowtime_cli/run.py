"""`flowtime run`: its options, its signals, and what it says at the end."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtime_cli.options import AsJson, Token
from flowtime_cli.printing import counted, duration, say, show_json
from flowtime_cli.workflows import Deadline, MaxRunning, Preemptible, Priority, given_controls
from flowtime_core.errors import FlowtimeError, quoted

if TYPE_CHECKING:
    from flowtime_cli.file_run import Report

_STOP_SECONDS = 15.0
_FAILURES_SHOWN = 10


def run(
    file: Annotated[
        Path, typer.Argument(help="A native workflow, in YAML or JSON, whose tasks have commands.")
    ],
    dask: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler. Without one, this computer."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(envvar="FLOWTIME_URL", help="The service. Without one, a private one."),
    ] = None,
    token: Token = None,
    pool: Annotated[str, typer.Option(help="The pool. It is made if it is missing.")] = "commands",
    logs: Annotated[
        Path | None,
        typer.Option(help="The folder for the tasks' output: a new one under flowtime-logs."),
    ] = None,
    group: Annotated[str | None, typer.Option(help="Whose share of the pool it uses.")] = None,
    priority: Priority = None,
    deadline: Deadline = None,
    max_running: MaxRunning = None,
    preemptible: Preemptible = None,
    as_json: AsJson = False,
) -> None:
    """Run a workflow's commands, here or on a Dask cluster. The options override the file."""
    from flowtime_cli.runnable import read_runnable

    options = given_controls(priority, deadline, max_running, preemptible, None)
    runnable = read_runnable(file, options | ({} if group is None else {"group": group}))
    if not find_spec("distributed"):
        raise FlowtimeError('`flowtime run` needs Dask: in a clone, pip install ".[dask]"')
    from flowtime_cli.file_run import FileRun
    from flowtime_client.commands import connect

    with connect(url=url, token=token, pool=pool, dask=dask, say=partial(say, err=True)) as site:
        file_run = FileRun(site, runnable, logs)
        with _stopping_on_signals(file_run.cancel) as received:
            report = file_run.run_to_end()
            if as_json:
                show_json(report)
            _tell(report, as_json)
    if report.state != "finished":
        raise typer.Exit(128 + received[0] if received else 1)


@contextmanager
def _stopping_on_signals(cancel: Callable[[], None]) -> Iterator[list[int]]:
    """Cancel on the first signal. Exit on a second, or if the service or a worker does not answer.

    That leaves nothing running either, since a command is stopped when its run has gone.
    """
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if received:
            os._exit(128 + number)
        received.append(number)
        cancel()
        timer = threading.Timer(_STOP_SECONDS, os._exit, [128 + number])
        timer.daemon = True
        timer.start()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _tell(report: "Report", as_json: bool) -> None:
    failed = [task for task in report.tasks if task.state == "failed"]
    finished = sum(task.state == "finished" for task in report.tasks)
    tally = f"{finished:,} of {counted(len(report.tasks), 'task')} finished"
    if report.state == "finished":
        say(f"{report.id} finished in {duration(report.seconds)}: {tally}", err=as_json)
        return
    failed.sort(key=lambda task: task.allow_failure)
    for task in failed[:_FAILURES_SHOWN]:
        say(f"flowtime: task {quoted(task.id, 300)} failed: {task.detail}", err=True)
        for line in task.tail.splitlines():
            say(f"  | {line.expandtabs()}", err=True)
        say(f"  Its log is {task.log}", err=True)
    if more := failed[_FAILURES_SHOWN:]:
        say(f"flowtime: {counted(len(more), 'more task')} failed; --json has them all", err=True)
    by = f" by {report.ended_by}" if report.ended_by else ""
    ending = "failed" if report.state == "failed" else f"was cancelled{by}"
    say(f"flowtime: {report.id} {ending}: {tally}", err=True)
