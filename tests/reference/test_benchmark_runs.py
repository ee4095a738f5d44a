import numpy as np
import pytest

from benchmarks.flowtimes import Benchmark, rule_flowtimes
from flowtime_model.model_file import Model, read_model
from flowtime_model.scenario import Scenario
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.fleets import read_fleet
from flowtime_simulator.generator import generate_trace

BUSY = Scenario(generate_trace(200, 6, seed=0, sizes=[12]), read_fleet("3x1"))


def test_a_cached_run_serves_its_own_case_alone(tmp_path):
    changes = [
        {},
        {"trace": generate_trace(200, 6, seed=0, sizes=[13])},
        {"trace": generate_trace(20, 6, seed=0, sizes=[12])},
        {"fleet": read_fleet("3x2")},
        {"dispatch": "hold"},
        {"order": "listed"},
        {"disturbances": Disturbances(noise=0.5)},
    ]
    benchmark = Benchmark(read_model(), cache=tmp_path)
    for scenario in (BUSY._replace(**change) for change in changes):
        for rule in ("heft", "est"):
            assert np.array_equal(benchmark.rule(rule, scenario), rule_flowtimes(rule, scenario))
    assert len(list(tmp_path.iterdir())) == 2 * len(changes)


def test_the_cache_is_read_until_it_is_recomputed(tmp_path):
    true = Benchmark(read_model(), cache=tmp_path).rule("heft", BUSY)
    np.save(next(tmp_path.iterdir()), true + 1)
    assert np.array_equal(Benchmark(read_model(), False, tmp_path).rule("heft", BUSY), true + 1)
    assert np.array_equal(Benchmark(read_model(), True, tmp_path).rule("heft", BUSY), true)


def test_a_missed_target_fails_by_name():
    benchmark = Benchmark(read_model())
    benchmark.expect(True, "this one is met")
    benchmark.finish()
    benchmark.expect(False, "too slow on 6x4")
    with pytest.raises(SystemExit, match=r"^Missed: too slow on 6x4$"):
        benchmark.finish()


def test_slack_is_not_measured_under_the_actors_name():
    overflowing = Model(np.full_like(read_model().weights, 1e38))
    with pytest.raises(SystemExit, match="not finite"):
        Benchmark(overflowing).actor(BUSY)
