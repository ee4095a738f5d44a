"""Workflows that the Airflow plugin has registered. The tests stand in for Airflow itself."""

import time

import msgspec
import pytest
from kubernetes import client, config

from flowtime_client.airflow.guard import Guard
from flowtime_client.airflow.runs import Operator
from flowtime_client.registration import GATE, REGISTERED_LABEL, Outcome, failure_of
from flowtime_controller.reports import OutOfStepError
from tests.airflow.played_run import PlayedRun
from tests.controller.conftest import PODS
from tests.controller.manifests import node, pod


@pytest.fixture
def played(scene):
    scene.options.engine_wait = 1e6
    scene.add_nodes(node("only"))
    return PlayedRun(scene.pool, extract=Operator(), load=Operator(["extract"]))


def worker(task, try_number=1, **spec):
    names = {"dag_id": "etl", "run_id": "run", "task_id": task, "try_number": str(try_number)}
    labels = names | {"kubernetes_executor": "True", REGISTERED_LABEL: "true"}
    return pod(f"{task}-{try_number}", labels=labels, notes=names, **spec)


def end(scene, name, outcome=None, code=0, reason="Completed"):
    message = msgspec.json.encode(outcome).decode() if outcome else ""
    state = {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    status = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    phase = "Failed" if code else "Succeeded"
    scene.end(name, phase, containerStatuses=[status | {"state": state}])


def running(scene, task, try_number=1):
    scene.add(worker(task, try_number))
    return scene.task_is("etl", task, "running", attempts=try_number)


def is_occupied(scene):
    return any(machine.occupied for machine in scene.pool.machines())


def test_a_failed_task_whose_pod_exits_with_0_is_failed_and_its_retry_is_an_attempt(scene, played):
    scene.start()
    scene.add(worker("extract", priorityClassName="high"))  # before the plugin has registered
    played.mirror()
    scene.task_is("etl", "extract", "running")
    scene.add(worker("extract", 2))  # while the first try's pod is still ending
    end(scene, "extract-1", Outcome("failed", detail=failure_of(1)))
    task = scene.task_is("etl", "extract", "running", attempts=2)
    assert (task.last_failure.cause, task.last_failure.detail) == ("task", "try 1 failed")
    scene.delete("extract-1")
    scene.add(worker("load"))
    end(scene, "extract-2", Outcome("finished"))
    end(scene, "load-1", Outcome("failed", is_last_try=True))
    assert scene.task_is("etl", "load", "failed", attempts=1).parents == ["extract"]
    assert played.states("failed") == {"extract": "finished", "load": "failed"}
    assert scene.settle() == {"etl": "failed"}
    assert [(w.id, w.priority) for w in scene.pool.workflows()] == [(played.run.workflow, 1000)]


def test_a_deferred_task_frees_its_room_and_one_that_is_killed_may_fail_for_good(scene, played):
    played.mirror()
    scene.options.linger = 0  # Only the engine ends its workflow.
    scene.start()
    running(scene, "extract")
    end(scene, "extract-1", Outcome("running"))
    scene.task_is("etl", "extract", "ready", paused=True, failures=0)
    running(scene, "extract", 2)
    end(scene, "extract-2", Outcome("skipped"))
    scene.task_is("etl", "extract", "skipped")
    running(scene, "load")
    end(scene, "load-1", Outcome("running", is_last_try=True), 137, "OOMKilled")
    assert scene.task_is("etl", "load", "failed").last_failure.cause == "out_of_memory"


def test_the_engine_reports_on_a_pod_that_gives_no_outcome(scene, played):
    played.mirror()
    scene.start()
    running(scene, "extract")
    end(scene, "extract-1")
    assert running(scene, "extract", 2).last_failure.detail == "try 1 failed"
    end(scene, "extract-2")
    played.set("extract", "success", try_number=2, had_pod=True)
    assert played.mirror()["extract"].attempts == 2
    running(scene, "load")
    end(scene, "load-1")
    scene.options.engine_wait = 0  # The engine says nothing of this one, so its room is freed.
    scene.task_is("etl", "load", "ready", paused=True)
    assert set(scene.tasks("etl")) == {"extract", "load"}


def test_a_child_keeps_its_edge_from_a_parent_whose_pod_is_slow_to_end(scene, played):
    played.mirror()
    scene.start()
    running(scene, "extract")
    scene.add(worker("load"))
    played.set("extract", "success", had_pod=True)
    played.mirror()
    scene.is_released("load-1")
    end(scene, "extract-1", Outcome("finished"))
    scene.task_is("etl", "load", "running", parents=["extract"])


def test_pods_move_to_the_workflow_that_is_registered_last(scene, played):
    scene.options.engine_wait = 0
    scene.start()
    scene.add(worker("extract"))
    scene.until(lambda: is_occupied(scene), "the pod to run as no task")
    played.mirror()
    scene.task_is("etl", "extract", "running")
    assert not is_occupied(scene)
    end(scene, "extract-1", Outcome("finished"))
    scene.task_is("etl", "extract", "finished")
    played.set("extract", "success")
    played.clear("load")
    running(scene, "load")
    end(scene, "load-1", Outcome("finished"))
    scene.task_is("etl", "load", "finished")
    assert played.states("success") == {"extract": "skipped", "load": "finished"}
    assert [w.state for w in scene.workflows("etl")] == ["cancelled", "finished"]


def test_a_pod_that_outlives_its_workflow_keeps_its_room_and_starts_no_other(scene, played):
    played.mirror()
    scene.start()
    running(scene, "extract")
    scene.options.engine_wait = 0
    scene.pool.cancel(played.run.workflow)
    scene.until(lambda: is_occupied(scene), "its room to be kept")
    scene.options.engine_wait = 1e6  # The run's later pods do not wait for it again.
    scene.add(worker("load"))
    scene.is_released("load-1")
    for name in ("extract-1", "load-1"):
        end(scene, name, Outcome("finished"))
    scene.until(lambda: not is_occupied(scene), "its room to be freed")
    assert [w.state for w in scene.workflows("etl")] == ["cancelled"]


def test_a_pod_that_is_kept_back_and_deleted_in_a_round_that_fails_is_forgotten(scene, played):
    def fail_once(pods):
        if not pods:  # It is offered in each round, until it is gone.
            monkeypatch.undo()
            raise OutOfStepError("the test says so")
        return admit(pods)

    scene.add(worker("extract", gates=(), nodeName="only"))
    adoption = scene.start()._adoption
    scene.until(lambda: is_occupied(scene), "the pod to be seen")
    with pytest.MonkeyPatch.context() as monkeypatch:
        admit = adoption.admit
        monkeypatch.setattr(adoption, "admit", fail_once)
        scene.delete("extract-1")
        scene.until(lambda: "the test says so" in scene.log(), "the failure")
    played.mirror()
    scene.add(worker("extract", 2))
    scene.task_is("etl", "extract", "running", attempts=1)
    scene.node_of("extract-2")


def test_an_observer_frees_the_room_of_a_workflow_that_its_engine_cancels(scene, played):
    scene.options.observe = True
    played.mirror()
    scene.add(worker("extract", gates=()))
    scene.start("observing")
    scene.task_is("etl", "extract", "running")
    end(scene, "extract-1")  # with no outcome, so the task runs on in the pool
    scene.pool.cancel(played.run.workflow)
    scene.options.audit_every = 0
    scene.until(lambda: not list(scene.pool.assignments()), "its room to be freed")


def test_a_pod_that_is_deleted_after_its_workflow_has_ended_starts_no_other(scene, played):
    played.mirror()
    scene.start()
    running(scene, "extract")
    end(scene, "extract-1", Outcome("failed", is_last_try=True))
    scene.task_is("etl", "extract", "failed")
    played.set("extract", "failed")
    played.set("load", "upstream_failed")
    played.mirror("failed")
    scene.delete("extract-1")
    scene.add(pod("witness"))  # Once this runs, the controller has seen the deletion.
    scene.until(lambda: not scene.pod("witness").is_gated, "the witness")
    scene.delete("witness")
    played.clear("extract", "load")
    running(scene, "extract")
    assert [w.state for w in scene.workflows("etl")] == ["failed", "running"]


def guard_of(scene, played, max_silence=0, queued_timeout=1e6):
    kubernetes = client.CoreV1Api(config.new_client_from_config(str(scene.plane.kubeconfig)))
    workflow_of = {played.key: played.run.workflow}.get
    return Guard(kubernetes, "work", scene.pool, workflow_of, max_silence, queued_timeout)


def sweep(guard):
    """Sweep twice, as a pod's time starts when it is first seen. The service is answering."""
    return [guard.sweep(time.monotonic() + 1e6) for _ in range(2)][-1]


def test_the_plugin_leaves_a_pod_that_waits_for_room_until_airflow_would_give_up(scene, played):
    played.operators["load"] = Operator()
    played.mirror()
    scene.start()
    running(scene, "extract")
    scene.add(worker("load"))
    scene.task_is("etl", "load", "ready", reason="busy")
    assert sweep(guard_of(scene, played))
    assert scene.pod("load-1").is_gated
    sweep(guard_of(scene, played, queued_timeout=1e-6))
    assert not scene.pod("load-1").is_gated


def test_the_plugin_lifts_only_its_own_gates_when_no_controller_runs(scene, played):
    played.mirror()
    scene.add(worker("extract"), worker("load", gates=("other", GATE)), pod("stranger"))
    guard = guard_of(scene, played)
    scene.until(lambda: not sweep(guard), "the plugin to stop gating")
    scene.until(lambda: sweep(guard) or not scene.pod("load-1").is_gated, "the second gate to go")
    gates = {p.metadata.name: [g.name for g in p.spec.scheduling_gates] for p in scene.pods()}
    assert gates == {"extract-1": [], "load-1": ["other"], "stranger": [GATE]}


def test_the_plugin_goes_on_gating_beside_a_deleted_pod_that_nothing_attends_to(scene, played):
    played.mirror()
    scene.add(worker("extract"))
    scene.merge(f"{PODS}/extract-1", {"metadata": {"finalizers": ["example.com/keep"]}})
    try:
        scene.delete("extract-1")
        cached = f"{PODS}?resourceVersion=0"  # as the plugin reads them
        scene.until(lambda: b"example.com/keep" in scene.admin.send("GET", cached), "the finalizer")
        scene.until(lambda: b"deletionTimestamp" in scene.admin.send("GET", cached), "the deletion")
        assert sweep(guard_of(scene, played))
    finally:
        scene.merge(f"{PODS}/extract-1", {"metadata": {"finalizers": None}})
