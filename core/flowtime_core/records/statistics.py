"""A pool's running totals, and its statistics of arrivals and of groups."""

from msgspec import Struct

from flowtime_core.records.stored import Stored

TRAFFIC_MEMORY = 64


class GroupUse(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """What a group has used lately, in seconds of the whole pool, as it stood at the time `at`."""

    used: float = 0.0
    used_when_served: float = 0.0  # `used` at its latest assignment, faded since
    held: int = 0  # the weights of its open attempts, summed
    at: float = 0.0


class Totals(Stored):
    machines_registered: int = 0
    assignments: int = 0
    submitted: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0
    flowtime: float = 0.0  # summed over the finished workflows, as is the lower bound
    lower_bound: float = 0.0
    cost: float = 0.0
    failures: dict[str, int] = {}  # attempts that were reported as failed, by cause

    @property
    def mean_flowtime(self) -> float | None:
        return self.flowtime / self.finished if self.finished else None

    @property
    def mean_lower_bound(self) -> float | None:
        return self.lower_bound / self.finished if self.finished else None


class Traffic(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """Means over the recent arrivals."""

    count: int = 0
    critical_path: float = 0.0
    work: float = 0.0
    gap: float = 0.0
    last_arrival: float = 0.0

    @property
    def work_rate(self) -> float:
        """Seconds of work, at speed 1, that arrive each second."""
        if self.count < 2 or not self.work:
            return 0.0
        return self.work / self.gap if self.gap > 0 else float("inf")

    @property
    def span(self) -> float:
        """About how many seconds lie between the first arrival and the last."""
        return self.gap * max(self.count - 1, 0)

    def after(self, at: float, critical_path: float, work: float) -> "Traffic":
        at = max(at, self.last_arrival)  # an open workflow counts once it is closed
        weight = 1 / min(self.count + 1, TRAFFIC_MEMORY)
        gap = self.gap
        if self.count:
            gap += (at - self.last_arrival - gap) / min(self.count, TRAFFIC_MEMORY)
        return Traffic(
            self.count + 1,
            self.critical_path + weight * (critical_path - self.critical_path),
            self.work + weight * (work - self.work),
            gap,
            at,
        )
