"""Smaller and larger fleets with the same mix of machines as a given one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count, cycle, islice

from msgspec.structs import replace

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import Profile
from flowtime_core.state.fleet import Fleet


class Resizer:
    """Each fleet holds every smaller one, and can run each task that the whole can."""

    def __init__(self, whole: Sequence[MachineSpec], profiles: Iterable[Profile]) -> None:
        self.whole = whole
        self.is_mixed = len(set(map(_kind_of, whole))) > 1
        self._in_proportion = _in_proportion(whole)
        needed = _needed(whole, profiles, self._in_proportion)
        self._order = list(dict.fromkeys([*needed, *self._in_proportion]))
        self.least = max(1, len(needed))

    def of_size(self, size: int) -> list[MachineSpec]:
        machines = [self.whole[place] for place in sorted(self._order[:size])]
        taken = {machine.id for machine in machines}
        names = (name for number in count(1) if (name := f"added-{number}") not in taken)
        copied = islice(cycle(self._in_proportion), size - len(machines))
        return machines + [replace(self.whole[place], id=next(names)) for place in copied]


def _kind_of(machine: MachineSpec) -> Hashable:
    """Labels are left out, since most nodes have one of their own, such as a host's name."""
    room = machine.capacity or machine.slots
    return machine.speed, room, machine.kind, machine.price, machine.taints


def _in_proportion(fleet: Sequence[MachineSpec]) -> list[int]:
    """Order the machines so that each kind is spread evenly, as Sainte-Laguë shares out seats."""
    kinds = defaultdict[Hashable, list[int]](list)
    for place, one in enumerate(fleet):
        kinds[_kind_of(one)].append(place)
    # Where kinds tie, the middle speeds come first, so that a small fleet is not all fast or slow.
    by_speed = sorted(kinds.values(), key=lambda places: fleet[places[0]].speed)
    middle = (len(by_speed) - 1) / 2
    turns = {
        place: ((number + 0.5) / len(places), abs(rank - middle), rank)
        for rank, places in enumerate(by_speed)
        for number, place in enumerate(places)
    }
    return sorted(turns, key=turns.__getitem__)


def _needed(
    fleet: Sequence[MachineSpec], profiles: Iterable[Profile], order: Sequence[int]
) -> list[int]:
    """Pick a few machines that can run every task between them, starting with the choosiest."""
    index = Fleet((machine, True) for machine in fleet)
    unserved = sorted(set(map(index.eligible, profiles)) - {0}, key=lambda m: (m.bit_count(), m))
    needed = []
    while unserved:
        able = (place for place in order if unserved[0] >> place & 1)
        best = max(able, key=lambda place: sum(machines >> place & 1 for machines in unserved))
        unserved = [machines for machines in unserved if not machines >> best & 1]
        needed.append(best)
    return needed
