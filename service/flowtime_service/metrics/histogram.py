"""A histogram for one thread. prometheus-client's takes locks, which every request would pay."""

from bisect import bisect_left
from itertools import accumulate

from prometheus_client.utils import floatToGoString

Bounds = tuple[float, ...]


class Histogram:
    __slots__ = ("_bounds", "_counts", "total")

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self._counts[bisect_left(self._bounds, value)] += times
        self.total += value * times

    def buckets(self) -> list[tuple[str, float]]:
        """Each upper bound, and how many values were at most that."""
        names = [*map(floatToGoString, self._bounds), "+Inf"]
        return list(zip(names, accumulate(self._counts), strict=True))
