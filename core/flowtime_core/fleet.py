"""The machines that are up, as arrays, so that a decision does not visit them one by one."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowtime_core.machine import Machine, by_number, least_overrun
from flowtime_core.specs import Requires

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_MASKS_KEPT = 4096

# The fields of `Fleet.table`. An idle machine is FREE since its last finish. A full one has a task
# that is DUE first, and is given at least GRACE more once it is overdue.
FREE, IDLE_SLOTS, DUE, GRACE, QUEUED, UTILISATION, SPEED, SLOTS = range(8)


class Fleet:
    """One row for each machine that is up, in the order of registration."""

    def __init__(self, machines: Collection[Machine]) -> None:
        self.machines = sorted((m for m in machines if m.state == "up"), key=by_number)
        self.row_of = {machine.spec.id: row for row, machine in enumerate(self.machines)}
        self.table: Floats = np.zeros((SLOTS + 1, len(self.machines)))
        self.table[SPEED] = [machine.spec.speed for machine in self.machines]
        self.table[SLOTS] = [machine.spec.slots for machine in self.machines]
        self.speeds: Floats = self.table[SPEED]
        self.free: Floats = self.table[FREE]
        self.idle_slots: Floats = self.table[IDLE_SLOTS]
        self.top_speed = float(self.speeds.max(initial=0.0))
        self._due: Floats = self.table[DUE]
        self._cells: Any = self.table.data  # sets one value several times faster than numpy does
        self._several_slots = self.table[SLOTS] > 1
        self._masks: dict[Requires, Mask] = {}
        for machine in self.machines:
            self.refresh(machine)

    def refresh(self, machine: Machine) -> None:
        row = self.row_of.get(machine.spec.id)
        if row is None or self.machines[row] is not machine:
            return
        occupants = machine.occupants
        if idle := machine.idle_slots:
            free, due, grace = machine.idle_since, np.inf, 0.0
        else:
            first = occupants[0] if len(occupants) == 1 else min(occupants, key=lambda a: a.due)
            free, due, grace = machine.plan[0], first.due, least_overrun(first)
        cells = self._cells
        cells[FREE, row] = free
        cells[IDLE_SLOTS, row] = idle
        cells[DUE, row] = due
        cells[GRACE, row] = grace
        cells[QUEUED, row] = len(occupants) + len(machine.waiting)
        cells[UTILISATION, row] = machine.utilisation

    def starts(self, now: float) -> Floats:
        """When each machine could start one more task."""
        starts: Floats = np.maximum(self.free, now)
        overdue = (self._due < now).nonzero()[0]
        if overdue.size:
            overrun = now - self._due[overdue]
            extra = overrun + np.maximum(self.table[GRACE, overdue], overrun)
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
