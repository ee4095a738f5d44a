"""Many trees at once, as arrays: their exact times, and the ranges that the network knows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowtime_dlt.schema import DEFAULT_GFLOP_PER_GB, MB_PER_GB, Configuration
from flowtime_dlt.solver import useful_children

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

CHILDREN_RANGE = (3, 20)
LOAD_RANGE = (1.0, 100.0)
GFLOPS_RANGE = (1.0, 15.0)
LINK_RANGE = (10.0, 150.0)


@dataclass(frozen=True)
class Trees:
    """Trees with the same number of children, one to a row.

    Speeds are scaled to the default GFLOP per GB, which leaves every time as it was.
    """

    load_gb: Floats
    root_gflops: Floats
    gflops: Floats
    links: Floats

    @classmethod
    def of(cls, configurations: Sequence[Configuration]) -> "Trees":
        scale = np.array([DEFAULT_GFLOP_PER_GB / each.gflop_per_gb for each in configurations])
        gflops = [[child.gflops for child in each.children] for each in configurations]
        links = [[child.link_mb_per_s for child in each.children] for each in configurations]
        return cls(
            load_gb=np.array([each.load_gb for each in configurations]),
            root_gflops=np.array([each.root_gflops for each in configurations]) * scale,
            gflops=np.array(gflops) * scale[:, None],
            links=np.array(links),
        )

    @property
    def children(self) -> int:
        return int(self.gflops.shape[1])

    def root_alone(self) -> Floats:
        """The time with no help from the children, which is infinite if it only stores."""
        with np.errstate(divide="ignore"):
            return self.load_gb * DEFAULT_GFLOP_PER_GB / self.root_gflops

    def upper_bound(self) -> Floats:
        """The time of the root alone, or where it only stores, of the best child alone."""
        per_gb = (DEFAULT_GFLOP_PER_GB / self.gflops + MB_PER_GB / self.links).min(axis=1)
        return np.where(self.root_gflops > 0, self.root_alone(), self.load_gb * per_gb)

    def lower_bound(self) -> Floats:
        """A lower bound on T*, from the children's total speed and from the fastest link."""
        computed = self.gflops.sum(axis=1) / DEFAULT_GFLOP_PER_GB
        carried = self.links.max(axis=1, initial=0.0) / MB_PER_GB
        rate = self.root_gflops / DEFAULT_GFLOP_PER_GB + np.minimum(computed, carried)
        return np.asarray(self.load_gb / rate)

    def t_star(self, given_order: Sequence[int] = ()) -> Floats:
        """The solver's recursion on every row. Rows named in `given_order` are not reordered."""
        compute = DEFAULT_GFLOP_PER_GB / self.gflops
        send = MB_PER_GB / self.links
        order = np.argsort(send, axis=1)
        used = np.ones_like(send, dtype=bool)
        for row in given_order:
            order[row] = np.arange(self.children)
            used[row] = False
            used[row, useful_children(compute[row].tolist(), send[row].tolist())] = True
        compute = np.take_along_axis(compute, order, axis=1)
        send = np.take_along_axis(send, order, axis=1)
        time_left = np.cumprod(np.where(used, compute / (send + compute), 1.0), axis=1)
        children_rate = (used * time_left / compute).sum(axis=1)
        return np.asarray(self.load_gb / (self.root_gflops / DEFAULT_GFLOP_PER_GB + children_rate))

    def in_range(self) -> Flags:
        """Which rows lie inside the ranges that the network was trained on."""
        return np.asarray(
            (CHILDREN_RANGE[0] <= self.children <= CHILDREN_RANGE[1])
            & _within(self.load_gb, LOAD_RANGE)
            & _within(self.root_gflops, GFLOPS_RANGE)
            & _within(self.gflops, GFLOPS_RANGE).all(axis=1)
            & _within(self.links, LINK_RANGE).all(axis=1)
        )


def _within(values: Floats, limits: tuple[float, float]) -> Flags:
    # Scaling a speed that is on the edge can round it to just outside.
    return (values >= limits[0] * (1 - 1e-12)) & (values <= limits[1] * (1 + 1e-12))
