import json

import pytest

from flowtime_client import Client
from flowtime_core.records.machine_spec import MachineSpec
from flowtime_core.records.workflow_spec import build_workflow
from flowtime_formats.fleets import read_fleet
from flowtime_formats.traces.arrivals import Arrival
from flowtime_formats.traces.files import read_trace
from flowtime_planner.policy import RULES
from flowtime_simulator.disturbances import Disturbances
from flowtime_simulator.orchestrator import Orchestrator
from flowtime_simulator.replay import RemoteScheduler, scratch_pool
from flowtime_simulator.simulation import simulate
from tests.core.pools import independent
from tests.core.test_conditions import DEPLOYMENT
from tests.servers import ApiServer, free_port
from tests.shared_data import ROOT

EXAMPLE = [ROOT / "examples" / "trace.csv", "--fleet", ROOT / "examples" / "fleet.csv"]
BAD_LUCK = "--noise 0.5 --missing 0.3 --failure-rate 0.25 --losses-per-hour 2 --seed 7"


def replay_pools(api_server):
    with Client(api_server.url) as client:
        return {pool.id: pool for pool in client.pools() if pool.id.startswith("replay-")}


@pytest.mark.parametrize(
    "options",
    [
        "--policy heft --order listed",
        "--policy slack --dispatch queue",
        f"--policy slack {BAD_LUCK}",
        "--policy slack --broken 0.1 --slow 0.2 --retry-delay 20 --dispatch queue --rebalance",
        "--policy slack --hung 0.2 --task-timeout 30 --max-losses 2 --no-machine-health",
        "--policy slack --hung 0.2 --dispatch queue",
        "--policy actor",
        f"--policy actor --dispatch queue {BAD_LUCK}",
    ],
)
def test_replay_gives_exactly_what_simulate_gives(flowtime, api_server, busy_trace, options):
    arguments = [busy_trace, "--fleet", "6x2", "--json", *options.split()]
    simulated = flowtime("simulate", *arguments).json
    replayed = flowtime("replay", *arguments, "--url", api_server.url).json
    del simulated["seconds"]
    assert {name: replayed[name] for name in simulated} == simulated
    assert replayed["decisions_by_policy"] == {options.split()[1]: simulated["decisions"]}
    assert replayed["pool"] not in replay_pools(api_server)


def test_so_it_does_with_preemption_deadlines_and_shares(api_server):
    low = independent(4, 1000).with_options(preemptible=True, group="a")
    due = independent(2, 1500).with_options(deadline=3000, group="b")
    urgent = independent(1, 60).with_options(priority=1)
    trace = [Arrival(0, low), Arrival(5, due), Arrival(6, low), Arrival(100, urgent)]
    fleet = [MachineSpec("m", 1.0, 2)]
    simulated = simulate(trace, fleet, RULES["slack"])
    assert simulated.flowtimes[3] == 60
    with Client(api_server.url) as client, scratch_pool(client) as pool:
        pool.configure(policy="slack")
        replayed = Orchestrator(trace, fleet, RemoteScheduler(pool), Disturbances()).run()
    assert replayed.flowtimes == simulated.flowtimes


@pytest.mark.parametrize("dispatch", ["queue", "hold"])
def test_so_it_does_with_timeouts_and_retry_delays(api_server, busy_trace, dispatch):
    trace, fleet = read_trace(busy_trace), read_fleet("6x2")
    luck = Disturbances(failure_rate=0.2, hung=0.2, seed=3)
    settings = {"task_timeout": 200, "retry_delay": 7, "rebalance": True, "max_attempts": 20}
    simulated = simulate(trace, fleet, RULES["slack"], dispatch, "rank", luck, settings=settings)
    with Client(api_server.url) as client, scratch_pool(client) as pool:
        pool.configure(policy="slack", dispatch=dispatch, **settings)
        assert (
            Orchestrator(trace, fleet, RemoteScheduler(pool), luck).run().flowtimes
            == simulated.flowtimes
        )
    assert None not in simulated.flowtimes


def test_so_it_does_with_sizing(flowtime, api_server, tmp_path):
    trace, fleet = tmp_path / "trace.csv", tmp_path / "fleet.csv"
    options = "--rate 2000 --count 8 --distinct 2 --max-tasks 25 --use --sample-spread 0.5"
    flowtime("trace", *options.split(), "--out", trace)
    fleet.write_text("id,speed,capacity.cpu,capacity.memory,price\nm,1,32,128Gi,9\n")
    arguments = [trace, "--fleet", fleet, "--json", "--missing", "1"]
    sized = flowtime("simulate", *arguments, "--sizing").json
    replayed = flowtime("replay", *arguments, "--sizing", "--url", api_server.url).json
    del sized["seconds"]
    assert {name: replayed[name] for name in sized} == sized
    assert sized["mean_flowtime"] < flowtime("simulate", *arguments).json["mean_flowtime"]


@pytest.fixture
def real_cluster(flowtime, tmp_path):
    """A busy trace and a fleet that use capacities, data, kinds, taints, priorities and groups."""
    trace, fleet = tmp_path / "trace.csv", tmp_path / "fleet.csv"
    options = "--rate 2000 --count 6 --distinct 6 --max-tasks 14 --requests --data 0.3"
    flowtime("trace", *options.split(), "--out", trace)
    for number, path in enumerate(sorted(tmp_path.glob("trace-workflows/*"))):
        workflow = json.loads(path.read_text())
        workflow |= {"priority": int(number == 3), "group": "ab"[number % 2]}
        for task in workflow["tasks"][::2]:
            task |= {"runtimes": {"tuned": task["runtime"] / 5}, "tolerates": ["spot"]}
        path.write_text(json.dumps(workflow))
    fleet.write_text(
        "id,speed,capacity.cpu,capacity.memory,bandwidth,kind,price,taints\n"
        "big,1,16,128Gi,125e6,,1,\nfast,3,8,64Gi,50e6,,9,\nspot,1,4,32Gi,125e6,tuned,0.2,spot\n"
    )
    return [trace, "--fleet", fleet]


@pytest.mark.parametrize("policy", ["slack", f"heft {BAD_LUCK}"])
def test_so_it_does_on_real_machines(flowtime, api_server, real_cluster, policy):
    arguments = [*real_cluster, "--policy", *policy.split(), "--json"]
    settings = ["--cost-weight", 2000, "--share", "a=20"]
    simulated = flowtime("simulate", *arguments, *settings).json
    run = flowtime("replay", *arguments, *settings, "--url", api_server.url, "--keep-pool")
    del simulated["seconds"]
    assert {name: run.json[name] for name in simulated} == simulated
    if policy == "slack":
        assert not simulated["unfinished"]
        assert replay_pools(api_server)[run.json["pool"]].cost == pytest.approx(simulated["cost"])
        for alone in (settings[:2], settings[2:]):
            without = flowtime("simulate", *arguments, *alone).json
            assert without["flowtimes"] != simulated["flowtimes"]


def test_the_table_shows_the_cost_where_there_are_prices(flowtime, real_cluster):
    assert "Cost" in flowtime("simulate", *real_cluster, "--policy", "slack").out
    assert "Cost" not in flowtime("simulate", *EXAMPLE, "--policy", "slack").out


def test_slots_and_labels_reach_the_service_and_the_pool_can_be_kept(flowtime, api_server):
    arguments = [*EXAMPLE, "--policy", "peft", "--json"]
    run = flowtime("replay", *arguments, "--url", api_server.url, "--keep-pool")
    assert run.json["flowtimes"] == flowtime("simulate", *arguments).json["flowtimes"]
    assert run.json["unfinished"] == 0
    kept = replay_pools(api_server)[run.json["pool"]]
    assert kept.id in run.err
    assert (kept.clock, kept.learning) == ("manual", False)
    assert kept.mean_flowtime == pytest.approx(run.json["mean_flowtime"])


def test_learning_is_on_when_asked_for(flowtime, api_server):
    run = flowtime(
        "replay", *EXAMPLE, "--url", api_server.url, "--learning", "--keep-pool", "--json"
    )
    assert replay_pools(api_server)[run.json["pool"]].learning


def test_an_interrupted_replay_removes_its_pool(api_server):
    with (
        Client(api_server.url) as client,
        pytest.raises(KeyboardInterrupt),
        scratch_pool(client) as pool,
    ):
        pool.submit([{"id": "open"}])
        raise KeyboardInterrupt
    assert pool.id not in replay_pools(api_server)


def test_the_token_is_asked_for_and_is_read_from_the_environment(
    flowtime, redis_server, monkeypatch
):
    with ApiServer(redis_server.url, token="s3cret") as guarded:
        command = ["replay", *EXAMPLE, "--policy", "est", "--url", guarded.url]
        assert "--token" in flowtime(*command, "--token", "wrong").err
        monkeypatch.setenv("FLOWTIME_TOKEN", "s3cret")
        assert flowtime(*command).status == 0


def test_a_service_that_is_not_there_is_named(flowtime, monkeypatch):
    monkeypatch.setattr("flowtime_cli.simulate._READY_SECONDS", 0)
    url = f"http://127.0.0.1:{free_port()}"
    run = flowtime("replay", *EXAMPLE, "--url", url)
    assert run.status == 1
    assert f"not available at {url}" in run.err


def test_replay_follows_conditions_as_simulate_does(api_server):
    trace = [Arrival(20.0 * number, build_workflow(DEPLOYMENT)) for number in range(8)]
    fleet, bad_luck = read_fleet("2x1"), Disturbances(failure_rate=0.2)
    simulated = simulate(trace, fleet, RULES["slack"], "hold", disturbances=bad_luck)
    assert 0 < len(simulated.finished) < len(trace)
    with Client(api_server.url) as client, scratch_pool(client) as pool:
        pool.configure(policy="slack", dispatch="hold")
        assert (
            Orchestrator(trace, fleet, RemoteScheduler(pool), bad_luck).run().flowtimes
            == simulated.flowtimes
        )


def test_a_pools_trace_brings_its_limits_to_each_command(flowtime, api_server, tmp_path):
    tasks = [{"id": id, "runtime": 10, "holds": {"seats": 1}} for id in "abcd"]
    tasks.append({"id": "wait", "noop": True, "runtime": 7, "parents": list("abcd")})
    machines = [{"id": "m", "speed": 1, "slots": 8}]
    trace = {"version": 3, "machines": machines, "workflows": [{"arrival": 0, "tasks": tasks}]}
    (path := tmp_path / "trace.json").write_text(json.dumps(trace | {"limits": {"seats": 2}}))
    for options, flowtime_taken in (([], 27), (["--limit", "seats=4"], 17)):
        arguments = [path, "--fleet", path, "--json", *options]
        for command in (["simulate"], ["replay", "--url", api_server.url]):
            assert flowtime(*command, *arguments).json["flowtimes"] == [flowtime_taken]
        assert f"{flowtime_taken}.0" in flowtime("compare", *arguments).out
