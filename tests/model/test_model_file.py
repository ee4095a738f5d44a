import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import TaskSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_model.actor import load_actor
from flowtime_model.model_file import BadModelError, decode_model, read_model, write_model
from flowtime_model.rollouts import rollout_of
from flowtime_model.scenario import Scenario
from flowtime_planner.actor import layout
from flowtime_simulator.generator.arrivals import generate_trace
from flowtime_simulator.simulation import simulate
from tests.core.pools import workflow
from tests.model.models import play, random_model

STORED = Path(__file__).parent / "samples"
ABOUT = {"format_version": 2, "temperature": 1, "neighbours": 3, "recipe": {}}
ABOUT |= {"features": layout.FEATURES, "candidates": "varied"}


def saved(tensors=None, **about):
    zeros = {name: np.zeros(shape, np.float32) for name, shape in layout.TENSORS.items()}
    tensors = zeros | (tensors or {})
    kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    return safetensors.numpy.save(kept, {"flowtime": json.dumps(ABOUT | about)})


def test_a_model_reads_back_whole(tmp_path):
    critic = {"value.weight": np.ones((2, 3), np.float32)}
    model = random_model(temperature=0.25, neighbours=2, recipe={"seed": 7}, critic=critic)
    write_model(tmp_path / "model", model)
    again = read_model(tmp_path / "model")
    assert np.array_equal(again.weights, model.weights)
    assert (again.temperature, again.neighbours, again.recipe) == (0.25, 2, {"seed": 7})
    assert np.array_equal(again.critic["value.weight"], critic["value.weight"])


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "not a safetensors file"),
        (saved()[:-1], "not a safetensors file"),
        (safetensors.numpy.save({"x": np.zeros(1)}), "no `flowtime` metadata"),
        (saved(format_version=1, feature_version=2), "feature_version is 2"),
        (saved(format_version=3), "format_version is 3"),
        (saved(candidates="all"), "candidates 'all'"),
        (saved(left_to_rule=[["data"]]), "left_to_rule"),
        (saved(features=None), "does not name its features"),
        (saved(features={"shared": ["moon"]}), "'shared' feature 'moon'"),
        (saved(features={"node": ["tail", "tail"]}), "feature twice"),
        (saved(format_version="x"), "format_version is 'x'"),
        (saved(temperature=float("nan")), "temperature nan"),
        (saved(neighbours=10**6), "neighbours"),
        (saved({"out.bias": None}), "lacks the tensor out.bias"),
        (saved({"out.bias": np.zeros(2, np.float32)}), "out.bias has shape"),
        (saved({"out.bias": np.zeros(1)}), "float64"),
        (saved({"out.bias": np.full(1, np.inf, np.float32)}), "not finite"),
        (saved({"extra": np.zeros(1, np.float32)}), "unknown tensor 'extra'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_does_not_fit_is_refused_by_name(data, named):
    with pytest.raises(BadModelError) as refusal:
        decode_model(data)
    assert named in refusal.value.detail


@pytest.mark.parametrize("part", layout.FEATURES)
def test_a_file_that_lacks_a_feature_and_lists_the_rest_backwards_decides_the_same(part):
    model, whole = random_model(), random_model()
    tensors, stored = layout.tensors_of(model.weights), {}
    for name, tensor in tensors.items():
        if layout.INPUTS.get(name) == part:
            tensor[:, 4], kept = 0, np.delete(np.arange(tensor.shape[1]), 4)[::-1]
        stored[name] = (tensor[:, kept] if layout.INPUTS.get(name) == part else tensor).copy("C")
    names = [layout.FEATURES[part][column] for column in kept]
    read = decode_model(saved(stored, features=layout.FEATURES | {part: names}))

    rollout = rollout_of(Scenario(generate_trace(60, 20, seed=0), read_fleet("5x2")))
    same, again, other = (play(rollout, one).flowtimes.tolist() for one in (model, read, whole))
    assert same == again != other


def test_a_stored_model_of_version_1_decides_as_it_did():
    spec = workflow(a=5, b=(40, "a"), c=(9, "a"), d=(22, "a"), e=(3, "b", "c"), f=(14, "d", "e"))
    trace = [Arrival(7.0 * number, spec) for number in range(12)]
    result = simulate(
        trace, read_fleet("5x1"), load_actor(STORED / "version-1.safetensors"), "queue"
    )
    assert result.flowtimes == pytest.approx(json.loads((STORED / "version-1.json").read_text()))


def test_a_stored_model_of_version_2_decides_as_it_did_and_chooses_no_size():
    needs = {"type": "t", "resources": {"cpu": 4}, "used": {"cpu": 2.5}}
    tasks = [TaskSpec(f"t{n}", 5.0 + 7 * n, parents=["t0"] * (n > 0), **needs) for n in range(6)]
    trace = [Arrival(9.0 * number, build_workflow(tasks)) for number in range(16)]
    fleet = [MachineSpec(f"m{n}", 1.0 + n, 64, capacity=(("cpu", 8000),)) for n in range(3)]
    actor = load_actor(STORED / "version-2.safetensors")
    result = simulate(trace, fleet, actor, "hold", settings={"sizing": True})
    assert result.flowtimes == pytest.approx(json.loads((STORED / "version-2.json").read_text()))
