"""Columns of numbers. A column has one notation, which all its cells decide together."""

import re
from collections.abc import Sequence

from flowtime_core.errors import quoted
from flowtime_formats.spreadsheets.tables import Cell

_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u00a0\u2009\u202f\u2019](?=\d{3}(?!\d))")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+|\d++)(?:[{mark}]\d*+)?|[{mark}]\d++)"
        r"(?:[eE][+-]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}


def parse_numbers(cells: Sequence[Cell], delimiter: str, expected: str = "a number") -> list[float]:
    """Numbers with a decimal point or comma. `1.234` is refused where it could be either."""
    texts = [_SPACED_THOUSANDS.sub("", cell.text) for cell in cells]
    mark = _decimal_mark(cells, texts, expected) or ("," if delimiter == ";" else ".")
    other = _OTHER_MARK[mark]
    doubtful = [
        (cell, bool(_EITHER_MARK.fullmatch(text)))
        for cell, text in zip(cells, texts, strict=True)
        if other in text
    ]
    # One cell such as 1.234,5 proves that the other mark groups thousands.
    if doubtful and all(either for _, either in doubtful):
        cell = doubtful[0][0]
        whole, decimal = cell.text.replace(other, ""), cell.text.replace(other, mark)
        raise cell.error(f"is ambiguous; write {whole}, or {decimal} if it has decimals")
    return [float(text.replace(other, "").replace(mark, ".")) for text in texts]


def parse_mixed(cells: Sequence[Cell], delimiter: str) -> list[float | str]:
    """Read the cells that are numbers as `parse_numbers` does, and leave the others as text."""
    numeric = [cell for cell in cells if _marks(_SPACED_THOUSANDS.sub("", cell.text))]
    numbers = dict(zip(numeric, parse_numbers(numeric, delimiter), strict=True))
    return [numbers.get(cell, cell.text) for cell in cells]


def _marks(text: str) -> list[str]:
    """The decimal marks with which the text is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(text)]


def _decimal_mark(cells: Sequence[Cell], texts: Sequence[str], expected: str) -> str | None:
    """Find the decimal mark, if some cell is a number with only one of the two marks."""
    proofs: dict[str, Cell] = {}
    for cell, text in zip(cells, texts, strict=True):
        marks = _marks(text)
        if not marks:
            raise cell.error(f"is not {expected}")
        if len(marks) == 1:
            proofs.setdefault(marks[0], cell)
            if rival := proofs.get(_OTHER_MARK[marks[0]]):
                raise cell.error(
                    f"has another decimal mark than {quoted(rival.text)} on line {rival.line}"
                )
    return next(iter(proofs), None)
