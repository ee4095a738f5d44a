"""A pool that is only told what another scheduler did."""

import json

import pytest

from flowtime_client import Client
from flowtime_formats.traces.files import read_trace
from tests.compare.watched import Watched

CHAIN = [{"id": "a", "runtime": 10}, {"id": "b", "parents": ["a"]}]


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(clock="manual")
        pool.put_machine("slow", speed=1)
        pool.put_machine("fast", speed=4)
        yield pool
        pool.delete(force=True)


@pytest.fixture
def watched(api_server, pool, tmp_path):
    return Watched(api_server, pool.id, tmp_path / "pool.json")


@pytest.fixture
def on_the_slow_machine(watched):
    for number, at in enumerate((0, 100)):
        watched.submit(f"w{number}", CHAIN, at, type="nightly")
        watched.ran(f"w{number}", "a", "slow", at + 2, at + 42)
        watched.ran(f"w{number}", "b", "slow", at + 42, at + 50)
    watched.trace()
    return watched.path


def test_the_trace_keeps_where_and_when_tasks_ran(on_the_slow_machine):
    trace = json.loads(on_the_slow_machine.read_text())
    first = trace["workflows"][0]
    assert (trace["version"], first["observed"]["flowtime"]) == (3, 50)
    assert first["observed"]["attempts"][0] == {
        "task": "a",
        "state": "finished",
        "machine": "slow",
        "started_at": 2,
        "ended_at": 42,
    }
    _, spec = read_trace(on_the_slow_machine)[0]
    assert (spec.type, spec.runtimes) == ("nightly", (40, 8))


def test_compare_shows_what_flowtime_would_gain(flowtime, on_the_slow_machine, tmp_path):
    [case] = flowtime("compare", on_the_slow_machine, "--json").json["cases"]
    rows = case["policies"]
    assert rows.keys() == {"observed", "kube", "actor", "slack", "heft", "peft", "est"}
    assert [name for name, row in rows.items() if row["measured"]] == ["observed"]
    assert (rows["observed"]["mean_flowtime"], rows["observed"]["makespan"]) == (50, 150)
    assert (rows["heft"]["mean_flowtime"], case["caveats"]) == (12, [])
    assert rows["heft"]["gap_to_observed"] == pytest.approx(12 / 50 - 1)
    run = flowtime("compare", on_the_slow_machine, "--gantt", tmp_path / "gantt.svg")
    assert "-76.00%" in run.out and "observed is measured" in run.out and not run.status


def test_observed_is_never_the_best_rule(flowtime, on_the_slow_machine):
    run = flowtime("compare", on_the_slow_machine, "--policy", "slack", "--slow", 1, "--json")
    [case] = run.json["cases"]
    assert case["best_rule"] == "slack"
    assert case["policies"]["observed"]["gap"] < 0


def test_it_is_not_set_beside_other_machines(flowtime, on_the_slow_machine):
    run = flowtime("compare", on_the_slow_machine, "--policy", "slack", "--fleet", "6x1")
    assert "observed" not in run.out and "other machines" in run.err


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        (None, "workflows[1] has no 'observed'"),
        ({"flowtime": 1, "attempts": [{"task": "a", "state": "Failed"}]}, "attempts[0].state"),
        ({"flowtime": -1}, "workflows[1].observed.flowtime"),
    ],
)
def test_a_damaged_record_is_named(flowtime, on_the_slow_machine, observed, message):
    trace = json.loads(on_the_slow_machine.read_text())
    trace["workflows"][1]["observed"] = observed
    on_the_slow_machine.write_text(json.dumps(trace))
    run = flowtime("compare", on_the_slow_machine)
    assert run.status == 1 and message in run.err


def test_skipped_failed_and_half_reported_tasks(flowtime, watched):
    tasks = [
        {"id": "gpu", "runtime": 900, "requires": {"gpu": "yes"}},
        {"id": "retried", "parents": ["gpu"]},
        {"id": "unknown", "parents": ["retried"]},
        {"id": "given", "runtime": 6, "parents": ["unknown"]},
    ]
    watched.submit("w", tasks)
    watched.tell("skipped", "w", "gpu", 1)
    watched.ran("w", "retried", "slow", 1, 3, "failed")
    watched.ran("w", "retried", "fast", 3, 8)
    watched.tell("finished", "w", "unknown", 10)
    watched.tell("finished", "w", "given", 30)
    assert watched.runtimes() == [{"gpu": 0, "retried": 20, "unknown": 8, "given": 6}]
    run = flowtime("compare", watched.path, "--policy", "heft")
    assert "are guessed: 2." in run.out and "does not repeat: 1." in run.out
    assert not run.err


def test_a_replay_on_the_same_machines_takes_as_long_as_it_did(flowtime, watched, pool):
    pool.put_machine("slow", labels={"is": "slow"})
    pool.put_machine("fast", labels={"is": "fast"}, bandwidth=100, kind="big")
    tasks = [
        {"id": "a", "runtime": 3, "requires": {"is": "slow"}},
        {"id": "b", "runtimes": {"big": 1}, "parents": ["a"], "input_bytes": {"a": 500}},
    ]
    watched.submit("w", tasks)
    watched.ran("w", "a", "slow", 0, 10)
    watched.ran("w", "b", "fast", 10, 30)
    assert watched.trace()["workflows"][0]["tasks"][1]["runtimes"] == {"big": 15}
    run = flowtime("simulate", watched.path, "--fleet", watched.path, "--policy", "heft", "--json")
    assert run.json["flowtimes"] == [30]


def test_workflows_that_grow_are_traced_as_they_are_now(flowtime, watched):
    watched.submit("done", CHAIN[:1])
    watched.ran("done", "a", "fast", 0, 1)
    watched.submit("empty", [], 1, open=True)
    watched.submit("grows", [{"id": "a"}], 1, open=True)
    watched.ran("grows", "a", "slow", 1, 11)
    assert watched.runtimes() == [{"a": 4}, {"a": 10}]
    added = [{"id": "b"}, {"id": "c", "runtime": 7, "parents": ["b"]}]
    watched.post("/workflows/grows/tasks", {"tasks": added}, 12)
    watched.ran("grows", "b", "fast", 12, 15)
    assert watched.runtimes() == [{"a": 4}, {"a": 10, "b": 12, "c": 7}]
    assert read_trace(watched.path)[1].workflow.parents == ((), (0,), (1,))
    run = flowtime("compare", watched.path, "--policy", "heft")
    assert "observed: 1 still running" in run.err
