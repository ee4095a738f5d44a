"""How much time and memory Flowtime takes. Keep the machine otherwise idle."""

from typing import NamedTuple


class Line(NamedTuple):
    """One row of the table that `python -m benchmarks.speed` prints."""

    what: str
    measured: str
    baseline: str
    result: str
    name: str  # in recorded.toml
    figure: float
