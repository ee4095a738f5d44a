"""Prints results as Markdown tables, which can be pasted into the docs."""

from collections.abc import Iterable, Sequence


def print_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as it is made. A float is shown with one decimal."""
    print(f"{caption}\n\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        cells = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
