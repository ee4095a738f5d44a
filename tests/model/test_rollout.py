"""The compiled rollout against the core, decision for decision."""

import numpy as np
import pytest
from msgspec.structs import replace

from flowtime_core.errors import InvalidInputError
from flowtime_core.specs import MachineSpec
from flowtime_model.actor import Actor
from flowtime_model.inference import layout
from flowtime_model.model_file import read_model
from flowtime_model.rollout.run import play
from flowtime_model.rollout.world import build_world
from flowtime_model.scenario import Scenario
from flowtime_model.training.generated import GeneratedScenarios
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator import generate_trace
from flowtime_simulator.simulation import simulate
from flowtime_simulator.workload import Arrival
from tests.model.models import random_model


def assert_same_decisions(scenario, model):
    trace, fleet, *options = scenario
    core = simulate(trace, fleet, Actor(model, "tested"), *options, keep_spans=True)
    played = play(build_world(scenario), model)
    in_order = sorted(core.spans, key=lambda span: (span.workflow, span.task))
    assert [fleet[row].id for row in played.machines] == [span.machine for span in in_order]
    assert played.flowtimes.tolist() == core.flowtimes
    assert played.makespan == core.makespan


@pytest.mark.parametrize("seed", range(12))
def test_generated_scenarios(seed):
    scenario = GeneratedScenarios(tasks=600, hold_share=0.4, noisy_share=0.4).draw(seed)
    assert_same_decisions(scenario, random_model(seed) if seed % 3 == 0 else read_model())


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
@pytest.mark.parametrize("order", ["rank", "listed"])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_labels_and_slots(dispatch, order, noise):
    fleet = [MachineSpec("gpu", 3, 2, {"gpu": "yes"}), MachineSpec("big", 2, 8)]
    fleet += [MachineSpec(f"small{number}", 1) for number in range(4)]
    trace = []
    for at, workflow in generate_trace(15, 20, seed=3, sizes=[12, 20])[::-1]:
        requires = tuple((("gpu", "yes"),) * (task % 5 == 0) for task in range(len(workflow.ids)))
        trace.append(Arrival(at, replace(workflow, requires=requires)))
    scenario = Scenario(trace, fleet, dispatch, order, Disturbances(noise=noise))
    assert_same_decisions(scenario, read_model())


def test_leaving_out_a_graph_that_is_not_read_changes_nothing():
    model = random_model()
    layout.tensors_of(model.weights)["from_graph.weight"][:] = 0
    assert_same_decisions(GeneratedScenarios(tasks=400, hold_share=0).draw(0), model)


def test_exploring_follows_its_seed():
    world = build_world(GeneratedScenarios(tasks=400, hold_share=0).draw(0))
    first, again, other = (play(world, random_model(), seed).machines for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_what_the_rollout_cannot_simulate_is_refused():
    scenario = GeneratedScenarios(tasks=100).draw(0)
    with pytest.raises(InvalidInputError, match="failures"):
        build_world(scenario._replace(disturbances=Disturbances(failure_rate=0.1)))
