"""A machine as it was described."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from flowtime_core import limits
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import ONE, PARTS, Amounts, Requests, read_amounts, write_amounts
from flowtime_core.records.task import ANYWHERE, Profile, choices

MachineState = Literal["up", "draining", "down"]


def cpu_request(thousandths: int) -> Requests:
    return (("cpu", thousandths),) if thousandths else ()


class MachineSpec(Struct, frozen=True, dict=True, array_like=True, forbid_unknown_fields=True):
    id: str
    speed: float
    slots: int = 1
    labels: dict[str, str] = {}
    capacity: Amounts | None = None  # without one, only its slots limit the machine
    occupied: Amounts = ()  # what others use of the capacity
    bandwidth: float | None = None  # bytes a second; without one, fetching is free
    kind: str | None = None
    price: float | None = None  # for an hour of the whole machine
    taints: tuple[str, ...] = ()  # sorted

    def admits(self, profile: Profile) -> bool:
        """Whether such a task may run here, given room."""
        if profile is ANYWHERE:
            return not self.taints
        if (capacity := self._amounts) is not None:
            for name, need in profile.resources:
                if need > capacity.get(name, 0):
                    return False
        if not (profile.requires or profile.avoids or profile.kinds or self.taints):
            return True
        return (
            all(self.labels.get(name) in choices(value) for name, value in profile.requires)
            and not any(self.labels.get(name) in choices(value) for name, value in profile.avoids)
            and all(taint in profile.tolerates for taint in self.taints)
            and (not profile.kinds or self.kind in profile.kinds)
        )

    @cached_property
    def _amounts(self) -> dict[str, int] | None:
        return None if self.capacity is None else dict(self.capacity)

    @cached_property
    def usable_parts(self) -> dict[str, int]:
        """What others leave of each resource in its capacity."""
        occupied = dict(self.occupied)
        return {name: (n - occupied.get(name, 0)) * PARTS for name, n in self.capacity or ()}

    @cached_property
    def default_cpu(self) -> int:
        """A task that names no resources takes one cpu here, or all there is if that is less."""
        return min(ONE, dict(self.capacity).get("cpu", 0)) if self.capacity else 0

    def held_by(self, resources: Requests) -> Requests:
        """Give what a task that asks for these resources holds on this machine."""
        return resources or cpu_request(self.default_cpu)

    def share_of(self, resources: Requests) -> float:
        """Give the largest share that a task holds of the slots or of any resource."""
        capacity, resources = dict(self.capacity or ()), self.held_by(resources)
        shares = [need / capacity[name] for name, need in resources if capacity.get(name)]
        return min(1.0, max([1 / self.slots, *shares]))

    def price_of(self, resources: Requests) -> float:
        """Price one second of a task, which pays for its share of the machine."""
        return self.share_of(resources) * (self.price or 0.0) / 3600

    def check(self) -> None:
        limits.check_id("machine", self.id)
        name = f"machine {quoted(self.id)}"
        if not limits.MIN_SPEED <= self.speed <= limits.MAX_SPEED:
            raise InvalidInputError(
                f"{name}: speed {self.speed} must be a number "
                f"from {limits.MIN_SPEED:g} to {limits.MAX_SPEED:g}"
            )
        if not 1 <= self.slots <= limits.MAX_SLOTS:
            raise InvalidInputError(
                f"{name}: slots {quoted(self.slots)} must be from 1 to {limits.MAX_SLOTS}"
            )
        limits.check_labels(name, self.labels)
        for amounts in (self.capacity or (), self.occupied):
            read_amounts(name, write_amounts(amounts))
        if self.occupied and self.capacity is None:
            raise InvalidInputError(f"{name}: occupied needs a capacity")
        if self.bandwidth is not None:
            limits.check_range(
                f"{name}: bandwidth", self.bandwidth, limits.MIN_BANDWIDTH, limits.MAX_BANDWIDTH
            )
        if self.kind is not None:
            limits.check_name(f"{name}: kind", self.kind)
        if self.price is not None:
            limits.check_range(f"{name}: price", self.price, 0, limits.MAX_PRICE)
        limits.check_names(name, "taint", self.taints, limits.MAX_TAINTS)
