"""The generator's workflows beside eight recorded runs, to which its `pipeline` shape is fitted.

It fails if the median recorded run lies outside the middle 80% of the pipelines in any statistic,
or if their totals do not differ a hundredfold.
"""

import sys
from collections.abc import Sequence

import numpy as np

from benchmarks.common.inputs import require_reference_data
from flowtime_core.records.dag import shape_of
from flowtime_core.records.workflow_spec import WorkflowSpec
from flowtime_formats.workflows.detect import read_workflow_file
from flowtime_simulator.generator.demands import with_data
from flowtime_simulator.generator.pipelines import PIPELINE_SIZES
from flowtime_simulator.generator.workflows import SHAPES, generate_workflows
from tests.shared_data import SHARED

COUNT = 400
TOTAL = "Total runtime, s"


def statistics(workflow: WorkflowSpec) -> dict[str, float]:
    runtimes = np.sort(workflow.shape.runtimes)
    size, total = len(runtimes), runtimes.sum()
    edge_bytes = [size or 0 for task in workflow.tasks for size in task.input_bytes] or [0]
    return {
        "Tasks": size,
        "Tasks of a type": size / len(set(workflow.types)),
        "Edges of a task": workflow.edges / size,
        "Depth": shape_of(workflow.parents, [1.0] * size).critical_path,
        "Tasks with no parent, %": 100 * workflow.parents.count(()) / size,
        "Tasks of no runtime, %": 100 * np.mean(runtimes == 0),
        "Work in the longest tenth, %": 100 * runtimes[-max(1, size // 10) :].sum() / total,
        TOTAL: total,
        "Total over critical path": total / workflow.shape.critical_path,
        "Median edge, kB": np.median(edge_bytes) / 1e3,
        "Edges' kB for a second of work": sum(edge_bytes) / 1e3 / total,
    }


def columns(workflows: Sequence[WorkflowSpec]) -> dict[str, np.ndarray]:
    rows = [statistics(workflow) for workflow in workflows]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def recorded() -> dict[str, np.ndarray]:
    files = sorted((SHARED / "recorded").glob("*.json"))
    return columns([read_workflow_file(file).spec for file in files])


def generated(shapes: Sequence[str], count: int = COUNT) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    workflows = generate_workflows(count, rng, shapes, PIPELINE_SIZES)
    return columns([with_data(workflow, rng) for workflow in workflows])


def misses(real: dict[str, np.ndarray], made: dict[str, np.ndarray]) -> list[str]:
    missed = [
        name
        for name, values in made.items()
        if not np.quantile(values, 0.1) <= np.median(real[name]) <= np.quantile(values, 0.9)
    ]
    least, most = np.quantile(made[TOTAL], [0.05, 0.95])
    return missed + ["the spread of totals"] * bool(most < 100 * least)


def spread(values: np.ndarray) -> str:
    low, middle, high = (
        f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
        for value in np.quantile(values, [0.1, 0.5, 0.9])
    )
    return f"{middle} ({low} to {high})"


def main() -> None:
    require_reference_data()
    real, made, others = recorded(), generated(["pipeline"]), generated(SHAPES)
    print("| Median (10th to 90th percentile) | Recorded | `pipeline` | The six other shapes |")
    print("|---|--:|--:|--:|")
    for name in real:
        print(f"| {name} | {' | '.join(spread(each[name]) for each in (real, made, others))} |")
    if missed := misses(real, made):
        sys.exit(f"Failed: the fit is off in {', '.join(missed)}")


if __name__ == "__main__":
    main()
