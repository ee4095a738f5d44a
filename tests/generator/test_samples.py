"""Generated use, and samples that are slow at every step."""

import numpy as np
import pytest

from flowtime_core.records.task import TaskSpec
from flowtime_core.records.use import cores_and_bytes
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_simulator.generator.demands import with_requests
from flowtime_simulator.generator.samples import with_slow_samples, with_use
from flowtime_simulator.generator.workflows import generate_workflow


def test_tasks_use_part_of_their_request():
    rng = np.random.default_rng(0)
    workflow = with_use(with_requests(generate_workflow("pipeline", 270, rng), rng), rng, 0)
    used = [(task.used.cpu, task.used.memory) for task in workflow.tasks]
    shares = np.divide(used, [cores_and_bytes(task.resources) for task in workflow.tasks])
    assert shares.max() <= 1
    assert shares.mean(axis=0) == pytest.approx((0.65, 0.33), abs=0.12)


def test_a_sample_has_one_factor_at_every_step():
    tasks = [TaskSpec("index", 100, "index")]
    for sample in range(200):
        tasks.append(TaskSpec(f"trim{sample}", 100, "trim", ["index"]))
        tasks.append(TaskSpec(f"align{sample}", 100, "align", ["index", f"trim{sample}"]))
    runtimes = with_slow_samples(build_workflow(tasks), np.random.default_rng(0), 0.7).runtimes
    assert runtimes[1::2] == runtimes[2::2]
    assert np.log(runtimes[1::2]).std() == pytest.approx(0.7, abs=0.1)
