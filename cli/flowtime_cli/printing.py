"""Prints replies for a terminal. Control characters are escaped before printing."""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec
import typer

from flowtime_core.errors import plain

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
    """A column in which no record has anything is left out."""
    if not records:
        say(if_empty)
        return
    names = [name for name in records[0] if any(record[name] for record in records)]
    show_rows([names, *([record[name] or "-" for name in names] for record in records)])


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(0.0, seconds):.1f}s"
    (large, size), (small, part) = next(two for two in pairwise(_UNITS) if seconds >= two[0][1])
    return f"{seconds // size:,.0f}{large}{seconds % size // part:02.0f}{small}"


def amount(number: float) -> str:
    """Large ones are bytes, and are written as Kubernetes does."""
    power = min(max(0, int(number).bit_length() - 1) // 10, 5)
    return f"{number:g}" if power < 2 else f"{number / 1024**power:.4g}{' KMGTP'[power]}i"


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in by_name.items() if count) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
