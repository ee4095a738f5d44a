"""The machines that are up, as arrays, so that a decision does not visit them one by one."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from flowtime_core.machine import Machine, by_number
from flowtime_core.specs import Requires

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MASKS_KEPT = 4096
FREE, IDLE_SLOTS, DUE, GRACE = range(4)


class Fleet:
    """One row for each machine that is up, in the order of registration."""

    def __init__(self, machines: Collection[Machine]) -> None:
        self.machines = sorted((m for m in machines if m.state == "up"), key=by_number)
        self.row_of = {machine.spec.id: row for row, machine in enumerate(self.machines)}
        self.speeds: Floats = np.array([m.spec.speed for m in self.machines], dtype=np.float64)
        self.slots: Floats = np.array([m.spec.slots for m in self.machines], dtype=np.float64)
        self.top_speed = float(self.speeds.max(initial=0.0))
        self._columns = np.zeros((4, len(self.machines)))
        self.free: Floats = self._columns[FREE]  # for an idle machine, when it last finished
        self.idle_slots: Floats = self._columns[IDLE_SLOTS]
        self._several_slots = self.slots > 1
        self._masks: dict[Requires, Mask] = {}
        for machine in self.machines:
            self.refresh(machine)

    def refresh(self, machine: Machine) -> None:
        row = self.row_of.get(machine.spec.id)
        if row is None or self.machines[row] is not machine:
            return
        if idle := machine.idle_slots:
            self._columns[:, row] = (machine.idle_since, idle, np.inf, 0.0)
            return
        occupants = machine.occupants
        first = occupants[0] if len(occupants) == 1 else min(occupants, key=lambda a: a.due)
        grace = 0.1 * (first.runtime / first.speed)
        self._columns[:, row] = (machine.plan[0], 0.0, first.due, grace)

    def starts(self, now: float) -> Floats:
        """When each machine could start one more task."""
        starts: Floats = np.maximum(self.free, now)
        due = self._columns[DUE]
        overdue = (due < now).nonzero()[0]
        if overdue.size:
            overrun = now - due[overdue]
            extra = overrun + np.maximum(self._columns[GRACE][overdue], overrun)
            starts[overdue] = np.maximum(self.free[overdue] + extra, now)
            for row in overdue[self._several_slots[overdue]].tolist():
                starts[row] = self.machines[row].free_times(now)[0]
        return starts

    def matching(self, requires: Requires) -> Mask:
        """The rows whose labels meet `requires`."""
        mask = self._masks.get(requires)
        if mask is None:
            if len(self._masks) >= _MASKS_KEPT:
                self._masks.clear()
            wanted = set(requires)
            mask = np.array([wanted <= m.spec.labels.items() for m in self.machines], dtype=bool)
            self._masks[requires] = mask
        return mask

    def named(self, machines: Collection[str]) -> Mask:
        mask = np.zeros(len(self.machines), dtype=bool)
        mask[[self.row_of[id] for id in machines if id in self.row_of]] = True
        return mask
