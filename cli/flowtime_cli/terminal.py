"""What a run shows: its progress, and then its result."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from flowtime_core.errors import quoted

if TYPE_CHECKING:
    from flowtime_simulator.results import Cause, Result

CAUSES: dict["Cause", str] = {
    "failed": "failed: a task ran out of attempts, or lost its machine too often",
    "hung": "stuck on or behind a hung machine, which only --task-timeout frees",
    "no_match": "with a task that no machine can run",
    "running": "still running when the trace was taken",
}
_NAMED = 10


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], object]]:
    """A bar on standard error, if that is a terminal. Call what it gives after each step."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)


def warn_of_fallbacks(policy: str, deciders: Iterable[str]) -> None:
    for other in sorted(set(deciders) - {policy}):
        typer.echo(f"{quoted(other)} made decisions in place of {quoted(policy)}", err=True)


def money(cost: float) -> str:
    return f"{cost:,.{2 if cost >= 1 else 6}f}"


def show_result(result: "Result", as_json: bool, **more: object) -> None:
    finished, total = len(result.finished), len(result.flowtimes)
    if finished < total:
        typer.echo(
            f"{total - finished:,} of {total:,} workflows did not finish, and are not in the mean",
            err=True,
        )
    for cause, places in result.unfinished.items():
        some = ", ".join(str(place + 1) for place in places[:_NAMED])
        more_of = ", ..." if len(places) > _NAMED else ""
        typer.echo(f"  {len(places):,} {CAUSES[cause]} (in the trace: {some}{more_of})", err=True)
    if as_json:
        typer.echo(json.dumps(result.summary() | more))
        return
    times = {"Makespan": result.makespan}
    if finished:
        times = {
            "Mean flowtime": result.mean_flowtime,
            "95th percentile": result.percentile(95),
            "Worst flowtime": result.percentile(100),
            "Lower bound": result.lower_bound,
            **times,
        }
    rows = {
        "Workflows finished": f"{finished:,} of {total:,}",
        **{name: f"{seconds:,.2f} s" for name, seconds in times.items()},
        **({"Cost": money(result.cost)} if result.cost else {}),
        "Decisions": f"{result.decisions:,} in {result.seconds:,.2f} s",
    }
    for name, value in rows.items():
        typer.echo(f"{name:<20}{value}")
