import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.common.inputs import code_digest
from benchmarks.common.runs import Runs, rule_flowtimes
from flowtime_formats.fleets import read_fleet
from flowtime_model.model_file import Model, read_model
from flowtime_model.scenario import Scenario
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.generator.arrivals import generate_trace
from tests.shared_data import ROOT

BUSY = Scenario(generate_trace(200, 6, seed=0, sizes=[12]), read_fleet("3x1"))


def test_a_cached_run_serves_its_own_case_alone(tmp_path):
    changes = [
        {},
        {"trace": generate_trace(200, 6, seed=0, sizes=[13])},
        {"trace": generate_trace(20, 6, seed=0, sizes=[12])},
        {"fleet": read_fleet("3x2")},
        {"dispatch": "queue"},
        {"order": "listed"},
        {"disturbances": Disturbances(noise=0.5)},
    ]
    runs = Runs(read_model(), cache=tmp_path)
    for scenario in (BUSY._replace(**change) for change in changes):
        for rule in ("heft", "est"):
            assert np.array_equal(runs.rule(rule, scenario), rule_flowtimes(rule, scenario))
    assert len(list(tmp_path.rglob("*.npy"))) == 2 * len(changes)


def test_the_cache_is_read_until_it_is_recomputed(tmp_path):
    true = Runs(read_model(), cache=tmp_path).rule("heft", BUSY)
    np.save(next(tmp_path.rglob("*.npy")), true + 1)
    assert np.array_equal(Runs(read_model(), False, tmp_path).rule("heft", BUSY), true + 1)
    assert np.array_equal(Runs(read_model(), True, tmp_path).rule("heft", BUSY), true)


def test_a_run_of_other_code_is_not_reused(tmp_path, monkeypatch):
    true = Runs(read_model(), cache=tmp_path).rule("heft", BUSY)
    np.save(next(tmp_path.rglob("*.npy")), true + 1)
    monkeypatch.setattr("benchmarks.common.runs.code_digest", lambda: "changed")
    assert np.array_equal(Runs(read_model(), cache=tmp_path).rule("heft", BUSY), true)


@pytest.mark.parametrize(
    "name", ["core/flowtime_core/a.py", "model/flowtime_model/weights/a.bin", "benchmarks/a.py"]
)
def test_the_digest_follows_the_code(tmp_path, name):
    for root, text in (("one", "a"), ("copy", "a"), ("edited", "b")):
        (tmp_path / root / name).parent.mkdir(parents=True)
        (tmp_path / root / name).write_text(text)
    one, copy, edited = (code_digest(tmp_path / root) for root in ("one", "copy", "edited"))
    assert one == copy != edited


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("flowtime.reference", "FLOWTIME_REFERENCE_DATA"),
        ("makespan.agents", "FLOWTIME_REFERENCE_DATA"),
        ("learning.online", "FLOWTIME_REFERENCE_DATA"),
        ("learning.online --saved --cases changing --workflows 7", "no run of this code is saved"),
    ],
)
def test_a_benchmark_with_nothing_to_measure_fails(tmp_path, command, message):
    done = subprocess.run(
        [sys.executable, "-m", *f"benchmarks.{command}".split()],
        cwd=ROOT,
        env=os.environ | {"FLOWTIME_REFERENCE_DATA": str(tmp_path), "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_slack_is_not_measured_under_the_actors_name():
    overflowing = Model(np.full_like(read_model().weights, 1e38))
    with pytest.raises(SystemExit, match="not finite"):
        Runs(overflowing).actor(BUSY)
