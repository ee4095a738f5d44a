"""Each speed target beside its baseline, in one run. Keep the machine otherwise idle."""

from typing import NamedTuple


class Line(NamedTuple):
    what: str
    measured: str
    baseline: str
    result: str
    target: str
    met: bool
