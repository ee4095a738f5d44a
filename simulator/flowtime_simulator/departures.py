"""Decides when a machine that a trace sends away can really go.

A replay places tasks in its own way, so it may still be using a machine at the time when the real
one was empty and was removed. An autoscaler would have waited, and so does the replay. The machine
drains, and is billed until it is empty.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import Profile
from flowtime_formats.traces.arrivals import Trace
from flowtime_formats.traces.roster import Roster


class Departures:
    def __init__(self, trace: Trace, roster: Roster) -> None:
        self._trace, self._real_ends = trace, roster.real_ends
        self._staying = {one.id: one for one in roster.machines if one.id not in roster.changes}
        self._is_served: dict[Profile, bool] = {}
        # For each kind of task, how many of each workflow still need a machine.
        self._unplaced = defaultdict[Profile, Counter[int]](Counter)
        coming = (
            (change.at, machine)
            for machine in roster.machines
            for change in roster.changes.get(machine.id, ())
            if change.state == "up"
        )
        self._coming = sorted(coming, key=itemgetter(0))

    def note_machine(self, machine: MachineSpec, is_staying: bool) -> None:
        self._is_served.clear()
        if is_staying:
            self._staying[machine.id] = machine
        else:
            self._staying.pop(machine.id, None)

    def note_arrival(self, number: int) -> None:
        for task, fields in enumerate(self._trace[number].workflow.tasks):
            if not fields.noop:
                self.note_task(number, task, 1)

    def note_task(self, number: int, task: int, change: int) -> None:
        """Count a task that now needs a machine (1), or that has got one (-1)."""
        profile = self._trace[number].workflow.profiles[task]
        counts = self._unplaced[profile]
        counts[number] += change
        if not counts[number]:
            del counts[number]
        if not counts:
            del self._unplaced[profile]

    def needed(
        self, leaving: Sequence[MachineSpec], now: float, running: Callable[[], Collection[int]]
    ) -> set[str]:
        """Pick the machines that must stay up, as the last that can run some task.

        Otherwise a replay that is a little late would wait for the next busy day, or for ever.
        """
        kept: list[MachineSpec] = []
        for profile, workflows in self._unplaced.items():
            if profile not in self._is_served:
                self._is_served[profile] = any(m.admits(profile) for m in self._staying.values())
            if self._is_served[profile] or any(one.admits(profile) for one in kept):
                continue
            if (machine := next((one for one in leaving if one.admits(profile)), None)) is None:
                continue
            stranded = [n for n in workflows if not self._comes_in_time(profile, n, now)]
            if stranded and not set(running()).isdisjoint(stranded):
                kept.append(machine)
        return {machine.id for machine in kept}

    def _comes_in_time(self, profile: Profile, number: int, now: float) -> bool:
        """Whether a machine for the task came before its workflow really ended."""
        real_end = self._real_ends[self._trace[number].at]
        first, last = (bisect_right(self._coming, at, key=itemgetter(0)) for at in (now, real_end))
        return any(self._coming[place][1].admits(profile) for place in range(first, last))
