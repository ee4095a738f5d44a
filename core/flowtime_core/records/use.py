"""What an attempt really used, as a report or a workflow file gives it."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import ONE, Requests


class Use(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """Mean cores and peak bytes. Either is None if it is not known."""

    cpu: float | None = None
    memory: float | None = None

    def to_spec(self) -> dict[str, float]:
        amounts = {"cpu": self.cpu, "memory": self.memory}
        return {name: amount for name, amount in amounts.items() if amount is not None}


def read_use(owner: str, given: Mapping[str, float] | None) -> Use | None:
    """Check a `used`, which says nothing if it is empty. Errors start with `owner`."""
    if not given:
        return None
    for name, amount in given.items():
        if name != "cpu" and name != "memory":
            raise InvalidInputError(
                f"{owner}: `used` names {quoted(name)}; it takes only 'cpu' and 'memory'"
            )
        if not 0 <= amount < inf:
            raise InvalidInputError(
                f"{owner}: `used` has {quoted(amount)} of {quoted(name)}; "
                "it must be a finite number, and not negative"
            )
    return Use(given.get("cpu"), given.get("memory"))


def cores_and_bytes(resources: Requests) -> tuple[float, float]:
    """Give the cpu and the memory among these resources, with 0 for one that is not named."""
    cores = memory = 0.0
    for name, thousandths in resources:
        if name == "cpu":
            cores = thousandths / ONE
        elif name == "memory":
            memory = thousandths / ONE
    return cores, memory
