"""A pool's trace says when its machines came and went, and every replay follows that."""

import json

import pytest

from flowtime_cli.train import _workload
from flowtime_client import Client
from flowtime_formats.fleets import read_fleet
from tests.compare.autoscaled import AutoscaledCluster
from tests.compare.watched import Watched

CHAIN = [{"id": "a", "runtime": 10}, {"id": "b", "runtime": 10, "parents": ["a"]}]


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(clock="manual")
        yield pool
        pool.delete(force=True)


@pytest.fixture
def watched(api_server, pool, tmp_path):
    return Watched(api_server, pool.id, tmp_path / "pool.json")


def machine(id, *changes, **fields):
    named = [dict(zip(("at", "state", "abrupt"), one, strict=False)) for one in changes]
    return {"id": id, "speed": 1, "price": 3600, "changes": named, **fields}


@pytest.fixture
def saved(tmp_path):
    def save(machines, ended=None):
        workflows = [{"arrival": 0, "ended": ended, "tasks": CHAIN}]
        trace = {"version": 3, "machines": machines, "workflows": workflows}
        (tmp_path / "pool.json").write_text(json.dumps(trace))
        return tmp_path / "pool.json"

    return save


def test_train_uses_the_machines_of_the_peak_and_not_those_that_were_left(tmp_path):
    machines = [machine("stays"), machine("goes", (0, "up"), (500, "down"))]
    workflows = [{"arrival": 10 * n, "tasks": CHAIN} for n in range(8)]
    file = tmp_path / "pool.json"
    file.write_text(json.dumps({"version": 3, "machines": machines, "workflows": workflows}))
    workload = _workload([], file, str(file), None, None, "rank")
    assert [one.id for one in workload.fleet] == ["stays", "goes"]


@pytest.mark.parametrize(("seed", "least_nodes"), [(0, 0), (1, 1)])
def test_kube_replays_an_autoscaled_cluster_as_it_was(flowtime, watched, pool, seed, least_nodes):
    AutoscaledCluster(watched, pool, seed, 8, least_nodes).run()
    assert len(watched.trace()["machines"]) > 3 >= len(list(pool.machines())) == least_nodes
    [case] = flowtime("compare", watched.path, "--policy", "kube", "--json").json["cases"]
    kube, observed = case["policies"]["kube"], case["policies"]["observed"]
    assert (kube["unfinished"], case["caveats"]) == (0, [])
    assert kube["mean_flowtime"] == pytest.approx(observed["mean_flowtime"], rel=0.1)
    assert kube["bill"] == pytest.approx(observed["bill"], rel=0.1)
    assert observed["cost"] < observed["bill"] <= pool.status().bill


@pytest.mark.parametrize(
    ("machines", "ended", "flowtime_and_bill"),
    [
        pytest.param([machine("m", (30, "up"))], 50, (50, 20), id="it comes late"),
        pytest.param([machine("m"), machine("idle")], 20, (20, 40), id="idle time is billed"),
        pytest.param(
            [machine("m", (0, "up"), (5, "down")), machine("n", (40, "up"))],
            50,
            (50, 20),
            id="a busy machine drains, and the next task waits as it really did",
        ),
        pytest.param(
            [machine("m", (0, "up"), (5, "down")), machine("n", (9000, "up"))],
            5,
            (20, 20),
            id="the last machine stays for a replay that is late",
        ),
        pytest.param(
            [machine("m", (0, "up"), (5, "down", True)), machine("n", (40, "up"))],
            60,
            (60, 25),
            id="a lost machine loses its task",
        ),
    ],
)
def test_every_replay_follows_the_changes(
    flowtime, api_server, saved, machines, ended, flowtime_and_bill
):
    path = saved(machines, ended)
    run = (path, "--fleet", path, "--policy", "slack", "--json")
    [case] = flowtime("compare", path, "--policy", "slack", "--json").json["cases"]
    replayed = flowtime("replay", *run, "--url", api_server.url).json
    for result in (flowtime("simulate", *run).json, replayed, case["policies"]["slack"]):
        assert (result["mean_flowtime"], result["bill"]) == flowtime_and_bill


def test_a_pool_that_placed_its_own_tasks_is_replayed_as_it_ran(flowtime, watched, pool):
    def run_next(at):
        [one] = watched.post("/assignments", {}, at)["assignments"]
        watched.post(
            "/events", {"events": [{"type": "finished", "assignment": one["id"]}]}, at + 10
        )

    pool.put_machine("unused", speed=9, at=0)
    pool.delete_machine("unused", at=1)
    pool.put_machine("m", speed=1, at=1)
    watched.submit("w", CHAIN, 2)
    run_next(2)
    pool.delete_machine("m", at=12)
    pool.put_machine("m", speed=1, kind="other", at=100)
    run_next(100)
    assert {one["id"]: one["changes"] for one in watched.trace()["machines"]} == {
        "m": [{"at": 100, "state": "up"}],
        "m.earlier-1": [{"at": 2, "state": "up"}, {"at": 12, "state": "down"}],
    }
    assert [one.id for one in read_fleet(str(watched.path))] == ["m"]
    assert watched.trace()["workflows"][0]["ended"] == 110


def test_a_machine_that_went_with_a_task_on_it_went_abruptly(watched, pool):
    pool.put_machine("m", speed=1, at=0)
    watched.submit("w", CHAIN)
    watched.tell("started", "w", "a", 0, machine="m")
    pool.delete_machine("m", at=4)
    [gone] = watched.trace()["machines"]
    assert gone["changes"][-1] == {"at": 4, "state": "down", "abrupt": True}


def test_changes_out_of_order_are_refused(flowtime, saved):
    run = flowtime("compare", saved([machine("m", (9, "up"), (5, "down"))]))
    assert run.status == 1 and "machines[0]: each change must be later" in run.err
