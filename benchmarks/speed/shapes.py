"""Awkward graphs at one size and at ten times that size: CPU time should grow about tenfold."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

from benchmarks.common.checks import Checks
from flowtime_core.commands.policy import Policy
from flowtime_core.records.settings import Dispatch
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import WorkflowSpec, build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow
from flowtime_model.actor import load_actor
from flowtime_planner.policy import RULES
from flowtime_simulator.simulation import simulate

checks = Checks("speed.shapes")

POLICIES: dict[str, Callable[[], Policy]] = {
    **{name: partial(RULES.__getitem__, name) for name in RULES},
    "actor": cache(load_actor),
}


def layers(widths: Sequence[int], scale: float = 1.0) -> WorkflowSpec:
    """Each task depends on the whole layer before it. Runtimes are 1 to 7 times `scale`."""
    tasks: list[TaskSpec] = []
    above: list[str] = []
    for width in widths:
        numbers = range(len(tasks), len(tasks) + width)
        tasks += [TaskSpec(f"t{n}", scale * (1 + n % 7), "work", above) for n in numbers]
        above = [f"t{n}" for n in numbers]
    return build_workflow(tasks)


# Each takes a size, of which 100 is the one that its name states.
SHAPES: dict[str, Callable[[int], list[WorkflowSpec]]] = {
    "chain of 20,000": lambda size: [layers([1] * 200 * size)],
    "30 full layers of 30": lambda size: [layers([30] * max(2, 30 * size // 100))],
    "10,000 feeding one": lambda size: [layers([100 * size, 1])],
    "2,000 zero runtimes": lambda size: [layers([5] * 4 * size, scale=0.0)],
    "one task, 1,000 times": lambda size: [layers([1])] * 10 * size,
}


def as_yaml(spec: WorkflowSpec) -> bytes:
    tasks = (
        f"- id: {t.id}\n  type: {t.type}\n  runtime: {t.runtime}\n"
        f"  parents: [{', '.join(t.parents)}]\n"
        for t in spec.task_specs()
    )
    return f"tasks:\n{''.join(tasks)}".encode()


def as_dax(spec: WorkflowSpec) -> bytes:
    lines = []
    for task in spec.task_specs():
        lines.append(f'<job id="{task.id}" name="{task.type}" runtime="{task.runtime}"/>')
        parents = "".join(f'<parent ref="{parent}"/>' for parent in task.parents)
        lines.append(f'<child ref="{task.id}">{parents}</child>')
    return "\n".join(["<adag>", *lines, "</adag>"]).encode()


def as_wfformat(spec: WorkflowSpec) -> bytes:
    tasks = spec.task_specs()
    workflow = {
        "specification": {
            "tasks": [{"id": t.id, "name": t.type, "parents": t.parents} for t in tasks]
        },
        "execution": {"tasks": [{"id": t.id, "runtimeInSeconds": t.runtime} for t in tasks]},
    }
    return json.dumps({"workflow": workflow}).encode()


WRITERS = {"JSON": write_workflow, "YAML": as_yaml, "DAX": as_dax, "WfFormat": as_wfformat}


def reading_seconds(write: Callable[[WorkflowSpec], bytes], specs: list[WorkflowSpec]) -> float:
    files = [write(spec) for spec in specs]
    start = time.process_time()
    read = [read_workflow(file).spec for file in files]
    seconds = time.process_time() - start
    if read != specs:
        raise AssertionError("a workflow was misread")
    return seconds


def scheduling_seconds(policy: Policy, dispatch: Dispatch, specs: list[WorkflowSpec]) -> float:
    trace = [Arrival(0.0, spec) for spec in specs]
    start = time.process_time()
    result = simulate(trace, read_fleet("6x4"), policy, dispatch)
    seconds = time.process_time() - start
    if None in result.flowtimes or result.decisions != sum(len(spec.ids) for spec in specs):
        raise AssertionError("the run did not schedule each task once")
    return seconds


def best_seconds(measure: Callable[[], float]) -> float:
    """Short runs are noisy, so they are repeated."""
    runs = [measure()]
    while len(runs) < 5 and sum(runs) < 1:
        runs.append(measure())
    return min(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100, help="percent of the stated sizes")
    parser.add_argument("--policies", nargs="*", choices=POLICIES, default=list(POLICIES))
    options = checks.parse(parser, "policies")
    steps = {f"read {name}": partial(reading_seconds, write) for name, write in WRITERS.items()}
    for name in options.policies:
        for dispatch in ("queue", "hold"):
            steps[f"{name}, {dispatch}"] = partial(scheduling_seconds, POLICIES[name](), dispatch)
    for step in steps.values():
        step([layers([2, 2])])  # compiles and imports what the first call would be charged for
    print(f"{'shape':<24}{'step':<16}{'seconds':>9}{'at 10x':>9}{'growth':>8}")
    worst = 0.0
    for shape, make in SHAPES.items():
        sizes = make(options.size), make(10 * options.size)
        for name, step in steps.items():
            small, large = (best_seconds(partial(step, specs)) for specs in sizes)
            worst = max(worst, large / small)
            print(f"{shape:<24}{name:<16}{small:9.3f}{large:9.3f}{large / small:8.1f}", flush=True)
    checks.hold("worst growth at ten times the size", worst)
    checks.finish()


if __name__ == "__main__":
    main()
