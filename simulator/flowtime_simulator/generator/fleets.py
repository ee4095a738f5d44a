"""Fleets of a few kinds of machine, one of which has room for any generated task."""

from typing import Literal, get_args

import numpy as np

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_simulator.generator.demands import (
    BANDWIDTH,
    GIB,
    MOST_CORES,
    MOST_GIB_A_CORE,
    SCARCE_LABEL,
)
from flowtime_simulator.generator.graph import between, split

Speeds = Literal["equal", "few_fast", "mixed"]
SPEED_MIXES: tuple[Speeds, ...] = get_args(Speeds)

_MOST_KINDS = 4
_CORES = (4, 8, 16, 32)
_GIB_A_CORE = (4, 8)
_LINKS = (0.5, 1, 1, 2, 4)  # times BANDWIDTH
_SCARCE_SHARE = 0.25  # at most, of the machines that are fast, or have the label
_CORE_HOUR = 0.04
_SPEED_PREMIUMS = (1.2, 1.8)  # the price grows as this power of the speed


def generate_fleet(
    size: int,
    rng: np.random.Generator,
    speeds: Speeds | None = None,
    *,
    capacities: bool = False,
    bandwidth: bool = False,
    labels: bool = False,
    prices: bool = False,
) -> list[MachineSpec]:
    """Make `size` machines. `speeds` is drawn if left out. No option changes another's draws."""
    limits.check_range("a fleet's size", size, 1, limits.MAX_MACHINES)
    if speeds not in (None, *SPEED_MIXES):
        raise InvalidInputError(f"unknown speeds {quoted(speeds)}: use {', '.join(SPEED_MIXES)}")
    kinds = _kinds(size, speeds or SPEED_MIXES[rng.integers(len(SPEED_MIXES))], rng)
    roomy = rng.integers(len(kinds))  # fits any task, and so is the kind that has the label
    labelled = between(1, int(size * _SCARCE_SHARE), rng)
    premium = rng.uniform(*_SPEED_PREMIUMS)
    machines: list[MachineSpec] = []
    for number, (count, speed) in enumerate(kinds):
        cores, gib_a_core = int(rng.choice(_CORES)), int(rng.choice(_GIB_A_CORE))
        if number == roomy:
            cores, gib_a_core = max(cores, MOST_CORES), MOST_GIB_A_CORE
        capacity = (("cpu", cores * 1000), ("memory", cores * gib_a_core * GIB * 1000))
        link = BANDWIDTH * float(rng.choice(_LINKS))
        price = round(_CORE_HOUR * (cores if capacities else 1) * speed**premium, 4)
        machines += [
            MachineSpec(
                f"m{len(machines) + place:0{len(str(size - 1))}}",
                speed,
                limits.MAX_SLOTS if capacities else 1,
                dict([SCARCE_LABEL]) if labels and number == roomy and place < labelled else {},
                capacity if capacities else None,
                bandwidth=link if bandwidth else None,
                kind=f"kind{number}",
                price=price if prices else None,
            )
            for place in range(count)
        ]
    return machines


def _kinds(size: int, speeds: Speeds, rng: np.random.Generator) -> list[tuple[int, float]]:
    """Draw each kind's number of machines, and its speed."""
    if speeds == "few_fast" and size > 1:
        fast = between(1, int(size * _SCARCE_SHARE), rng)
        return [(size - fast, 1.0), (fast, round(rng.uniform(2, 8), 2))]
    is_mixed = speeds == "mixed"
    counts = split(size, min(size, between(1 + is_mixed, _MOST_KINDS, rng)), 1, rng)
    return [(n, round(2 ** rng.uniform(-1, 2), 2) if is_mixed else 1.0) for n in counts]
