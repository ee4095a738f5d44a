"""Which machines a task may use. A set of machines is an integer with one bit for each row."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import accumulate
from math import inf
from operator import or_
from typing import TypeVar

from flowtime_core.errors import quoted
from flowtime_core.records.amounts import in_words
from flowtime_core.records.dag import longest_path
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import ANYWHERE, Profile, choices
from flowtime_core.records.workflow_spec import WorkflowSpec

K = TypeVar("K")

_MISMATCHES_KEPT = 1024
_SPEED = None  # Speeds are indexed like a resource, under this key.


class Fleet:
    """Rows follow the order of registration. A machine that is removed leaves its row empty."""

    def __init__(self, machines: Iterable[tuple[MachineSpec, bool]] = ()) -> None:
        self.specs: list[MachineSpec | None] = []
        self.row_of: dict[str, int] = {}
        self.up = 0
        self.with_capacity = 0
        self._labels: dict[Hashable, int] = {}
        self._taints: dict[Hashable, int] = {}
        self._kinds: dict[Hashable, int] = {}
        self._amounts: dict[str | None, dict[float, int]] = {}
        self._thresholds: dict[str | None, tuple[list[float], list[int]]] = {}
        self._mismatches: dict[tuple[Profile, int], str | None] = {}
        for spec, up in machines:
            self.put(spec, up)

    def put(self, spec: MachineSpec, up: bool) -> None:
        row = self.row_of.setdefault(spec.id, len(self.specs))
        if row == len(self.specs):
            self.specs.append(None)
        self._replace(row, spec, up)

    def remove(self, id: str) -> None:
        self._replace(self.row_of.pop(id), None, False)

    @property
    def resources(self) -> list[str]:
        """Every name in the machines' capacities."""
        return [name for name in self._amounts if name is not None]

    @property
    def top_speed(self) -> float:
        return self._fastest(self.up)

    @property
    def plain_top_speed(self) -> float:
        """The highest speed among the machines that a task with no constraints may use."""
        return self._fastest(self.eligible(ANYWHERE))

    def largest(self, resource: str) -> float:
        """The most that any machine has of a resource."""
        return max(self._amounts.get(resource, ()), default=0)

    def named(self, ids: Iterable[str]) -> int:
        return sum({1 << self.row_of[id] for id in ids if id in self.row_of})

    def eligible(self, profile: Profile) -> int:
        """Return the machines that are up and could run such a task if they were empty."""
        machines = self.up
        for passing, _ in self._conditions(profile):
            machines &= passing
        return machines

    def mismatch(self, profile: Profile, among: int = -1) -> str | None:
        """If none of these machines is eligible, describe the condition that excluded the last."""
        if (profile, among) not in self._mismatches:
            if len(self._mismatches) >= _MISMATCHES_KEPT:
                self._mismatches.clear()
            self._mismatches[profile, among] = self._find_mismatch(profile, among)
        return self._mismatches[profile, among]

    def _find_mismatch(self, profile: Profile, among: int) -> str | None:
        machines = self.up & among
        if not machines:
            return "no machine is up" if among == -1 else "none of the candidates is up"
        for passing, describe in self._conditions(profile):
            if not machines & passing:
                others = " that meets its other needs" if self.up & among & passing else ""
                return f"no machine{others} {describe(machines)}"
            machines &= passing
        return None

    def least_runs(self, spec: WorkflowSpec, runtimes: Iterable[float]) -> list[float]:
        """Each task's shortest run on a machine that it may use, and infinity if there is none."""
        known: dict[tuple[Profile, Hashable], tuple[float, float]] = {}
        runs = []
        for task, profile, runtime in zip(spec.tasks, spec.profiles, runtimes, strict=True):
            if (best := known.get((profile, by_kind := task.runtimes))) is None:
                machines, shortest = self.eligible(profile), inf
                for kind, seconds in by_kind:
                    if of_kind := machines & self._kinds.get(kind, 0):
                        machines, shortest = machines ^ of_kind, min(shortest, seconds)
                best = known[profile, by_kind] = self._fastest(machines), shortest
            speed, shortest = best
            runs.append(min(shortest, runtime / speed) if speed else shortest)
        return runs

    def lower_bound(self, spec: WorkflowSpec) -> float:
        """The critical path with every task on its best machine.

        A task that has no machine counts 0, and so does one that runs only after a failure.
        """
        if not (spec.is_choosy or spec.contingent or spec.noops) and (
            speed := self.plain_top_speed
        ):
            return spec.shape.critical_path / speed
        least = enumerate(self.least_runs(spec, spec.shape.runtimes))
        runs = [0.0 if run == inf or task in spec.contingent else run for task, run in least]
        for task in set(spec.noops) - spec.contingent:
            runs[task] = spec.tasks[task].wait
        return longest_path(spec.shape, runs)

    def _conditions(self, profile: Profile) -> Iterator[tuple[int, Callable[[int], str]]]:
        """Yield the machines that meet each condition, and a function that describes it.

        The function takes the machines that all fail it, and is valid until the next is yielded.
        """
        name = ""
        values: tuple[str, ...] = ()

        def label() -> str:
            return f"the label {quoted(name)} = {' or '.join(map(quoted, values[:8]))}"

        def amount(machines: int) -> str:
            needed, most = dict(profile.resources)[name], self._most(name, machines)
            largest = f"; the largest has {in_words(name, most)}" if most else ""
            return f"has {in_words(name, needed)} of {quoted(name)}{largest}"

        for name, choice in profile.requires:
            values = choices(choice)
            yield _union(self._labels, [(name, v) for v in values]), lambda _: f"has {label()}"
        for name, choice in profile.avoids:
            values = choices(choice)
            yield ~_union(self._labels, [(name, v) for v in values]), lambda _: f"lacks {label()}"
        if profile.kinds:
            kinds = profile.kinds
            yield _union(self._kinds, kinds), lambda _: f"is of a kind in {quoted(list(kinds))}"
        for name, needed in profile.resources:
            if needed and self.with_capacity:  # a pool with no capacities ignores resources
                yield self._at_least(name, needed), amount
        for taint in sorted(map(str, self._taints)):
            if (name := taint) not in profile.tolerates:
                yield ~self._taints[name], lambda _: f"lacks the taint {quoted(name)}"

    def _replace(self, row: int, spec: MachineSpec | None, up: bool) -> None:
        bit = 1 << row
        self._mismatches.clear()
        self.up = self.up | bit if up else self.up & ~bit
        for one in (self.specs[row], spec):
            if one is not None:
                self._toggle(one, bit)
        self.specs[row] = spec

    def _toggle(self, spec: MachineSpec, bit: int) -> None:
        """Add the machine to its indexes, or take it out if it is in them."""
        for label in spec.labels.items():
            _flip(self._labels, label, bit)
        for taint in spec.taints:
            _flip(self._taints, taint, bit)
        _flip(self._kinds, spec.kind, bit)
        if spec.capacity is not None:
            self.with_capacity ^= bit
        for name, amount in ((_SPEED, spec.speed), *(spec.capacity or ())):
            _flip(self._amounts.setdefault(name, {}), amount, bit)
            self._thresholds.pop(name, None)
            if not self._amounts[name]:
                del self._amounts[name]

    def _thresholds_of(self, name: str | None) -> tuple[list[float], list[int]]:
        """Return the distinct amounts in order, and for each the machines with at least that."""
        if name not in self._amounts:
            return [], [0]
        if name not in self._thresholds:
            amounts = sorted(self._amounts[name])
            from_top = accumulate((self._amounts[name][a] for a in amounts[::-1]), or_, initial=0)
            self._thresholds[name] = amounts, list(from_top)[::-1]
        return self._thresholds[name]

    def _at_least(self, name: str, amount: float) -> int:
        amounts, machines = self._thresholds_of(name)
        return machines[bisect_left(amounts, amount)]

    def _fastest(self, among: int) -> float:
        return self._most(_SPEED, among)

    def _most(self, name: str | None, among: int) -> float:
        amounts, machines = self._thresholds_of(name)
        too_much = bisect_left(machines, True, key=lambda larger: not larger & among)
        return amounts[too_much - 1] if too_much else 0.0


def _union(index: dict[Hashable, int], keys: Iterable[Hashable]) -> int:
    machines = 0
    for key in keys:
        machines |= index.get(key, 0)
    return machines


def _flip(index: dict[K, int], key: K, bit: int) -> None:
    if machines := index.get(key, 0) ^ bit:
        index[key] = machines
    else:
        del index[key]
