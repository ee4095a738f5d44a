"""Amounts of resources, kept as thousandths.

A machine's amounts are whole thousandths. A task may ask for a finer share, such as a third of a
GPU. Requests are summed as whole `parts`, so that adding and taking away is exact.
"""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted

Amounts = tuple[tuple[str, int], ...]  # each resource's name and thousandths, sorted by name
Requests = tuple[tuple[str, int | float], ...]  # the same, where a thousandth may be divided

ONE = 1000
PARTS = 2**20  # in a thousandth
DIVISIBLE_UP_TO = 100_000 * ONE  # larger amounts have too many parts for the planner's integers

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", -3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"(?P<number>\+?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}))"
    r"(?:(?P<suffix>[KMGTPE]i|[numkMGTPE])|(?P<exponent>[eE][+-]?[0-9]{1,3}))?"
)
_OF_BYTES = re.compile("memory|storage|disk|hugepages", re.IGNORECASE)
# A float holds 15 digits, so from here on it cannot give thousandths back.
_WHOLE_FROM = 10**12


def read_amounts(owner: str, given: Mapping[str, float | str]) -> Amounts:
    """Read numbers and Kubernetes quantities, rounding up. Errors start with `owner`."""
    limits.check_names(owner, "resource", given, limits.MAX_RESOURCES)
    amounts = []
    for name, value in sorted(given.items()):
        thousandths = _thousandths(value) if isinstance(value, int | float | str) else None
        if thousandths is None:
            raise InvalidInputError(
                f"{owner}: amount {quoted(value)} of {quoted(name)} must be a number from 0 to "
                f"{limits.MAX_AMOUNT:g}, like 4 or 0.5, or a Kubernetes quantity, like '500m', "
                "'16G' or '128Gi'"
            )
        amounts.append((name, thousandths))
    return tuple(amounts)


def read_requests(owner: str, given: Mapping[str, float | str]) -> Requests:
    """Read a task's resources. Only quantities are rounded up, as Kubernetes rounds them."""
    return tuple(
        (name, _unrounded(given[name], whole)) for name, whole in read_amounts(owner, given)
    )


def is_little_memory(amounts: Requests) -> bool:
    """Whether the memory is under 1 MB, as when its unit was left out."""
    return any(name == "memory" and 0 < held < 1e6 * ONE for name, held in amounts)


def parts(thousandths: float) -> int:
    """Round down to whole parts, so that shares which add up to a machine always fit it."""
    return int(thousandths * PARTS)


def _unrounded(value: float | str, whole: int) -> float:
    if not isinstance(value, float) or whole > DIVISIBLE_UP_TO:
        return whole
    thousandths = value * ONE
    nearest = round(thousandths)
    if abs(thousandths - nearest) * PARTS < 1:  # such as 0.1 + 0.2, which floats get nearly right
        return nearest or whole
    return thousandths


def write_amounts(amounts: Requests) -> dict[str, float]:
    """Give plain numbers, which read back as the same amounts."""
    return {name: held / 1000 if held % 1000 else held // 1000 for name, held in amounts}


def in_words(resource: str, thousandths: float) -> str:
    """Write an amount for a message. A resource that is named for bytes gets their unit."""
    amount = thousandths / ONE
    if not _OF_BYTES.search(resource):
        return f"{amount:,.15g}"
    power = min(max(0, int(amount).bit_length() - 1) // 10, 5)
    return f"{amount / 1024**power:,.5g} {' KMGTP'[power].strip()}{'iB' if power else 'B'}"


@lru_cache(maxsize=1024, typed=True)
def _thousandths(value: float | str) -> int | None:
    if isinstance(value, str):
        if not (quantity := _QUANTITY.fullmatch(value)):
            return None
        amount = Fraction(quantity["number"] + (quantity["exponent"] or ""))
        amount *= _SUFFIXES.get(quantity["suffix"], 1)
    elif isinstance(value, bool) or not 0 <= value <= limits.MAX_AMOUNT:
        return None
    else:
        amount = Fraction(str(value))  # as written: the float 0.1 is a little over a tenth
    if amount > limits.MAX_AMOUNT:
        return None
    return math.ceil(amount) * 1000 if amount >= _WHOLE_FROM else math.ceil(amount * 1000)
