import json
import tarfile

import pytest

from flowtime_cli.train import _workload
from flowtime_core.records.use import cores_and_bytes
from flowtime_model.model_file import read_model
from tests.history.test_nextflow import GIB, READABLE, trace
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


def test_train_learns_on_a_history(flowtime, tmp_path, monkeypatch):
    monkeypatch.setattr("flowtime_model.training.run.draw_curve", lambda rows, objective: b"")
    brief = ("tasks=40", "validation_scenarios=1", "rounds=1", "scenarios=1")
    options = [word for setting in brief for word in ("--set", setting)]
    out = tmp_path / "model"
    run = flowtime("train", EXAMPLE, "--fleet", FLEET, "--from", "shipped", "--out", out, *options)
    assert run.status == 0, run.err
    assert "12 given" in json.dumps(read_model(out).recipe)


def test_replay_gives_what_simulate_gives(flowtime, api_server):
    arguments = [min(EXAMPLE.iterdir()), "--fleet", FLEET, "--policy", "slack", "--json"]
    replayed = flowtime("replay", *arguments, "--url", api_server.url).json
    assert replayed["unfinished"] == 0
    assert replayed["flowtimes"] == flowtime("simulate", *arguments).json["flowtimes"]


@pytest.mark.parametrize(
    ("use", "held", "at_once"),
    [
        ("790.5%|100 MB", (8, 0), 2),
        ("20.0%|30.8 GB", (1, 31 * GIB), 2),
        ("6400%|1 TB", (16, 64 * GIB), 1),
        ("-|-", (1, 0), 4),
    ],
)
def test_a_task_with_no_known_request_holds_what_it_used(flowtime, tmp_path, use, held, at_once):
    rows = [f"ALIGN ({tag})|COMPLETED|2026-03-02 08:00:00|1m|1m|{use}\n" for tag in "abcd"]
    text = "".join(["name|status|submit|duration|realtime|%cpu|peak_rss\n", *rows])
    (file := tmp_path / "trace.txt").write_text(text.replace("|", "\t"))
    (fleet := tmp_path / "fleet.csv").write_text(
        "id,speed,capacity.cpu,capacity.memory\nm,1,16,64Gi\n"
    )
    arguments = [file, "--fleet", fleet, "--policy", "kube", "--json"]
    assert flowtime("simulate", *arguments).json["flowtimes"] == [240 / at_once]
    [case] = flowtime("compare", *arguments).json["cases"]
    assert case["policies"]["kube"]["mean_flowtime"] == 240 / at_once
    [learnt] = _workload([file], None, str(fleet), None, None, "rank").workflows
    assert {(cores_and_bytes(task.resources), task.used) for task in learnt.tasks} == {(held, None)}
    assert flowtime("sizes", file, "--json").json["types"][0]["requested"] == {}


def test_the_other_files_of_a_folder_stop_nothing(flowtime, two_runs):
    runs, fleet = two_runs
    with tarfile.open(runs / "backup.tar.gz", "w:gz") as archive:
        archive.add(runs / "a.txt", "a.txt")
    (runs / "counts.parquet").write_bytes(b'PAR1\x15\x04\x15\x00{"metadata": null}')
    (runs / "plots.ipynb").write_bytes(b'{"metadata": {}, "cells": "\x81"}')
    pod = {"kind": "Pod", "metadata": {}, "status": {"startedAt": "2026-03-02T08:00:00Z"}}
    (runs / "pods.json").write_text(json.dumps({"kind": "List", "items": [pod]}))
    [case] = flowtime("compare", runs, "--fleet", fleet, "--policy", "kube", "--json").json["cases"]
    assert case["policies"]["observed"]["mean_flowtime"] == 60
    assert any("pods.json: it is not a Nextflow trace" in one for one in case["caveats"])
    assert flowtime("sizes", runs, runs / "pods.json").status == 1


def test_a_workflow_that_has_not_run_is_no_history(flowtime):
    run = flowtime("simulate", ROOT / "examples/workflows/render.argo.yaml", "--fleet", "1x1")
    assert "has no record of a run" in run.err
