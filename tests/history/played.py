"""Plays workflows on a simulated cluster, and writes the traces that Nextflow would have."""

import hashlib
from datetime import UTC, datetime

from flowtime_core.records.use import cores_and_bytes
from flowtime_planner.policy import BASELINES
from flowtime_simulator.simulation import simulate

FIELDS = "task_id hash process tag name status exit cpus memory submit start complete duration realtime %cpu peak_rss"  # noqa: E501
BEGAN = datetime(2026, 3, 2, 8, tzinfo=UTC).timestamp()


def traces_of(trace, fleet, tag_of, overhead=0.0):
    """Give the text of a raw trace for each arrival. `overhead` of each runtime is not realtime."""
    result = simulate(trace, fleet, BASELINES["kube"], "hold", keep_spans=True)
    assert None not in result.flowtimes
    texts = []
    for number, (at, workflow) in enumerate(trace):
        spans = {span.task: span for span in result.spans if span.workflow == number}
        rows = [FIELDS.split()]
        for place, span in sorted(spans.items(), key=lambda pair: pair[1].finish):
            task, tag = workflow.tasks[place], tag_of(workflow.tasks[place])
            ready = max((spans[parent].finish for parent in task.parents), default=at)
            submit, start, end = (
                round(1000 * (BEGAN + t)) for t in (ready, span.start, span.finish)
            )
            hash = hashlib.sha256(f"{number} {task.id}".encode()).hexdigest()
            cpus, memory = cores_and_bytes(task.resources)
            used = [f"{100 * task.used.cpu:.1f}", round(task.used.memory)] if task.used else "--"
            name = f"{task.type} ({tag})" if tag else task.type
            about = [place + 1, f"{hash[:2]}/{hash[2:8]}", task.type, tag or "-", name]
            times = [submit, start, end, end - submit, end - start - round(1000 * overhead)]
            rows.append([*about, "COMPLETED", 0, round(cpus), round(memory), *times, *used])
        texts.append("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return texts
