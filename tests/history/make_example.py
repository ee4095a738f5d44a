"""Writes examples/history: made-up pipelines, played under `kube` on history-fleet.csv.

Run it from the repository's root with `python -m tests.history.make_example`.
"""

from datetime import UTC, datetime
from pathlib import Path
from random import Random

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from tests.history.played import BEGAN, traces_of

GIB = 2**30
# Each step's parent, minutes, requested cores and GiB, and used cores and GiB.
PIPELINES = {
    "RNASEQ": {
        "FASTQC": (None, 6, 6, 36, 1.8, 1.1),
        "TRIM": (None, 14, 12, 72, 6.5, 1.6),
        "ALIGN": ("TRIM", 42, 12, 72, 10.2, 33),
        "SORT": ("ALIGN", 9, 6, 36, 4.1, 5.2),
        "QUANTIFY": ("SORT", 16, 6, 36, 5.0, 11),
    },
    "VARIANTS": {
        "FASTP": (None, 11, 12, 16, 7.4, 2.3),
        "MAP": ("FASTP", 55, 16, 60, 14.6, 19),
        "MARK_DUPLICATES": ("MAP", 24, 6, 64, 1.7, 21),
        "CALL": ("MARK_DUPLICATES", 38, 4, 32, 2.2, 6.4),
        "ANNOTATE": ("CALL", 7, 6, 36, 2.9, 3.8),
    },
}


def pipeline(name, samples, rng):
    tasks = []
    for sample in samples:
        size = rng.lognormvariate(0, 0.4)
        for step, (parent, minutes, cpus, gib, cores, peak) in PIPELINES[name].items():
            task = TaskSpec(
                f"{step} {sample}",
                round(60 * minutes * size * rng.lognormvariate(0, 0.12), 1),
                f"{name}:{step}",
                [f"{parent} {sample}"] if parent else [],
                resources={"cpu": cpus, "memory": gib * GIB},
                used={
                    "cpu": min(cpus, cores * rng.lognormvariate(0, 0.08)),
                    "memory": peak * GIB * size**0.2 * rng.lognormvariate(0, 0.04),
                },
            )
            tasks.append(task)
    report = TaskSpec(
        "REPORT ",
        round(rng.uniform(70, 130), 1),
        f"{name}:REPORT",
        [task.id for task in tasks],
        resources={"cpu": 2, "memory": 12 * GIB},
        used={"cpu": 0.8, "memory": rng.uniform(0.5, 0.7) * GIB},
    )
    return build_workflow([*tasks, report])


def main():
    rng, at, trace, names = Random(1), 0.0, [], []
    for number in range(12):
        names.append(rng.choice(list(PIPELINES)))
        samples = [f"S{number + 1:02}{n + 1:02}" for n in range(rng.choice((3, 4, 6, 8, 12)))]
        trace.append(Arrival(at, pipeline(names[-1], samples, rng)))
        at += round(rng.expovariate(1 / 3600))
    fleet = read_fleet("examples/history-fleet.csv")
    texts = traces_of(trace, fleet, lambda task: task.id.partition(" ")[2], overhead=4.0)
    folder = Path("examples/history")
    folder.mkdir(exist_ok=True)
    for name, (at, _), text in zip(names, trace, texts, strict=True):
        began = datetime.fromtimestamp(BEGAN + at, UTC)
        (folder / f"trace_{began:%Y-%m-%d_%H-%M-%S}_{name.lower()}.txt").write_text(text)


if __name__ == "__main__":
    main()
