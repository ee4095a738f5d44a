"""One type's regression of log runtime on the signal that its tasks' ancestors give.

The line is fitted to the type's latest runs, so that an absurd run can be left out and an old one
is forgotten. A log runtime is the logarithm of the seconds plus one. A run of no length therefore
has one, and the jitter of very short runs counts for little.
"""

from collections.abc import Sequence
from math import ceil, exp, expm1, fsum, isnan, log, log1p, nan, sqrt
from struct import Struct as Layout

from msgspec import Struct

POINTS_KEPT = 64
OWN_SHARE = 0.3  # of a task's surprise in the signal that it passes on
LEAST_FOR_A_SPREAD = 3  # runs

_POINT = Layout("<fff")  # a run's signal (NaN if it had none), its log runtime and its surprise
_MEAN_GAIN = 1 / 32  # for each fit, so the mean remembers about 250 runs
# Draws are independent and have no outliers, unlike real runs. On generated pipelines, that left
# only 86% of workflows within their 90th percentile, so samples are widened.
_WIDENING = 1.1
_RIDGE = 0.25
_LEAST_FOR_A_SLOPE = 5
_LEAST_EXPLAINED = 0.1  # of the variance
_TENFOLD = log(10)
_RUNS_OF_A_SHIFT = 8

Point = tuple[float, float, float]
Pair = tuple[float, float]  # a signal and a surprise


class Trend(Struct, frozen=True, gc=False, array_like=True, forbid_unknown_fields=True):
    """A fitted line, in log runtimes. With a slope of 0, ancestors say nothing about the type."""

    log_mean: float = 0.0
    low: float = 0.0  # A run outside `low` and `high` is an outlier.
    high: float = 0.0
    intercept: float = 0.0
    slope: float = 0.0
    lift: float = 0.0  # The line gives a typical run, and this raises it to the mean run.
    spread: float = 0.0  # the mean distance of a run from the line, or from `log_mean`

    def surprise(self, run: float) -> float:
        """A type's first run is no surprise, since `low` and `high` are both 0 until then."""
        return min(max(log1p(run), self.low), self.high) - self.log_mean

    def estimate(self, signal: float) -> float:
        """The planner's `cost.estimate` must give exactly the same."""
        typical = min(max(self.intercept + self.slope * signal, self.low), self.high)
        return max(expm1(typical + self.lift), 0.0)


class History(Struct, frozen=True, gc=False, array_like=True, forbid_unknown_fields=True):
    """A type's latest runs with their signals, and the line that was last fitted to them."""

    packed: bytes = b""
    trend: Trend = Trend()
    unfitted: int = 0  # runs since the line was fitted

    @property
    def points(self) -> list[Point]:
        return list(_POINT.iter_unpack(self.packed))

    @property
    def log_runs(self) -> list[float]:
        return [y for _, y, _ in self.points]

    def after_run(self, signal: float | None, run: float) -> "History":
        """Add a run. A fit is costly, so it waits until a quarter of the runs are new."""
        point = _POINT.pack(nan if signal is None else signal, log1p(run), self.trend.surprise(run))
        packed = self.packed[(1 - POINTS_KEPT) * _POINT.size :] + point
        if self.unfitted + 1 < min(len(packed) // _POINT.size // 4, _RUNS_OF_A_SHIFT):
            return History(packed, self.trend, self.unfitted + 1)
        points: list[Point] = list(_POINT.iter_unpack(packed))
        if _has_shifted(points):
            packed, points = packed[-_RUNS_OF_A_SHIFT * _POINT.size :], points[-_RUNS_OF_A_SHIFT:]
        return History(packed, _fit(points, self.trend))

    def residuals(self) -> list[float]:
        """How far the runs with a signal were from the line, to draw future ones from."""
        trend = self.trend
        pairs, offset = _pairs(self.points, trend.low, trend.high), trend.intercept - trend.log_mean
        return spread_of([y - offset - trend.slope * x for x, y in pairs], fitted=2)


def spread_of(logs: Sequence[float], fitted: int = 1) -> list[float]:
    """Sort a sample to draw from, without its outliers. It is empty if the sample has no spread.

    A new run strays further from what was `fitted` to a small sample than the sample itself does,
    so the values are moved apart by that much.
    """
    if len(logs) < LEAST_FOR_A_SPREAD:
        return []
    low, high = _usual_range(logs)
    kept = sorted(value for value in logs if low <= value <= high)
    count = len(kept)
    if kept[0] == kept[-1]:
        return []
    mean = fsum(kept) / count
    widening = _WIDENING * sqrt((count + fitted) / max(count - fitted, 1))
    return [mean + (value - mean) * widening for value in kept]


def _usual_range(logs: Sequence[float]) -> tuple[float, float]:
    """Up to a tenth at each end are outliers, if they are tenfold beyond a tight bulk."""
    ordered = sorted(logs)
    if len(ordered) < LEAST_FOR_A_SPREAD:
        return ordered[0] - _TENFOLD, ordered[0] + 3 * _TENFOLD
    tenth = ceil(len(ordered) / 10)
    low, high = ordered[tenth], ordered[-1 - tenth]
    margin = max(_TENFOLD, high - low)
    return low - margin, high + margin


def _has_shifted(points: list[Point]) -> bool:
    """Whether the latest runs are all far to one side of the old ones, unlike their signals."""
    if len(points) < 3 * _RUNS_OF_A_SHIFT:
        return False
    signals, logs, _ = zip(*points, strict=True)
    # The runs between the two are left out, since a shift may have begun at any of them.
    old, new = logs[: -2 * _RUNS_OF_A_SHIFT], logs[-_RUNS_OF_A_SHIFT:]
    gap = max(min(new) - max(old), min(old) - max(new))
    if gap < max(log(2), max(old) - min(old)):
        return False
    return not any(abs(signal) > gap / 2 for signal in signals[-_RUNS_OF_A_SHIFT:])


def _fit(points: list[Point], last: Trend) -> Trend:
    low, high = _usual_range([y for _, y, _ in points])
    logs = [y for _, y, _ in points if low <= y <= high]
    mean = sum(logs) / len(logs)
    if len(points) == POINTS_KEPT:  # Surprises are comparable only if the mean is steady.
        mean = min(max(last.log_mean + _MEAN_GAIN * (mean - last.log_mean), low), high)
    pairs = _pairs(points, low, high)
    level = Trend(mean, low, high, spread=sum([abs(y - mean) for y in logs]) / len(logs))
    if len(pairs) < _LEAST_FOR_A_SLOPE:
        return level
    intercept, slope, is_clear = _line(pairs)
    misses = [abs(y - intercept - slope * x) for x, y in pairs]
    # One absurd ancestor gives a signal so far out that it would tilt the whole line.
    furthest = max(log(2), 5 * sorted(misses)[len(misses) // 2])
    if max(misses) > furthest:
        pairs = [pair for pair, miss in zip(pairs, misses, strict=True) if miss <= furthest]
        intercept, slope, is_clear = _line(pairs)
    if not is_clear:
        return level
    misses = [y - intercept - slope * x for x, y in pairs]
    lift, spread = log(sum(map(exp, misses)) / len(pairs)), sum(map(abs, misses)) / len(pairs)
    return Trend(mean, low, high, mean + intercept, slope, lift, spread)


def _pairs(points: list[Point], low: float, high: float) -> list[Pair]:
    """A run counts by its surprise, because the means from which its signal came have moved since.

    Its own type's mean has moved much as they did, having seen the same samples.
    """
    return [(x, surprise) for x, y, surprise in points if low <= y <= high and not isnan(x)]


def _line(pairs: list[Pair]) -> tuple[float, float, bool]:
    """Give the intercept, the slope, and whether the line explains more than chance would."""
    count, sum_x, sum_y, xx, xy, yy = len(pairs), 0.0, 0.0, 0.0, 0.0, 0.0
    for x, y in pairs:
        sum_x += x
        sum_y += y
        xx += x * x
        xy += x * y
        yy += y * y
    xx, xy, yy = xx - sum_x**2 / count, xy - sum_x * sum_y / count, yy - sum_y**2 / count
    slope = xy / (xx + _RIDGE)
    is_clear = slope * xy > max(_LEAST_EXPLAINED, 4 / (count + 2)) * yy + 1e-9
    return (sum_y - slope * sum_x) / count, slope, is_clear
