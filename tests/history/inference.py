"""How many true edges the inference keeps, on simulated runs of workflows whose edges are known.

`python -m tests.history.inference` prints the figures in docs/history.md.
"""

from collections import Counter

from msgspec.structs import replace

from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from tests.history.played import traces_of
from tests.shared_data import SHARED

OVERHEAD = 1.0  # seconds to start a task, so that none takes no time
FLEETS = ("1x2", "3x4", "6x40")


def ancestors_of(workflow):
    """For each task, its ancestors' places as the bits of a number."""
    above = [0] * len(workflow.tasks)
    for task in workflow.shape.order:
        for parent in workflow.parents[task]:
            above[task] |= above[parent] | 1 << parent
    return above


def samples_of(workflow):
    """Name the sample of each task that has one. The recorded workflows have no tags.

    The samples are the tasks of the type from which most tasks descend through just one.
    """
    lineage = [above | 1 << task for task, above in enumerate(ancestors_of(workflow))]
    best = {}
    for name, count in Counter(workflow.types).items():
        firsts = sum(1 << task for task, own in enumerate(workflow.types) if own == name)
        found = {
            id: f"S{(line & firsts).bit_length()}"
            for id, line in zip(workflow.ids, lineage, strict=True)
            if (line & firsts).bit_count() == 1
        }
        if count > 1 and len(found) > len(best):
            best = found
    return best


# How the tasks are tagged, given their sample if they have one.
TAGGINGS = {
    "no tags": lambda sample, id: "",
    "samples": lambda sample, id: sample or "",
    "samples, and a tag of its own on each other task": lambda sample, id: sample or id,
    "samples, and one tag for all other tasks": lambda sample, id: sample or "genome",
}


def inferred(workflow, fleet, tagging):
    """Give the true edges that a path keeps, those that are lost, the graph and the real span."""
    samples = samples_of(workflow)
    slowed = workflow.with_column("runtime", [time + OVERHEAD for time in workflow.runtimes])
    slowed = slowed.with_column("input_bytes", [()] * len(workflow.tasks))
    machines = [replace(m, speed=1.0) for m in read_fleet(fleet)]
    [text] = traces_of(
        [Arrival(0.0, slowed)],
        machines,
        lambda task: TAGGINGS[tagging](samples.get(task.id), task.id),
        OVERHEAD,
    )
    graph = read_workflow(text.encode()).spec
    rows = [line.split("\t") for line in text.splitlines()[1:]]
    rows.sort(key=lambda row: (int(row[9]), int(row[11])))  # as the reader orders its tasks
    place = {int(row[0]) - 1: number for number, row in enumerate(rows)}
    assert [graph.types[place[task]] for task in range(len(rows))] == list(workflow.types)
    above = ancestors_of(graph)
    edges = [(p, task) for task, parents in enumerate(workflow.parents) for p in parents]
    lost = [(p, task) for p, task in edges if not above[place[task]] >> place[p] & 1]
    span = (max(int(row[11]) for row in rows) - int(rows[0][9])) / 1000
    return edges, lost, graph, span


def recorded():
    return {p.stem: read_workflow_file(p).spec for p in sorted(SHARED.glob("recorded/*.json"))}


def main():
    for tagging in TAGGINGS:
        total, losses, ratios = 0, Counter(), []
        for name, workflow in recorded().items():
            for fleet in FLEETS:
                edges, lost, graph, _ = inferred(workflow, fleet, tagging)
                total, losses[name] = total + len(edges), losses[name] + len(lost)
                ratios.append(graph.shape.critical_path / workflow.shape.critical_path)
        ratios.sort()
        print(
            f"{tagging}: {1 - losses.total() / total:.2%} of {total:,} edges kept; lost {+losses}; "
            f"longest path {ratios[0]:.3f} to {ratios[-1]:.2f} times the true one, "
            f"median {ratios[len(ratios) // 2]:.2f}"
        )


if __name__ == "__main__":
    main()
