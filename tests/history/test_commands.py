import pytest

from flowtime_cli.train import _workload
from tests.history.test_nextflow import READABLE, trace
from tests.shared_data import ROOT

EXAMPLE, FLEET = ROOT / "examples/history", ROOT / "examples/history-fleet.csv"


@pytest.fixture
def two_runs(tmp_path):
    """On one machine the second run waits until 100, though it really did not."""
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a.txt").write_text(trace(("B", 60, 80)))
    (tmp_path / "runs/b.txt").write_text(trace(("A", 0, 100)))
    (tmp_path / "fleet.csv").write_text("id,speed\nm,1\n")
    return tmp_path / "runs", tmp_path / "fleet.csv"


def test_simulate_plays_each_run_when_it_arrived(flowtime, two_runs):
    runs, fleet = two_runs
    run = flowtime("simulate", *runs.iterdir(), "--fleet", fleet, "--policy", "slack", "--json")
    assert run.json["flowtimes"] == [100, 60]
    assert run.json["observed"] == {"mean_flowtime": 60, "flowtimes": [100, 20]}


def test_compare_has_the_real_flowtime_as_the_observed_row(flowtime, two_runs):
    runs, fleet = two_runs
    [case] = flowtime("compare", runs, "--fleet", fleet, "--policy", "kube", "--json").json["cases"]
    means = {name: one["mean_flowtime"] for name, one in case["policies"].items()}
    assert means == {"slack": 80, "kube": 80, "observed": 60}
    assert any("Add cpus and memory" in caveat for caveat in case["caveats"])
    assert "give --fleet" in flowtime("compare", runs).err


def test_a_history_is_not_mixed_with_another_trace(flowtime, two_runs):
    for command in ("simulate", "compare"):
        run = flowtime(command, two_runs[0], ROOT / "examples/trace.csv", "--fleet", "1x1")
        assert run.status == 1
        assert "trace.csv" in run.err
        assert "give it alone" in run.err


def test_sizes_needs_no_service(flowtime, tmp_path):
    (tmp_path / "trace").write_text(READABLE.replace("|", "\t"))
    align, sort = flowtime("sizes", tmp_path, "--json").json["types"]
    assert (align["type"], align["runs"], align["runtime"], sort["type"]) == (
        "ALIGN",
        1,
        3720,
        "SORT",
    )
    assert align["core_hours"]["unused"] == pytest.approx((4 - 2.505) * 3720 / 3600)
    assert align["memory_gib_hours"]["unused"] == pytest.approx(14.5 * 3720 / 3600)
    assert "68% went unused" in flowtime("sizes", EXAMPLE).out


def test_train_keeps_the_real_gaps_if_it_has_a_fleet_and_enough_runs(two_runs):
    workload = _workload([EXAMPLE], None, str(FLEET), None, None, "rank")
    assert (len(workload.workflows), workload.gaps[1]) == (12, 3600 + 31 * 60 + 32)
    few = _workload([two_runs[0]], None, "1x1", None, None, "rank")
    assert (len(few.workflows), few.gaps) == (2, ())


def test_a_workflow_that_has_not_run_is_no_history(flowtime):
    run = flowtime("simulate", ROOT / "examples/workflows/render.argo.yaml", "--fleet", "1x1")
    assert "has no record of a run" in run.err
