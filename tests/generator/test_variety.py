"""Pipelines, requests, data, labels and fleets."""

import numpy as np
import pytest

from benchmarks.flowtime import generator
from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow
from flowtime_simulator.generator.demands import (
    BANDWIDTH,
    with_data,
    with_requests,
    with_scarce_label,
)
from flowtime_simulator.generator.fleets import generate_fleet
from flowtime_simulator.generator.workflows import SHAPES, generate_workflow
from tests.shared_data import needs_shared

EVERYTHING = {"capacities": True, "bandwidth": True, "labels": True, "prices": True}


def demanding(shape, size, seed):
    rng = np.random.default_rng(seed)
    workflow = generate_workflow(shape, size, rng)
    return with_scarce_label(with_data(with_requests(workflow, rng), rng, 0.3), rng)


@pytest.mark.parametrize("shape", [*SHAPES, "pipeline"])
def test_a_demanding_workflow_is_valid_seeded_and_of_its_size(shape):
    for seed, size in enumerate([1, 2, 3, 4, 9, 40] * 4):
        workflow = demanding(shape, size, seed)
        assert len(workflow.ids) == size
        assert workflow.shape.total_runtime > 0
        assert read_workflow(write_workflow(workflow)).spec == workflow
        assert workflow == demanding(shape, size, seed)


def test_requests_go_by_type_and_data_takes_its_share():
    workflow = demanding("pipeline", 200, 0)
    assert len(set(zip(workflow.types, workflow.profiles, strict=True))) == len(set(workflow.types))
    assert len({task.resources for task in workflow.tasks}) > 5
    fetching = sum(sum(task.input_bytes) for task in workflow.tasks) / BANDWIDTH
    assert fetching == pytest.approx(0.3 * workflow.shape.total_runtime)


def test_every_task_fits_some_machine_of_every_fleet():
    tasks = {
        (task.resources, task.requires)
        for workflow in (demanding("pipeline", 100, seed) for seed in range(60))
        for task in workflow.tasks
    }
    for seed in range(60):
        fleet = generate_fleet(1 + seed % 20, np.random.default_rng(seed), **EVERYTHING)
        assert len({machine.id for machine in fleet}) == 1 + seed % 20
        for machine in fleet:
            machine.check()
        for resources, requires in tasks:
            assert any(
                set(requires) <= machine.labels.items()
                and all(held <= dict(machine.capacity)[name] for name, held in resources)
                for machine in fleet
            )


@pytest.mark.parametrize("seed", range(5))
def test_speeds_labels_and_prices(seed):
    def fleet(speeds, **options):
        return generate_fleet(16, np.random.default_rng(seed), speeds, **options)

    assert {machine.speed for machine in fleet("equal")} == {1}
    assert len({machine.speed for machine in fleet("mixed")}) > 1
    assert [m.speed for m in fleet("mixed")] == [m.speed for m in fleet("mixed", **EVERYTHING)]
    priced = fleet("few_fast", prices=True, labels=True)
    assert 1 <= sum(machine.speed >= 2 for machine in priced) <= 4
    assert 1 <= sum(bool(machine.labels) for machine in priced) <= 4
    assert priced[-1].price / priced[-1].speed > priced[0].price / priced[0].speed
    with pytest.raises(InvalidInputError, match="unknown speeds 'fast'"):
        fleet("fast")


@needs_shared
def test_pipelines_are_like_the_recorded_runs_and_the_other_shapes_are_not():
    recorded = generator.recorded()
    assert generator.misses(recorded, generator.generated(["pipeline"])) == []
    assert generator.misses(recorded, generator.generated(SHAPES, 50))
