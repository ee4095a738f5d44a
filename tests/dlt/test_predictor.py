import math
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from flowtime_dlt import training
from flowtime_dlt.answers import answer
from flowtime_dlt.errors import DltError
from flowtime_dlt.evaluation import accuracy, evaluate
from flowtime_dlt.features import FEATURES, features_of
from flowtime_dlt.predictor import Predictor, load_predictor
from flowtime_dlt.samples import Samples
from flowtime_dlt.schema import Configuration
from flowtime_dlt.trees import Trees
from tests.dlt.trees import body

# Format 1, set by hand: log(T* / load) = 1 + relu(root_gflops - 4) / 2.
STORED = Path(__file__).parent / "format-1.safetensors"
CHILDREN = [(2, 20), (4, 20), (9, 110)]


def test_the_shipped_network_on_fresh_configurations():
    report, _ = evaluate(load_predictor(), 10_000, seed=2024)
    for measured in (report.uniform, report.alike):
        assert measured.r2 >= 0.99
        assert measured.mape_percent <= 2.5
        assert measured.not_positive == 0
    for bands in (report.by_size, report.by_load, report.by_heterogeneity):
        assert sum(band.samples for band in bands) == 10_000
    assert list(report.importance)[:2] == ["load_gb", "root_gflops"]


@pytest.mark.parametrize("children", [3, 10, 20])
def test_identical_children_are_estimated_well(children):
    result = answer(Configuration(**body(15, 10, [(10, 100)] * children)))
    assert result.predicted_t_star == pytest.approx(result.t_star, rel=0.05)


def test_features_by_hand():
    features = features_of(Trees.of([Configuration(**body(7, 3, CHILDREN))]))[0]
    speed_std, link_std = math.sqrt(26 / 3), math.sqrt(1800)
    summaries = [3, 7, 3, 5, speed_std, 2, 9, 50, link_std, 20, 110]
    assert features == pytest.approx([*summaries, 0.1, speed_std / 5, link_std / 50, 4.5, 5.5])


def test_accuracy_by_hand():
    echoes_the_load = Predictor([(np.eye(len(FEATURES))[:, [1]], np.zeros(1))], "t_star")
    features = np.zeros((2, len(FEATURES)))
    features[:, 1] = 110, 240
    measured = accuracy(echoes_the_load, Samples(features, np.array([100.0, 300.0])))
    assert measured.mape_percent == pytest.approx(15)
    assert measured.mae_seconds == pytest.approx(35)
    assert measured.r2 == pytest.approx(1 - 3700 / 20_000)


@pytest.mark.parametrize(
    ("fields", "inside"),
    [
        (body(1, 15, [(1, 10), (15, 150), (1, 150)]), True),
        (body(100, 1, [(5, 50)] * 20), True),
        (body(10, 5, [(5, 50)] * 21), False),
        (body(10, 5, CHILDREN[:2]), False),
        (body(10, 5, []), False),
        (body(101, 5, CHILDREN), False),
        (body(10, 16, CHILDREN), False),
        (body(10, 5, [*CHILDREN, (0.9, 50)]), False),
        (body(10, 5, [*CHILDREN, (5, 151)]), False),
        (body(10, 5, CHILDREN, gflop_per_gb=1000), False),
        (body(10, 50, [(50, 50)] * 3, gflop_per_gb=1000), True),
    ],
)
def test_says_when_the_input_is_outside_its_range(fields, inside):
    assert answer(Configuration(**fields)).prediction_in_range is inside


def test_more_work_per_gb_is_the_same_as_slower_processors():
    faster = [(gflops * 7, link) for gflops, link in CHILDREN]
    plain = answer(Configuration(**body(10, 5, CHILDREN)))
    scaled = answer(Configuration(**body(10, 35, faster, gflop_per_gb=700)))
    assert scaled.predicted_t_star == pytest.approx(plain.predicted_t_star)


def test_a_load_past_the_range_scales_the_estimate():
    usual, huge = (answer(Configuration(**body(load, 5, CHILDREN))) for load in (100, 5000))
    assert huge.predicted_t_star == pytest.approx(50 * usual.predicted_t_star)


def test_far_outside_its_range_the_estimate_stays_possible():
    result = answer(Configuration(**body(1e6, 1e4, [(10, 100)] * 500)))
    assert 1e6 / 100.1 <= result.predicted_t_star * (1 + 1e-12) <= 1e6 / 100 * (1 + 1e-9)


def test_a_stored_model_keeps_its_meaning():
    result = answer(Configuration(**body(10, 6, CHILDREN)), load_predictor(STORED))
    assert result.predicted_t_star == pytest.approx(10 * math.exp(2))


@pytest.mark.parametrize(
    ("version", "tensors", "cause"),
    [
        (2, {}, "format"),
        (1, {"1.weight": np.ones((5, 1), np.float32)}, "layer 1 has the wrong shape"),
        (1, {"1.bias": np.full(1, np.nan, np.float32)}, "not finite"),
    ],
)
def test_a_damaged_model_is_refused(tmp_path, version, tensors, cause):
    metadata = {"format": f"flowtime-dlt/{version}", "target": "t_star"}
    save_file({**load_file(STORED), **tensors}, tmp_path / "model", metadata)
    with pytest.raises(DltError, match=cause):
        load_predictor(tmp_path / "model")


@pytest.mark.parametrize("recipe", training.RECIPES.values())
def test_training_learns_and_repeats(recipe):
    first, second = (training.train(recipe, 4000, 12, 5, lambda *_: None) for _ in range(2))
    assert accuracy(first.predictor, first.held_out).r2 > 0.85
    assert np.array_equal(first.predictor.layers[0][0], second.predictor.layers[0][0])
    assert [weight.shape[1] for weight, _ in first.predictor.layers] == [128, 64, 32, 1]


def test_training_stops_ten_epochs_after_its_best():
    losses = []
    trained = training.train(training.RECIPES["paper"], 100, 999, 0, lambda _, x: losses.append(x))
    assert trained.epochs == len(losses) == np.argmin(losses) + 1 + 10
