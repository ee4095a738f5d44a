"""Prints replies, progress and results. Control characters are escaped before printing."""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import TYPE_CHECKING

import msgspec
import typer

from flowtime_core.errors import plain, quoted

if TYPE_CHECKING:
    from flowtime_simulator.results import Cause, Result

CAUSES: dict["Cause", str] = {
    "failed": "failed: a task ran out of attempts, or lost its machine too often",
    "hung": "stuck on or behind a hung machine, which only --task-timeout frees",
    "no_match": "with a task that no machine can run or no limit admits",
    "running": "still running when the trace was taken",
}
_NAMED = 10
_LOG_EVERY = 20.0  # seconds
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def say(text: str, *, err: bool = False) -> None:
    typer.echo(plain(text), err=err)


def show_json(reply: object) -> None:
    typer.echo(json.dumps(msgspec.to_builtins(reply)))


def show_rows(rows: Sequence[Sequence[str]]) -> None:
    from rich.cells import cell_len

    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pairs = zip(row, widths, strict=True)
        typer.echo("  ".join(cell + " " * (most - cell_len(cell)) for cell, most in pairs).rstrip())


def show_table(records: Sequence[Mapping[str, str | None]], if_empty: str) -> None:
    """Print records as a table. A column that is empty in every record is left out."""
    if not records:
        say(if_empty)
        return
    names = [name for name in records[0] if any(record[name] for record in records)]
    show_rows([names, *([record[name] or "-" for name in names] for record in records)])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(0.0, seconds):.1f}s"
    (large, size), (small, part) = next(
        two for two in itertools.pairwise(_UNITS) if seconds >= two[0][1]
    )
    return f"{seconds // size:,.0f}{large}{seconds % size // part:02.0f}{small}"


def amount(number: float) -> str:
    """Format an amount. A large one is taken for bytes, and written as Kubernetes does."""
    power = min(max(0, int(number).bit_length() - 1) // 10, 5)
    return f"{number:g}" if power < 2 else f"{number / 1024**power:.4g}{' KMGTP'[power]}i"


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in by_name.items() if count) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], object]]:
    """Show a bar, or a line now and then in a log. Call the yielded function after each step."""
    if not sys.stderr.isatty():
        yield _logged_steps(what, total).__next__
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)


def _logged_steps(what: str, total: int) -> Iterator[None]:
    due = time.monotonic() + _LOG_EVERY  # from the first step, which may have waited to compile
    for done in itertools.count(1):
        if done < total and time.monotonic() >= due:
            typer.echo(f"{what}: {done / total:.0%}", err=True)
            due = time.monotonic() + _LOG_EVERY
        yield


def money(cost: float) -> str:
    return f"{cost:,.{2 if cost >= 1 else 6}f}"


def show_result(
    result: "Result", policy: str, as_json: bool, observed: Sequence[float] = (), **more: object
) -> None:
    """`observed` are the flowtimes that the workflows really had, if they are from a history."""
    for other in sorted(result.deciders.keys() - {policy}):
        typer.echo(f"{quoted(other)} made decisions in place of {quoted(policy)}", err=True)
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
    if observed:
        more["observed"] = {"mean_flowtime": fmean(observed), "flowtimes": observed}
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
    if observed:
        times["Observed mean flowtime"] = fmean(observed)
    rows = {
        "Workflows finished": f"{finished:,} of {total:,}",
        **{name: f"{seconds:,.2f} s" for name, seconds in times.items()},
        **({"Cost": money(result.cost)} if result.cost else {}),
        **({"Bill": money(result.bill)} if result.bill else {}),
        **({"Killed for memory": f"{result.kills:,}"} if result.kills else {}),
        "Decisions": f"{result.decisions:,} in {result.seconds:,.2f} s",
    }
    show_rows(list(rows.items()))
