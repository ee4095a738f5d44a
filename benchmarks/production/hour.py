"""Reads the hour's jobs. A row of the file is a stage of equal tasks."""

import csv
import gzip
import sys
from collections import defaultdict
from math import inf
from typing import NamedTuple

from flowtime_core.records.task import TaskSpec
from tests.shared_data import SHARED

FILE = SHARED / "production" / "alibaba-hour.csv.gz"
MACHINE = {"cpu": 96, "memory": 100}  # The file gives memory in hundredths of a machine.


class Stage(NamedTuple):
    name: str
    parents: list[str]
    count: int
    runtime: float
    resources: dict[str, float]


class Job(NamedTuple):
    at: float
    id: str
    stages: list[Stage]

    @property
    def size(self):
        return sum(stage.count for stage in self.stages)

    def tasks(self, noops=True):
        """Every task follows all tasks of its parent stages, so a join stands between large ones.

        Without `noops`, a join is an ordinary task that takes no time.
        """
        ids = {one.name: [f"{one.name}.{n}" for n in range(one.count)] for one in self.stages}
        join = {"noop": True} if noops else {"runtime": 0.0, "resources": {"cpu": 0.05}}
        for name, above, count, runtime, resources in self.stages:
            parents = [task for stage in above for task in ids[stage]]
            if len(parents) * count > 2 * (len(parents) + count):
                yield TaskSpec(name, parents=parents, **join)
                parents = [name]
            for id in ids[name]:
                yield TaskSpec(id, runtime, parents=parents or (), resources=resources)


def read_jobs(seconds=inf):
    """List the jobs that arrive within this many seconds, in the order of their arrival."""
    if not FILE.is_file():
        sys.exit(f"no {FILE}: set FLOWTIME_REFERENCE_DATA to the folder that holds production/")
    stages = defaultdict(list)
    with gzip.open(FILE, "rt") as file:
        for row in csv.DictReader(file):
            resources = {name: float(row[name]) for name in MACHINE}
            size = int(row["tasks"]), float(row["runtime"]), resources
            stage = Stage(row["stage"], row["parents"].split(), *size)
            stages[float(row["arrival"]), row["job"]].append(stage)
    return [Job(*key, stages[key]) for key in sorted(stages) if key[0] < seconds]
