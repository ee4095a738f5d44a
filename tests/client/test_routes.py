"""Every method of the client against the real service."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress

import pytest

from flowtime_client import Client, ConflictError, Event, InvalidInputError, NotFoundError, TaskSpec
from flowtime_client.transport import Transport

ODD_ID = "b/../?é #%"
TASKS = [TaskSpec("a", 10), {"id": ODD_ID, "runtime": 4, "parents": ["a"]}]


@pytest.fixture
def client(api_server):
    with Client(api_server.url) as client:
        yield client


@pytest.fixture
def pool(client, pool_name):
    pool = client.pool(pool_name)
    pool.configure(policy="heft", clock="manual")
    pool.put_machine("slow", speed=1)
    pool.put_machine("fast", speed=2, labels={"gpu": "yes"})
    yield pool
    pool.delete(force=True)


def test_explain_names_the_terms_of_slack(pool):
    pool.configure(policy="slack")
    pool.submit(TASKS, id="w", at=1)
    (first,) = pool.assign(explain=True).assignments
    assert {each.machine: each.terms["delay"] for each in first.explain} == {"slow": 5, "fast": 0}


def test_a_workflow_runs_from_submission_to_its_flowtime(pool):
    submitted = pool.submit(TASKS, id="w", at=1)
    assert (submitted.id, submitted.tasks, submitted.edges) == ("w", 2, 1)
    (first,) = pool.assign(explain=True).assignments
    assert (first.task, first.machine, first.expected_finish) == ("a", "fast", 6)
    assert {each.machine: each.expected_finish for each in first.explain} == {"slow": 11, "fast": 6}
    assert pool.assignment(first.id).task == "a"
    assert [each.id for each in pool.heartbeat("fast").assignments] == [first.id]

    reply = pool.assign([Event("finished", first.id)], workflow="w", task=ODD_ID, at=6)
    assert [result.outcome for result in reply.results] == ["applied"]
    pool.report([Event("finished", reply.assignments[0].id, occurred_at=8)], at=9)
    workflow = pool.workflow("w")
    assert (workflow.state, workflow.flowtime) == ("finished", 7)
    assert [task.id for task in workflow.tasks] == ["a", ODD_ID]
    assert pool.status().mean_flowtime == 7


def test_a_workflow_grows_is_observed_and_is_retried(pool):
    pool.configure(max_attempts=1)
    assert pool.submit(id="w", open=True, type="etl").state == "running"
    assert pool.add_tasks("w", [TaskSpec("a", 10, paused=True)]).tasks == 1
    assert pool.assign(wait=0.01).waiting[0].reason == "paused"
    assert not pool.add_tasks("w", [TaskSpec("a", paused=False)], open=False).open
    assert pool.workflow("w").expected_finish == 5
    pool.report([Event("started", workflow="w", task="a", machine="slow")])
    assert pool.workflow("w").tasks[0].machine == "slow"
    pool.report([Event("failed", workflow="w", task="a")])
    assert pool.retry("w").state == "running"
    assert pool.machine("slow").health.state == "healthy"


def test_a_dry_run_stores_nothing(pool):
    pool.submit(TASKS)
    assert [each.machine for each in pool.dry_run(candidates=["slow"])] == ["slow"]
    assert not list(pool.assignments())


def test_fields_left_out_keep_their_values_and_none_clears_a_setting(pool):
    machine = pool.put_machine("fast", state="draining")
    assert (machine.speed, machine.labels, machine.state) == (2, {"gpu": "yes"}, "draining")
    assert pool.configure(heartbeat_timeout=30).policy == "heft"
    assert pool.configure(heartbeat_timeout=None).heartbeat_timeout is None


def test_real_machines_and_their_tasks(pool):
    name = "dag@run=2026-01-05T09:00:00+00:00"
    pool.configure(shares={"lab": 2}, cost_weight=1)
    pool.put_machine("fast", capacity={"cpu": "4"}, kind="k", price=3600, taints=["spot"])
    task = TaskSpec(
        "a", 8, requires={"gpu": ["yes", "2"]}, resources={"cpu": 1}, tolerates=["spot"]
    )
    pool.submit([task, TaskSpec("b", requires={"no": "such"})], id=name, priority=2, group="lab")
    reply = pool.assign()
    assert reply.waiting[0].detail == "no machine has the label 'no' = 'such'"
    (made,) = pool.assignments(workflow=name)
    assert (made.resources, pool.machine("fast").free) == ({"cpu": 1}, {"cpu": 3})
    pool.report([Event("finished", made.id, output_bytes=9)], at=4)
    workflow = pool.workflow(name)
    assert (workflow.priority, workflow.group, workflow.cost) == (2, "lab", 1)
    assert (workflow.tasks[0].output_bytes, pool.status().cost) == (9, 1)
    cleared = pool.put_machine("fast", capacity=None, taints=None)
    assert (cleared.capacity, cleared.taints, cleared.kind) == (None, [], "k")


def test_every_field_of_a_task_is_kept_whether_it_is_submitted_added_or_changed(pool):
    fields = {
        "runtime": 7,
        "type": "align",
        "parents": ["first"],
        "requires": {"gpu": ["2", "yes"]},
        "resources": {"cpu": 2},
        "input_bytes": {"first": 5},
        "runtimes": {"large": 3},
        "avoids": {"zone": "b"},
        "tolerates": ["spot"],
        "max_attempts": 9,
        "paused": True,
        "after": {"first": "ended"},
        "allow_failure": True,
        "exit_handler": True,
        "holds": {"licence": 1},
        "keep_request": True,
    }
    # A pool ignores `used`, and `noop` does not go with the others.
    kept = set(TaskSpec.__struct_fields__) - {"used", "noop"}
    assert {"id", *fields} == kept, "give the new field a value here"
    tasks = [TaskSpec("first"), TaskSpec("submitted", **fields), TaskSpec("changed")]
    pool.submit(tasks, id="w", open=True)
    pool.add_tasks("w", [TaskSpec("added", **fields), TaskSpec("changed", **fields)])
    _, *shown = pool.workflow("w").tasks
    assert [{name: getattr(task, name) for name in fields} for task in shown] == [fields] * 3


def test_what_is_withdrawn_is_returned(pool):
    pool.submit(TASKS, id="w")
    (first,) = pool.assign().assignments
    assert [each.assignment for each in pool.delete_machine("fast")] == [first.id]
    assert [machine.id for machine in pool.machines()] == ["slow"]
    assert pool.assign().assignments[0].replaces == first.id
    pool.cancel("w")
    assert [workflow.id for workflow in pool.workflows(state="cancelled")] == ["w"]


def test_a_list_goes_on_past_its_first_page(pool):
    pool.configure(dispatch="queue")
    pool.submit([TaskSpec(str(n), 1) for n in range(1100)])
    made = pool.assign(limit=1100, candidates=["slow"]).assignments
    assert [each.id for each in pool.assignments(machine="slow")] == [each.id for each in made]
    assert len(made) == 1100


def test_a_file_is_sent_as_it_is_and_a_key_makes_it_happen_once(pool):
    content = b"tasks:\n  - {id: a, runtime: 3}\n"
    first = pool.submit_file(content, idempotency_key="once")
    assert pool.submit_file(content, idempotency_key="once") == first
    assert pool.submit_file(content, id="named").id == "named"
    assert len(list(pool.workflows())) == 2


def test_the_services_refusals_keep_their_code(pool):
    with pytest.raises(InvalidInputError, match="'a'") as caught:
        pool.submit([TaskSpec("a", parents=["a"])])
    assert caught.value.code == "cycle"
    with pytest.raises(NotFoundError):
        pool.workflow("absent")
    pool.submit(TASKS)
    with pytest.raises(ConflictError):
        pool.delete()


def test_the_remaining_routes_answer(client, pool):
    client.wait_until_ready()
    assert client.health() == "ok"
    assert "flowtime_redis_up 1" in client.metrics()
    assert {"default", pool.id} <= {each.id for each in client.pools()}
    pool.submit(TASKS, id="w")
    assert len(pool.graph()["tasks"]) == 2
    assert [machine["id"] for machine in pool.trace(limit=5)["machines"]] == ["slow", "fast"]
    child = {"gflops": 1, "link_mb_per_s": 100}
    answer = client.dlt({"load_gb": 1, "root_gflops": 1, "children": [child]})
    assert answer["root_fraction"] + answer["children"][0]["fraction"] == pytest.approx(1)
    batch = client.dlt_batch(
        {"configurations": [{"load_gb": 1, "root_gflops": 1, "children": [child]}]}
    )
    assert batch["results"][0]["t_star"] == pytest.approx(answer["t_star"])


def test_a_model_is_downloaded_uploaded_and_activated(pool):
    version = pool.upload_model(pool.download_model(pool.models().active))
    assert pool.models().active != version
    assert pool.activate_model(version).active == version
    assert pool.status().pinned_model == version


def test_every_route_has_a_method(client, pool, api_server, monkeypatch):
    sent = set()

    def note(_, request, **options):
        sent.add((request.method, request.path))
        raise InterruptedError

    monkeypatch.setattr(Transport, "send", note)
    for method in (getattr(one, n) for one in (client, pool) for n in vars(type(one))):
        if inspect.ismethod(method) and method.__name__ != "close" and method.__name__[0] != "_":
            needed = [
                each
                for each in inspect.signature(method).parameters.values()
                if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty
            ]
            with suppress(InterruptedError):
                if isinstance(reply := method(*["x"] * len(needed)), Iterator):
                    next(reply)
    for path, operations in api_server.http.get("/openapi.json").json()["paths"].items():
        filled = re.sub("{.*?}", "x", path.replace("{pool}", pool.id)).replace("/v1/dlt", "/dlt")
        assert {(method.upper(), filled) for method in operations} <= sent
