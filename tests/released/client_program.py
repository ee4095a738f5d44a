"""A program written against the first release. `test_client.py` runs it with that client."""

import sys
from pathlib import Path

import pytest

import flowtime_client as released
from flowtime_client import Client, Event, Pool, TaskSpec

MODEL = Path(__file__).with_name("samples") / "model.safetensors"


def use_machines(pool):
    assert pool.put_machine("gpu", speed=2, slots=2, labels={"gpu": "yes"}).slots == 2
    assert pool.put_machine("spare", speed=1, state="draining").state == "draining"
    assert [(one.id, one.speed) for one in pool.machines()] == [("gpu", 2), ("spare", 1)]
    assert pool.heartbeat("gpu", at=1).state == "up"
    assert pool.delete_machine("spare") == []


def use_models(pool):
    version = pool.upload_model(MODEL.read_bytes())
    assert pool.download_model(version) == MODEL.read_bytes()
    assert pool.activate_model(version).pinned
    assert pool.models().active == version
    return version


def run_a_workflow(pool, model):
    tasks = [TaskSpec("a", 8), {"id": "b", "runtime": 4, "parents": ["a"]}]
    submitted = pool.submit(tasks, id="w", on_failure="cancel", idempotency_key="once", at=2)
    assert (submitted.tasks, submitted.edges, submitted.critical_path) == (2, 1, 12)
    assert (
        pool.submit(tasks, id="w", on_failure="cancel", idempotency_key="once", at=2) == submitted
    )
    (planned,) = pool.dry_run(explain=True)
    assert (planned.machine, planned.expected_finish, len(planned.explain)) == ("gpu", 6, 1)
    (first,) = pool.assign(limit=1, workflow="w", task="a", candidates=["gpu"]).assignments
    assert (first.task, first.policy, first.model) == ("a", "actor", model)
    assert [one.id for one in pool.assignments(machine="gpu", workflow="w")] == [first.id]
    assert pool.report([Event("started", first.id)]).results[0].outcome == "applied"
    assert pool.assignment(first.id).state == "running"
    assert [len(pool.graph(workflow="w")[name]) for name in ("tasks", "precedence_edges")] == [2, 1]
    (second,) = pool.assign([Event("finished", first.id, 6)], at=7).assignments
    (retry,) = pool.assign([Event("failed", second.id)]).assignments
    assert (retry.task, retry.attempt) == ("b", 2)
    pool.report([Event("finished", retry.id)], at=9)
    assert [task.state for task in pool.workflow("w").tasks] == ["finished", "finished"]
    assert [(one.id, one.flowtime) for one in pool.workflows(state="finished")] == [("w", 7)]
    assert len(pool.trace(limit=5)["machines"]) == 1


def cancel_a_workflow(pool):
    pool.submit_file(b"tasks:\n- {id: a, runtime: 1}\n- {id: b, requires: {tpu: v5}}", id="file")
    reply = pool.assign()
    assert [(one.task, one.reason) for one in reply.waiting] == [("b", "no_match")]
    with pytest.raises(released.ConflictError):
        pool.delete()
    (revoked,) = pool.cancel("file")
    assert (revoked.assignment, revoked.reason) == (reply.assignments[0].id, "workflow_cancelled")
    with pytest.raises(released.InvalidInputError) as refusal:
        pool.submit([{"id": "a", "parents": ["nobody"]}])
    assert refusal.value.code == "unknown_parent"


def make_every_call(url, name):
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_qualname))
    with Client(url, retry_for=5) as client:
        client.wait_until_ready()
        pool = client.pool(name)
        assert pool.configure(clock="manual", learning=False, max_attempts=2).max_attempts == 2
        pool.configure(retry_delay=0)  # The changelog's upgrade step: it expects a retry at once.
        assert name in [one.id for one in client.pools()]
        use_machines(pool)
        run_a_workflow(pool, use_models(pool))
        cancel_a_workflow(pool)
        assert pool.status().mean_flowtime == 7
        pool.delete(force=True)
        with pytest.raises(released.NotFoundError):
            pool.status()
        assert client.dlt({"load_gb": 1, "root_gflops": 10})["t_star"] == 10
    sys.setprofile(None)
    offered = {f"{c.__name__}.{n}" for c in (Client, Pool) for n in vars(c) if n[0] != "_"}
    assert offered <= called, offered - called


def run_a_dask_graph(url, name):
    import distributed
    from dask import delayed

    from flowtime_client.dask import DaskOrchestrator

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        Client(url, retry_for=5) as client,
        distributed.Client(processes=False, protocol="tcp", host="127.0.0.1", **options) as cluster,
    ):
        pool = client.pool(name)
        pool.configure()
        with DaskOrchestrator(cluster, pool) as orchestrator:
            total = delayed(sum)([delayed(abs)(-number) for number in range(4)])
            assert orchestrator.submit(total).result(60) == 6
            assert total.compute(scheduler=orchestrator.get) == 6
        pool.delete()


if __name__ == "__main__":
    assert "client.zip" in released.__file__
    part, *arguments = sys.argv[1:]
    {"calls": make_every_call, "dask": run_a_dask_graph}[part](*arguments)
