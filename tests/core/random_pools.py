"""Draws a fleet, a day's workflows, and the faults that beset its first hours."""

import random
from statistics import fmean
from typing import NamedTuple

from flowtime_core.limits import MAX_SLOTS
from flowtime_core.records.amounts import read_amounts
from flowtime_core.records.machine_spec import MachineSpec

HOUR = 3600.0
FAULTS_END, RECOVERED, ARRIVALS_END = 3 * HOUR, 11 * HOUR, 17 * HOUR
_MOST_TASKS, _LARGEST_BURST = 1000, 200
_LULL = 0.3  # Arrivals slow to this until RECOVERED, so that any pool could clear its backlog.


class TaskType(NamedTuple):
    name: str
    runtime: float
    resources: dict
    requires: dict
    hosts: tuple = ()  # the machines that it fits

    @property
    def per_second(self):
        """How many such tasks its hosts finish in a second, if they run nothing else."""
        return sum(self.copies_on(host) * host.speed for host in self.hosts) / self.runtime

    def copies_on(self, machine):
        """How many such tasks the machine can run at once."""
        if not self.requires.items() <= machine.labels.items():
            return 0
        if machine.capacity is None:
            return machine.slots
        capacity, asked = dict(machine.capacity), read_amounts("", self.resources or {"cpu": 1})
        return min(capacity.get(name, 0) // amount for name, amount in asked)


class Task(NamedTuple):
    type: TaskType
    runtime: float  # the true one, at speed 1
    parents: list


class Arrival(NamedTuple):
    at: float
    tasks: list
    is_urgent: bool


class Fault(NamedTuple):
    """It applies from `start` to `end`, and to every machine or type unless it names one.

    `misstated` multiplies the runtimes that tasks state by `size`, and `slow` the time that they
    take. `unstated` leaves their runtimes out. Under `failing`, `size` is an attempt's chance to
    fail. `down` takes a machine down, and the pool is told.
    """

    kind: str
    start: float
    end: float
    size: float = 1.0
    machine: str | None = None
    type: str | None = None


class Case(NamedTuple):
    fleet: list
    arrivals: list
    faults: list


def draw_case(seed):
    draw = random.Random(seed)
    fleet = _fleet(draw)
    types = _types(draw, fleet)
    return Case(fleet, _arrivals(draw, types), _faults(draw, fleet, types))


def _fleet(draw):
    has_capacities, speeds = draw.random() < 0.7, draw.choice([[1], [1, 1, 2], [0.5, 1, 3]])
    fleet = []
    for number in range(draw.randint(2, 5)):
        speed, labels = float(draw.choice(speeds)), {"zone": draw.choice("ab")}
        if has_capacities:
            cores, gpus = draw.choice([2, 4, 8]), draw.choice([0, 0, 0, 1, 2])
            sizes = {"cpu": cores, "memory": f"{cores * draw.choice([2, 4])}Gi", "gpu": gpus}
            room = (MAX_SLOTS, labels, read_amounts("", sizes))
        else:
            room = (draw.choice([1, 1, 2, 3]), labels)
        fleet.append(MachineSpec(f"m{number}", speed, *room))
    return fleet


def _types(draw, fleet):
    """The first type is narrow and the second is as wide as a machine. Each fits some machine."""
    types = []
    while len(types) < 6:
        cores = [1, 8][len(types)] if len(types) < 2 else draw.choice([0.5, 1, 2, 4])
        cores = min(cores, max(dict(m.capacity or ()).get("cpu", 1000) for m in fleet) // 1000)
        resources = {"cpu": cores, "memory": f"{cores * draw.choice([1, 2, 4])}Gi"}
        if types and draw.random() < 0.2:
            resources["gpu"] = draw.choice([0.5, 1])
        if fleet[0].capacity is None or (len(types) > 1 and draw.random() < 0.15):
            resources = {}
        requires = {"zone": draw.choice("ab")} if draw.random() < 0.2 else {}
        drawn = TaskType(f"type{len(types)}", draw.uniform(200, 900), resources, requires)
        if hosts := tuple(filter(drawn.copies_on, fleet)):
            types.append(drawn._replace(hosts=hosts))
    return types


def _arrivals(draw, types):
    """A stream that the pool can keep up with, a burst that it cannot, and some urgent tasks."""
    shares = [draw.uniform(0.2, 1) for _ in types]
    urgent_load = fmean(1 / (type.per_second * HOUR) for type in types)
    load = max(draw.uniform(0.5, 0.8) - urgent_load, 0.1) / sum(shares)
    rates = [load * share * type.per_second for share, type in zip(shares, types, strict=True)]
    rate = min(sum(rates), _MOST_TASKS / ARRIVALS_END)

    def arrival(at, chosen, is_urgent=False):
        tasks = [
            Task(type, type.runtime * draw.uniform(0.9, 1.1), _parents(draw, place))
            for place, type in enumerate(chosen)
        ]
        return Arrival(at, tasks, is_urgent)

    unfit = TaskType("unfit", 60.0, {}, {"zone": "nowhere"})
    arrivals, at = [arrival(0.0, [unfit], is_urgent=True)], 0.0
    while at < ARRIVALS_END:
        arrivals.append(arrival(at, draw.choices(types, rates, k=_size(draw))))
        pace = _LULL if FAULTS_END < at < RECOVERED else 1
        at += len(arrivals[-1].tasks) * draw.expovariate(rate * pace)
    for _ in range(min(round(types[0].per_second * HOUR), _LARGEST_BURST)):
        arrivals.append(arrival(draw.uniform(0, HOUR), types[:1]))
    for hour in range(int(ARRIVALS_END / HOUR)):
        chosen = [draw.choice(types) if hour else types[1]]
        arrivals.append(arrival((hour + draw.uniform(0.2, 0.6)) * HOUR, chosen, is_urgent=True))
    return arrivals


def _size(draw):
    return draw.choice([1, 1, 2, 3, 5, 8])


def _parents(draw, place):
    return [parent for parent in range(place) if draw.random() < 0.3]


def _faults(draw, fleet, types):
    """In half of the cases the narrow type begins by stating far too little."""
    understated = Fault("misstated", 0, FAULTS_END, draw.choice([1 / 60, 0.1]), type=types[0].name)
    faults = draw.choice([[], [understated]])
    for _ in range(draw.randint(2, 6)):
        start = draw.choice([0, draw.uniform(0, FAULTS_END - HOUR)])
        during = (start, min(start + HOUR * draw.choice([0.1, 0.5, 3]), FAULTS_END))
        machine, type = draw.choice(fleet).id, draw.choice(types).name
        choices = [
            Fault("misstated", *during, draw.choice([1 / 60, 0.1, 10]), type=type),
            Fault("misstated", *during, draw.choice([1 / 60, 0.1, 10])),
            Fault("unstated", *during, type=type),
            Fault("slow", *during, 0.005, type=type),  # Its results come from a cache.
            Fault("slow", *during, draw.choice([3, 10]), machine),
            Fault("failing", *during, draw.choice([0.05, 0.3])),
            Fault("failing", *during, machine=machine),
            Fault("failing", *during, type=type),
            Fault("failing", *during, machine=machine, type=type),
            Fault("failing", start, start + 10),
            Fault("down", *during, machine=machine),
        ]
        faults.append(draw.choice(choices))
    return faults
