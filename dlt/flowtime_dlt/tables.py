"""Answers and reports as tables for people."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flowtime_dlt.evaluation import Accuracy, Band, Evaluation
from flowtime_dlt.schema import Answer, Share

_ROWS_SHOWN = 50


def printable(text: str) -> str:
    """An id with its control characters spelled out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def in_send_order(answer: Answer) -> list[Share]:
    """The children in sending order, and then those that get no work."""
    position = {name: index for index, name in enumerate(answer.send_order)}
    return sorted(answer.children, key=lambda share: position.get(share.id, len(position)))


def print_answer(answer: Answer, load_gb: float) -> None:
    def amounts(fraction: float) -> list[str]:
        return [f"{fraction:.4g}", f"{fraction * load_gb:.4g}"]

    rows = [["root", *amounts(answer.root_fraction), "-", "-", f"{answer.t_star:.6g}"]]
    for share in in_send_order(answer)[:_ROWS_SHOWN]:
        times = (share.send_start, share.send_end, share.finish)
        cells = [f"{time:.6g}" if share.fraction else "-" for time in times]
        rows.append([printable(share.id), *amounts(share.fraction), *cells])
    _print_table(["processor", "fraction", "GB", "send start", "send end", "finish"], rows)
    if len(answer.children) > _ROWS_SHOWN:
        print(f"{len(answer.children) - _ROWS_SHOWN:,} more children: --json lists them all.")
    print(f"T* = {answer.t_star:.6g} s (exact)")
    caveat = "" if answer.prediction_in_range else " This input is outside its range."
    estimate = f"The network estimates {answer.predicted_t_star:.4g} s for the optimal order"
    print(f"{estimate}, an error of {answer.prediction_error:+.1%}.{caveat}")


def print_accuracy(accuracies: dict[str, Accuracy]) -> None:
    _print_table(
        ["trees", "samples", "R2", "MAPE", "p99", "MAE s", "RMSE s", "T* <= 0"],
        (
            [
                name,
                f"{each.samples:,}",
                f"{each.r2:.4f}",
                f"{each.mape_percent:.2f}%",
                f"{each.p99_percent:.1f}%",
                f"{each.mae_seconds:.1f}",
                f"{each.rmse_seconds:.1f}",
                f"{each.not_positive:,}",
            ]
            for name, each in accuracies.items()
        ),
    )


def print_report(report: Evaluation) -> None:
    print_accuracy({"uniform": report.uniform, "alike": report.alike})
    _print_bands("children", report.by_size)
    _print_bands("load in GB", report.by_load)
    _print_bands("heterogeneity (fastest / slowest)", report.by_heterogeneity)
    _print_table(
        ["feature", "importance (MAPE points added by shuffling)"],
        ([name, f"{added:.2f}"] for name, added in report.importance.items()),
    )


def _print_bands(title: str, bands: list[Band]) -> None:
    rows = (
        [one.band, f"{one.samples:,}", f"{one.mape_percent:.2f}%", f"{one.worst_percent:.1f}%"]
        for one in bands
    )
    _print_table([title, "samples", "MAPE", "worst"], rows)


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(headers[0], overflow="fold")
    for header in headers[1:]:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # As Text, so that an id is never read as markup.
    Console().print(table)
