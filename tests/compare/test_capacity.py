import csv
import itertools
import json

import pytest

from flowtime_cli import printing
from flowtime_core.records.amounts import read_amounts, read_requests
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.task import Profile
from flowtime_formats.fleets import read_fleet
from flowtime_model.compare.resizing import Resizer
from tests.shared_data import ROOT

HISTORY, FLEET = ROOT / "examples/history", ROOT / "examples/history-fleet.csv"


@pytest.fixture
def pool_trace(tmp_path):
    """Saves a trace in which each list of tasks arrives at 0."""

    def save(machines, *workflows):
        trace = {
            "version": 3,
            "machines": [{"id": f"m{n}", "speed": 1, **one} for n, one in enumerate(machines)],
            "workflows": [{"arrival": 0, "tasks": tasks} for tasks in workflows],
        }
        (tmp_path / "pool.json").write_text(json.dumps(trace))
        return tmp_path / "pool.json"

    return save


def bag(count, **fields):
    return [{"id": f"t{n}", "runtime": 3600, **fields} for n in range(count)]


def test_each_figure_is_that_of_simulate_on_that_fleet(flowtime, tmp_path):
    found = flowtime("capacity", HISTORY, "--fleet", FLEET, "--json").json
    fleets = {one["machines"]: one for one in found["fleets"]}
    assert list(fleets) == [*range(1, 9), 10, 12, 16]
    rows = list(csv.reader(FLEET.read_text().splitlines()))
    with (tmp_path / "three.csv").open("w") as file:
        csv.writer(file).writerows(rows[:4])
    for line in ("kube", "flowtime", "flowtime_sized"):
        figures, sizing = fleets[3][line], ["--sizing"] * line.endswith("sized")
        run = (HISTORY, "--fleet", tmp_path / "three.csv", "--policy", figures["policy"], *sizing)
        alone = flowtime("simulate", *run, "--json").json
        for name in ("mean_flowtime", "bill", "kills"):
            assert figures[name] == pytest.approx(alone[name])

    target, fewest = fleets[8]["kube"]["mean_flowtime"], found["fewest_machines"]
    for line, size in fewest.items():
        assert fleets[size][line]["mean_flowtime"] <= target
        assert fleets[size - 1][line]["mean_flowtime"] > target
    assert fewest["flowtime_sized"] < fewest["flowtime"] < fewest["kube"] == 8
    needs = f"needs {fewest['flowtime']} machines, or {fewest['flowtime_sized']} with sizing."
    assert found["verdict"].endswith(needs)


def test_idle_machines_are_billed_and_kube_is_credited_too(flowtime, pool_trace, tmp_path):
    path = pool_trace([{"price": 2}] * 40, bag(13))
    found = flowtime("capacity", path, "--json").json
    bills = {one["machines"]: one["flowtime"]["bill"] for one in found["fleets"]}
    assert (bills[13], bills[40], bills[80]) == (26, 80, 160)
    assert set(found["fewest_machines"].values()) == {13}
    run = flowtime("capacity", path, "--plot", tmp_path / "fleets.png")
    assert run.out.splitlines()[-1] == (
        "To match kube's mean flowtime on all 40 machines (1h00m), Flowtime needs 13 machines, "
        "and kube itself needs only 13."
    )
    assert "Best rule" in run.out and "Lower bound" in run.out and "change nothing" in run.out
    assert (tmp_path / "fleets.png").read_bytes().startswith(b"\x89PNG")


def test_it_stops_shrinking_a_fleet_that_is_hopeless(flowtime, pool_trace):
    found = flowtime("capacity", pool_trace([{}] * 8, bag(8)), "--json").json
    means = {one["machines"]: one["kube"]["mean_flowtime"] / 3600 for one in found["fleets"]}
    assert (min(means), means[2], means[3], means[8]) == (2, 4, 3, 1)


def test_a_fleet_that_cannot_run_a_workflow_is_not_a_match(flowtime, pool_trace, tmp_path):
    machines = [{}, {}, {"labels": {"gpu": "yes"}, "taints": ["gpu"]}]
    on_gpu = bag(1, requires={"gpu": "yes"}, tolerates=["gpu"])
    run = flowtime("capacity", pool_trace(machines, bag(1), on_gpu, bag(1, requires={"a": "b"})))
    assert "It takes 2 machines" in run.out and "!3,600.0" in run.out
    assert "in machine-hours" in run.out and "Flowtime needs 2 machines" in run.out

    hopeless = pool_trace(machines, bag(1, requires={"a": "b"}))
    run = flowtime("capacity", hopeless, "--plot", tmp_path / "fleets.svg")
    assert run.out.endswith("so there is nothing to match.\n") and "nan" not in run.out
    assert flowtime("capacity", hopeless, "--json").json["fewest_machines"]["flowtime"] is None


def test_an_autoscaled_pool_is_taken_at_its_largest(flowtime, pool_trace):
    def up(start, end):
        return {"changes": [{"at": start, "state": "up"}, {"at": end, "state": "down"}]}

    found = flowtime(
        "capacity", pool_trace([up(0, 9), up(5, 9), up(20, 30)], bag(2)), "--json"
    ).json
    assert found["machines"] == 2
    assert found["fleets"][1]["kube"]["mean_flowtime"] == 3600


def test_other_sizes_keep_the_mix_and_the_machines_that_some_task_needs():
    whole = read_fleet("6x4")
    resizer = Resizer(whole, [Profile()])
    assert resizer.of_size(24) == whole
    for size in (6, 12, 48):
        fleet = resizer.of_size(size)
        assert sum(one.speed for one in fleet) / size == sum(one.speed for one in whole) / 24
        assert len({one.id for one in fleet}) == size

    small, large = ({"capacity": read_amounts("m", {"cpu": cores})} for cores in (4, 64))
    whole = [
        *(MachineSpec(f"s{n}", 1.0, **small) for n in range(9)),
        MachineSpec("l", 1.0, **large),
    ]
    wide = Profile(resources=read_requests("t", {"cpu": 32}))
    assert [one.id for one in Resizer(whole, [Profile(), wide]).of_size(1)] == ["l"]
    assert [one.id for one in Resizer(whole, [Profile()]).of_size(1)] == ["s0"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((HISTORY,), "give --fleet"),
        ((HISTORY, "--fleet", FLEET, "--plot", "fleets.txt"), "must end in one of"),
    ],
)
def test_refusals_name_their_cause(flowtime, arguments, cause):
    run = flowtime("capacity", *arguments)
    assert (run.status, run.out) == (1, "") and cause in run.err


def test_a_long_run_logs_its_progress_where_there_is_no_terminal(monkeypatch, capsys):
    with monkeypatch.context() as patch, printing.progress("Trying", 10) as step:
        patch.setattr(printing.time, "monotonic", itertools.count(step=8).__next__)
        for _ in range(10):
            step()
    assert capsys.readouterr() == ("", "Trying: 30%\nTrying: 60%\nTrying: 90%\n")
