"""Holds a benchmark's figures against those in recorded.toml, and fails it if one is worse."""

import sys
import tomllib
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

RECORDED = Path(__file__).parents[1] / "recorded.toml"


class Recorded(msgspec.Struct, forbid_unknown_fields=True):
    """A measured value and its tolerance, which is in the value's own unit."""

    value: float
    may_rise: float | None = None  # for a figure that is better when lower
    may_fall: float | None = None  # for a figure that is better when higher

    def __post_init__(self) -> None:
        if (self.may_rise is None) == (self.may_fall is None):
            raise ValueError("a figure needs either `may_rise` or `may_fall`")

    @property
    def limit(self) -> float:
        return self.value + (self.may_rise or 0) - (self.may_fall or 0)

    def allows(self, measured: float) -> bool:
        """NaN is never allowed, because it fails both comparisons."""
        return measured >= self.limit if self.may_rise is None else measured <= self.limit


def read_recorded(path: Path = RECORDED) -> dict[str, dict[str, Recorded]]:
    """Give each benchmark's figures by name."""
    return msgspec.convert(tomllib.loads(path.read_text()), dict[str, dict[str, Recorded]])


class Checks:
    """Collects one benchmark's failures, so that a long run still prints all of its tables."""

    def __init__(self, benchmark: str, path: Path = RECORDED) -> None:
        self._recorded = read_recorded(path)[benchmark]
        self._other_options: list[str] = []
        self._failures: list[str] = []

    def parse(self, parser: ArgumentParser, *harmless: str) -> Namespace:
        """Parse the command line. Figures are recorded with the default options, so they are held
        only if every option has its default or is named as `harmless`."""
        options = parser.parse_args()
        self._other_options = [
            f"--{name.replace('_', '-')}"
            for name, value in vars(options).items()
            if name not in harmless and value != parser.get_default(name)
        ]
        return options

    def hold(self, name: str, measured: float) -> None:
        """Fail if this figure is worse than the recorded one by more than its tolerance."""
        if self._other_options:
            changed = ", ".join(self._other_options)
            print(f"Not checked with {changed}: {name} is {measured:.4g}", file=sys.stderr)
        elif (recorded := self._recorded.get(name)) is None:
            self._failures.append(f"{name} is {measured:.4g}, and has no recorded value")
        else:
            found = (
                f"{name} is {measured:.4g} (recorded {recorded.value:g}, limit {recorded.limit:g})"
            )
            print(f"Checked: {found}", file=sys.stderr)
            self.require(recorded.allows(measured), found)

    def require(self, holds: bool, failure: str) -> None:
        """Fail unless a condition holds that has no recorded value, such as a right answer."""
        if not holds:
            self._failures.append(failure)

    def finish(self) -> None:
        """Exit with 1, and name each failure, if there was any."""
        if self._failures:
            sys.exit("\n".join(f"Failed: {failure}" for failure in self._failures))
