"""When the machines of a pool's trace came and went."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from flowtime_core.records.machine_spec import MachineSpec, MachineState
from flowtime_formats.traces.arrivals import Seconds


class Change(Struct, frozen=True, omit_defaults=True):
    """A machine took this state. It is `down` before its first change."""

    at: Seconds
    state: MachineState
    abrupt: Annotated[bool, Meta(description="It went down with tasks on it.")] = False


class Roster(NamedTuple):
    """Every machine of a trace, including those that have gone."""

    machines: Sequence[MachineSpec]
    changes: Mapping[str, Sequence[Change]] = {}  # oldest first. A machine with none is always up.
    real_ends: Mapping[float, float] = {}  # by arrival; infinite for a workflow that had not ended

    def up_at(self, time: float) -> list[MachineSpec]:
        return [one for one in self.machines if self._state_at(one.id, time) == "up"]

    def at_its_largest(self) -> list[MachineSpec]:
        """List the machines that were up at the first moment when the most were."""
        steps: dict[float, int] = {}
        for changes in self.changes.values():
            was_up = False
            for change in changes:
                steps[change.at] = steps.get(change.at, 0) + (change.state == "up") - was_up
                was_up = change.state == "up"
        count, most, moment = 0, 0, -1.0
        for at in sorted(steps):
            if (count := count + steps[at]) > most:
                most, moment = count, at
        return self.up_at(moment)

    def bill(self, began: float, ended: float) -> float:
        """Each machine's price for the part of this period in which it was not down."""
        total = 0.0
        for machine in (one for one in self.machines if one.price):
            changes = self.changes.get(machine.id) or [Change(began, "up")]
            for change, following in zip_longest(changes, changes[1:]):
                until = min(following.at, ended) if following else ended
                if change.state != "down":
                    total += (machine.price or 0.0) * max(0.0, until - max(change.at, began))
        return total / 3600

    def _state_at(self, id: str, time: float) -> MachineState:
        if not (changes := self.changes.get(id)):
            return "up"
        return next((one.state for one in reversed(changes) if one.at <= time), "down")
