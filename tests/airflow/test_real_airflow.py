"""A real Airflow on the real control plane. `make test-airflow` runs this, in order."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from flowtime_client import Client
from tests.airflow.installation import Airflow
from tests.controller.conftest import plane  # noqa: F401
from tests.controller.control_plane import POOL
from tests.controller.manifests import node
from tests.servers import ApiServer, wait_for

VENV = os.environ.get("AIRFLOW_VENV")
STATES = {
    "success": "finished",
    "skipped": "skipped",
    "failed": "failed",
    "upstream_failed": "cancelled",
}
MAX_SILENCE = 20  # Only a very slow machine leaves a pod unattended for this long.

pytestmark = pytest.mark.skipif(not VENV, reason="`make test-airflow` installs Airflow for this")


@pytest.fixture(scope="module")
def site(plane, tmp_path_factory):  # noqa: F811
    with ExitStack() as stack:
        service = stack.enter_context(ApiServer())
        plane.add_nodes(node("a"), node("b"))
        controller = stack.enter_context(plane.controller("holding", service.url))
        settings = {"FLOWTIME_URL": service.url, "FLOWTIME_MAX_SILENCE": str(MAX_SILENCE)}
        settings["TMPDIR"] = str(temporary := tmp_path_factory.mktemp("temporary"))
        airflow = Airflow(Path(VENV).absolute(), tmp_path_factory.mktemp("home"), plane, settings)
        stack.enter_context(airflow)
        pool = stack.enter_context(Client(service.url)).pool(POOL)

        def until(condition, what):
            try:
                return wait_for(lambda: condition() or time.sleep(0.5), what, seconds=600)
            except TimeoutError as error:
                pytest.fail(f"{error}\n{controller.output()}\n{airflow.scheduler.output()[-9000:]}")

        def is_gating():
            return any(temporary.glob("flowtime-*/permit"))

        until(is_gating, "the plugin to reach Flowtime")
        yield SimpleNamespace(**locals())


def run_end(site, dag, run):
    def ended():
        return (state := site.airflow.state(dag, run)) in ("success", "failed") and state

    return site.until(ended, f"the end of {dag}")


def workflows(site, dag, run):
    def ended():
        own = [w for w in site.pool.workflows() if w.id.startswith(f"work:airflow:{dag}:{run}@")]
        return all(w.state != "running" for w in own) and own

    return [site.pool.workflow(w.id) for w in site.until(ended, f"the end of {dag}'s workflow")]


def pods(site, run):
    ran = site.airflow.kubelet.pods.items()
    return {name: pod for name, pod in ran if pod["metadata"]["annotations"]["run_id"] == run}


def assert_agreement(site, dag, run, workflow):
    theirs = site.airflow.tasks(dag, run)
    assert {t.id: t.state for t in workflow.tasks} == {
        id: STATES[state] for id, (state, _) in theirs.items()
    }
    for task in workflow.tasks:
        if task.state in ("finished", "failed"):
            assert task.attempts == theirs[task.id][1], task.id


def test_each_task_is_recorded_as_airflow_has_it(site):
    site.airflow.trigger("word_count", "words")
    site.airflow.trigger("faults", "first")
    assert run_end(site, "word_count", "words") == "success"
    assert run_end(site, "faults", "first") == "failed"

    [words] = workflows(site, "word_count", "words")
    assert (words.state, words.type) == ("finished", "word_count")
    assert_agreement(site, "word_count", "words", words)
    assert {task.id: (task.state, sorted(task.parents)) for task in words.tasks} == {
        "choose_topics": ("finished", []),
        "count(0)": ("finished", ["choose_topics"]),
        "count(1)": ("finished", ["choose_topics"]),
        "report": ("finished", ["count(0)", "count(1)"]),
        "enough": ("finished", ["report"]),
        "too_few": ("skipped", ["report"]),
    }

    [faults] = workflows(site, "faults", "first")
    assert faults.state == "failed"
    assert_agreement(site, "faults", "first", faults)
    failures = {t.id: t.last_failure.detail for t in faults.tasks if t.last_failure}
    assert failures == {"flaky": "try 1 failed", "broken": "try 1 failed"}
    assert [site.airflow.kubelet.exit_codes[name] for name in pods(site, "first")] == [0, 0, 0]

    # Flowtime chose the node of each task that had a pod, which it can do only if that was gated.
    placed = [t for t in words.tasks + faults.tasks if not t.noop and t.machine]
    assert len(placed) == 6
    assert "observed" not in {site.pool.assignment(t.assignment).policy for t in placed}
    assert "Traceback" not in site.controller.output()


def test_a_cleared_run_is_a_new_workflow_with_only_the_work_that_is_left(site):
    body = {"dag_run_id": "first", "only_failed": True, "dry_run": False}
    site.airflow.call("POST", "/dags/faults/clearTaskInstances", **body)
    assert run_end(site, "faults", "first") == "success"
    before, after = workflows(site, "faults", "first")
    assert (before.state, after.state) == ("failed", "finished")
    assert {task.id: task.state for task in after.tasks} == {
        "first": "skipped",
        "flaky": "skipped",
        "broken": "finished",
        "last": "finished",
    }


def test_a_run_ends_although_flowtime_stops_while_its_pod_is_gated(site):
    site.controller.kill()
    site.airflow.trigger("single", "stranded")
    path = "/api/v1/namespaces/work/pods?labelSelector=run_id=stranded"
    [pod] = site.until(lambda: site.plane.admin.get(path, dict)["items"], "its pod")
    assert pod["spec"]["schedulingGates"] == [{"name": "flowtime.io/hold"}]
    site.until(lambda: any(":stranded@" in w.id for w in site.pool.workflows()), "its workflow")
    site.service.stop()
    site.until(lambda: not site.is_gating(), "the plugin to notice")
    site.airflow.trigger("single", "later")
    for run in ("stranded", "later"):
        assert run_end(site, "single", run) == "success"
    [later] = pods(site, "later").values()
    assert later["metadata"]["generation"] == 1  # It never had a gate to lift.


def test_a_run_ends_with_the_service_back_but_no_controller(site):
    site.service.start()
    site.until(site.is_gating, "the plugin to reach Flowtime again")
    site.airflow.trigger("single", "unattended")
    assert run_end(site, "single", "unattended") == "success"
    assert "nothing has attended to it" in site.airflow.scheduler.output()
    assert not site.is_gating()
    for run in ("stranded", "unattended"):
        [workflow] = workflows(site, "single", run)
        assert_agreement(site, "single", run, workflow)
