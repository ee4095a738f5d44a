"""Capacities, data, kinds, taints, priorities and prices, over the wire."""

import json

import pytest

from flowtime_formats.traces.pool_trace import decode_arrivals, decode_roster
from tests.service.calls import chain, events, independent, problem_of

GIB = 2**30
NODE = {
    "capacity": {"cpu": 4, "memory": "8Gi"},
    "occupied": {"cpu": "500m"},
    "bandwidth": 100,
    "kind": "large",
    "price": 3600,
    "taints": ["spot", "gpu", "spot"],
}
PLAIN = dict.fromkeys(["capacity", "free", "bandwidth", "kind", "price"])
PLAIN |= {"occupied": {}, "taints": [], "labels": {}, "slots": 1}


@pytest.fixture
def pool(pool):
    return pool.configure(policy="slack")


def test_a_machines_fields_are_shown_kept_and_cleared(pool):
    pool.machine("m", speed=1, labels={"zone": "a"}, **NODE)
    shown = pool.machine("m", speed=2)
    assert shown.items() >= {"bandwidth": 100, "kind": "large", "price": 3600}.items()
    assert shown["capacity"] == {"cpu": 4, "memory": 8 * GIB}
    assert shown["free"] == {"cpu": 3.5, "memory": 8 * GIB}
    assert (shown["taints"], shown["slots"]) == (["gpu", "spot"], 4096)
    assert pool.get()["dispatch"] == "hold"
    assert "'m'" in problem_of(pool.send("PUT", "", {"dispatch": "queue"}), 409, "needs_hold")

    assert pool.machine("m", slots=2)["slots"] == 2
    assert pool.machine("m", slots=None)["slots"] == 4096
    pool.machine("m", slots=2)
    pool.machine("m", **dict.fromkeys([*NODE, "labels", "slots"]))
    assert pool.get("/machines/m").items() >= PLAIN.items()
    pool.configure(dispatch="queue")


@pytest.mark.parametrize(
    "amount", ["-1", "NaN", "Infinity", "1e999", '"16GB"', '"4 cores"', '"-1"', '""', "1e16"]
)
def test_a_bad_amount_names_its_owner_and_the_forms_that_are_read(pool, amount):
    for method, path, owner, body in [
        ("PUT", "/machines/m", "machine 'm'", '{"speed": 1, "capacity": {"cpu": %s}}'),
        ("PUT", "/machines/m", "machine 'm'", '{"capacity": {}, "occupied": {"cpu": %s}}'),
        ("POST", "/workflows", "task 't'", '{"tasks": [{"id": "t", "resources": {"cpu": %s}}]}'),
    ]:
        detail = problem_of(pool.send(method, path, content=body % amount), 422, "invalid_input")
        assert all(words in detail for words in (owner, "'cpu'", "'128Gi'")), detail
    assert pool.get()["counts"]["machines"] == 0


def test_a_workflow_is_placed_priced_and_shown_as_worked_by_hand(pool):
    pool.machine("a", speed=1, labels={"zone": "x"}, **NODE)
    pool.machine("b", speed=1, labels={"zone": "y"}, bandwidth=100)
    first = {
        "id": "first",
        "runtimes": {"large": 10},
        "resources": {"cpu": 2},
        "requires": {"zone": ["x", "z"]},
        "tolerates": ["gpu", "spot"],
        "max_attempts": 5,
    }
    second = {"id": "second", "runtime": 7, "parents": ["first"], "avoids": {"zone": "x"}}
    pool.submit("w", [first, second], priority=3, group="lab")
    (one,) = pool.assign(explain=True)
    assert (one["machine"], one["resources"], one["expected_finish"]) == ("a", {"cpu": 2}, 10)
    assert one["explain"][0]["cost"] == pytest.approx(5)
    assert pool.get("/machines/a")["free"]["cpu"] == 1.5

    finished = {"type": "finished", "assignment": one["id"], "output_bytes": 300}
    (two,) = pool.assign(at=10, events=[finished], explain=True)
    assert (two["machine"], two["fetch"], two["expected_finish"]) == ("b", 3, 20)
    assert two["explain"][0]["fetch"] == 3
    pool.report("finished", two, at=20)

    tasks = pool.tasks("w")
    assert tasks["first"].items() >= (first | {"output_bytes": 300, "cost": 5}).items()
    assert tasks["second"].items() >= second.items()
    for shown in (pool.get("/workflows/w"), *pool.get("/workflows")["workflows"]):
        assert (shown["priority"], shown["group"], shown["cost"]) == (3, "lab", 5)
    assert pool.get()["cost"] == 5

    trace = json.dumps(pool.get("/trace"))
    assert decode_roster(trace).machines[0].occupied == (("cpu", 500),)
    ((_, traced),) = decode_arrivals(trace)
    assert (traced.priority, traced.group, traced.tasks[1].input_bytes) == (3, "lab", (300,))


def test_a_trace_keeps_a_task_to_its_kinds_beside_one_with_no_runtime(pool):
    pool.submit("w", [{"id": "a", "runtimes": {"large": 10}}, {"id": "b"}])
    ((_, traced),) = decode_arrivals(json.dumps(pool.get("/trace")))
    assert traced.runtimes == (None, 60)


def test_a_task_that_fits_nowhere_is_told_why(pool):
    pool.machine("m", speed=1, capacity={"cpu": 4})
    pool.submit("w", [{"id": "t", "resources": {"cpu": 8}}])
    (waiting,) = pool.ask()["waiting"]
    assert waiting["reason"] == "no_match"
    assert waiting["detail"] == "no machine has 8 of 'cpu'; the largest has 4"


def test_shares_and_the_cost_weight_are_set_used_and_cleared(pool):
    pool.machine("dear", speed=2, price=3600, slots=4)
    pool.machine("cheap", speed=1, slots=4)
    pool.configure(shares={"a": 3}, cost_weight=1000, dispatch="hold")
    pool.submit("a", independent(8), group="a")
    pool.submit("b", independent(8), group="b")
    made = pool.assign(limit=4)
    assert sorted(one["workflow"] + one["machine"] for one in made) == 3 * ["acheap"] + ["bcheap"]
    assert pool.get().items() >= {"shares": {"a": 3}, "cost_weight": 1000}.items()
    assert pool.configure(shares={}, cost_weight=0).get()["shares"] == {}


def test_an_id_like_airflows_works_in_paths_and_queries(pool):
    name = "dag@run=manual__2026-01-05T09:00:00+00:00"
    pool.machine("m", speed=1)
    pool.ok("POST", "/workflows", {"tasks": chain(1)}, id=name)
    (made,) = pool.assign(workflow=name)
    assert pool.get("/assignments", workflow=name)["assignments"] == [made]
    assert len(pool.get("/graph", workflow=name)["tasks"]) == 1
    pool.assign(events=events("finished", made))
    assert pool.get(f"/workflows/{name}")["state"] == "finished"
    assert pool.get("/workflows/" + name.replace("+", "%2B"))["id"] == name
