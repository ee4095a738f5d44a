"""How each engine's pods are named, how they end, and how long they may be held."""

import base64
import gzip
import json

import yaml

from tests.controller.conftest import WORKFLOWS
from tests.controller.manifests import argo_pod, argo_workflow, container, node, pod, step


def exited(name, code, reason):
    state = {"terminated": {"exitCode": code, "reason": reason}}
    facts = {"ready": False, "restartCount": 0, "image": "none", "imageID": ""}
    return [{"name": name, "state": state, **facts}]


def evicted(resource):
    return {
        "reason": "Evicted",
        "message": f"The node was low on resource: {resource}. ",
        "conditions": [{"type": "DisruptionTarget", "status": "True"}],
    }


ENDS = {
    "killed": {"containerStatuses": exited("main", 137, "OOMKilled")},
    "in-init": {"initContainerStatuses": exited("init", 137, "OOMKilled")},
    "evicted": evicted("memory"),
    "disk": evicted("ephemeral-storage"),
    "error": {"containerStatuses": exited("main", 3, "Error")},
}


def test_pods_that_run_out_of_memory_are_reported_so(scene):
    sizes = {"containers": [container(cpu=1, memory="1Gi")], "initContainers": [container("init")]}
    scene.add_nodes(node("only", 8))
    scene.add(*(step("w", task, **sizes) for task in ENDS), step("w", "stays"))
    scene.start()
    failures = {}
    for task, status in ENDS.items():
        scene.task_is("w", task, "running")
        scene.end(f"w-{task}", "Failed", **status)
        failures[task] = scene.task_is("w", task, "ready", paused=True).last_failure
    assert failures.pop("disk") is None
    causes = {task: failure.cause for task, failure in failures.items()}
    assert causes == dict.fromkeys(failures, "out_of_memory") | {"error": None}
    assert failures["error"].detail == "pod work/w-error; container main exited with 3 (Error)"
    scene.add(step("w", "killed", name="again", **sizes))
    assert scene.task_is("w", "killed", "running").resources["memory"] == 2**30


def argo_step(task, template=None, name=None, **options):
    """Argo gives the step's template to the pod's init container."""
    variables = [{"name": "ARGO_TEMPLATE", "value": json.dumps(template or {})}]
    init = container("init") | {"env": variables}
    return argo_pod(name or task, "wf", f"wf.{task}", initContainers=[init], **options)


def test_argo_pods_end_as_argo_judges_them(scene):
    daemon, several = {"daemon": True}, {"containerSet": {"containers": [{"name": "other"}]}}
    # A task's template, its containers' exit codes, and whether it has succeeded.
    cases = {
        "killed-sidecar": ({}, {"other": 137}, True),
        "stopped-sidecar": ({}, {"other": 143}, True),
        "crashed-sidecar": ({}, {"other": 1}, False),
        "stopped-main": ({}, {"main": 143}, False),
        "stopped-wait": ({}, {"wait": 137}, False),
        "stopped-member": (several, {"other": 143}, False),
        "stopped-daemon": (daemon, {"main": 143}, True),
        "crashed-daemon": (daemon, {"main": 1}, False),
        "noisy-daemon": (daemon, {"main": 2}, True),
    }
    names = ("main", "wait", "other")
    scene.add_nodes(node("only", 16))
    stopped = {"1": {"name": "wf.noisy-daemon", "phase": "Succeeded"}}
    scene.admin.send("POST", WORKFLOWS, argo_workflow("wf", []) | {"status": {"nodes": stopped}})
    for task, (template, _, _) in cases.items():
        scene.add(argo_step(task, template, containers=[container(name) for name in names]))
    scene.start()
    for task, (_, codes, has_succeeded) in cases.items():
        scene.task_is("wf", task, "running")
        ends = [end for name in names for end in exited(name, codes.get(name, 0), "Error")]
        scene.end(task, "Failed", containerStatuses=ends)
        ended = scene.task_is("wf", task, "finished" if has_succeeded else "ready")
        assert (ended.last_failure is None) == has_succeeded


def chain(*names):
    tasks = [{"name": name, "template": "work"} for name in names]
    for before, task in zip(names, tasks[1:], strict=False):
        task["depends"] = before
    return [
        {"name": "main", "dag": {"tasks": tasks}},
        {"name": "work", "container": {"image": "x"}},
    ]


def test_a_retried_argo_workflow_with_compressed_steps_and_components(scene):
    def status(**phases):
        steps = {task: {"name": f"wf.{task}", "phase": phase} for task, phase in phases.items()}
        packed = base64.b64encode(gzip.compress(json.dumps(steps).encode())).decode()
        return {"status": {"phase": "Running", "compressedNodes": packed}}

    def component(name):
        labels = {"workflow": "wf", "component": name}
        return pod(name, labels={f"workflows.argoproj.io/{k}": v for k, v in labels.items()})

    scene.add_nodes(node("only", 4))
    retried = argo_workflow("wf", chain("done", "again", "maybe")) | status(done="Succeeded")
    scene.admin.send("POST", WORKFLOWS, retried)
    scene.start()
    scene.add(component("agent"))
    scene.until(lambda: [m for m in scene.pool.machines() if m.occupied == {"cpu": 1}], "the agent")
    scene.add(argo_step("again"))
    scene.task_is("wf", "done", "skipped")
    scene.task_is("wf", "again", "running")
    scene.merge(f"{WORKFLOWS}/wf", status(done="Succeeded", maybe="Omitted"))
    scene.task_is("wf", "maybe", "skipped")
    scene.end("again")
    scene.merge(f"{WORKFLOWS}/wf", {"status": {"phase": "Succeeded"}})
    assert scene.settle() == {"wf": "finished"}
    scene.add(component("artifact-gc"))
    scene.node_of("artifact-gc")
    assert [len(each.tasks) for each in scene.workflows("wf")] == [3]


def test_a_pod_of_an_earlier_run_of_the_name_says_nothing_of_this_one(scene):
    ends = exited("main", 0, "Completed")
    ends[0]["state"]["terminated"]["finishedAt"] = "2020-01-01T00:00:00Z"
    scene.add_nodes(node("only"))
    scene.add(argo_step("second", name="earlier", gates=()))
    scene.end("earlier", containerStatuses=ends)
    scene.admin.send("POST", WORKFLOWS, argo_workflow("wf", chain("first", "second")))
    scene.add(argo_step("first"))
    scene.start()
    scene.task_is("wf", "first", "running")
    scene.delete("earlier")
    scene.end("first")
    scene.task_is("wf", "first", "finished")
    scene.add(argo_step("second"))
    scene.task_is("wf", "second", "running", attempts=1)


def test_an_argo_loop_over_an_output_has_the_type_of_its_template(scene):
    scene.add_nodes(node("only", 2))
    scene.add(*(argo_step(f"each({n}:x)", name=f"wf-align-2-reads-40{n}") for n in range(2)))
    scene.start()
    types = [scene.task_is("wf", f"each({n})", "running").type for n in range(2)]
    assert types == ["align-2-reads"] * 2


def test_nextflow_tasks_whose_labels_were_cut_are_told_apart(scene):
    cut = "NFCORE_SAREK_SAREK_BAM_VARIANT_CALLING_GERMLINE_ALL_BAM_VARIANT"

    def nextflow(name, cpu):
        labels = {"runName": "sad_curie", "processName": cut, "taskName": cut}
        return pod(name, cpu, {f"nextflow.io/{key}": value for key, value in labels.items()})

    def run(name, cpu, phase="Succeeded"):
        scene.add(nextflow(name, cpu))
        task = scene.task_is("sad_curie", f"{cut}#{name}", "running")
        scene.end(name, phase)
        return task.type

    scene.add_nodes(node("only", 8))
    scene.start()
    types = [run("nf-1", 1, "Failed"), run("nf-2", 2), run("nf-3", 1)]
    assert types == [f"{cut} cpu=1", f"{cut} cpu=2", f"{cut} cpu=1"]
    assert scene.settle() == {"sad_curie": "finished"}


RUN = {"dag_id": "etl", "run_id": "manual__2016-01-01T0100000100-da4d1ce7b"}


def operator_pod(name, task, notes=None, **labels):
    made_by = {"kubernetes_pod_operator": "True"}
    return pod(name, labels=RUN | {"task_id": task} | made_by | labels, notes=notes)


def executor_pod(name, task):
    notes = RUN | {"run_id": "manual__2016-01-01T01:00:00+01:00", "task_id": task}
    return pod(name, labels=RUN | {"task_id": task, "kubernetes_executor": "True"}, notes=notes)


def test_an_airflow_run_is_one_workflow_even_across_a_retry(scene, clock):
    scene.add_nodes(node("only", 8))
    scene.add(operator_pod("first", "load", map_index="3"), executor_pod("worker", "extract"))
    scene.add(step("other", "a"))
    scene.start()
    for name in ("worker", "other-a"):
        scene.end(name)
    scene.end("first", "Failed")
    scene.task_is("etl", "load(3)", "ready")
    scene.options.linger, clock.ahead = 120, 310
    scene.until(lambda: scene.workflows("other")[0].state == "finished", "the other's end")
    scene.add(operator_pod("second", "load", map_index="3", try_number="2"))
    scene.end("second")
    assert scene.settle() == {"etl": "finished", "other": "finished"}
    [run] = scene.workflows("etl")
    tasks = sorted((task.id, task.type, task.attempts) for task in run.tasks)
    assert tasks == [("extract", "etl.extract", 1), ("load(3)", "etl.load", 2)]


def test_pods_are_released_before_their_engines_give_up(scene, clock):
    # By the seconds for which each is held. They are far apart, so a slow machine changes nothing.
    pods = {
        60: operator_pod("operator", "a"),
        540: executor_pod("executor", "b"),
        3630: argo_step("pending", {"pendingTimeout": "1h1m30s"}),
        5000: argo_step("deadline", activeDeadlineSeconds=50_000),
        9000: operator_pod("patient", "c", notes={"flowtime.io/max-hold": "9000"}),
    }
    scene.add_nodes(node("only"))
    scene.add(pod("first"))
    scene.start()
    scene.node_of("first")
    scene.add(*pods.values(), pod("no-engine", activeDeadlineSeconds=1))
    for seconds, manifest in pods.items():
        name = manifest["metadata"]["name"]
        clock.ahead = seconds
        scene.is_released(name)
        assert f" {seconds} s" in scene.log().partition(f"work/{name} is left")[2].splitlines()[0]
        held = [each for each in scene.pods() if each.is_gated]
        assert len(held) == 1 + sum(limit > seconds for limit in pods)


def test_waiting_for_a_parent_does_not_count_as_being_held(scene, clock):
    scene.add_nodes(node("only"))
    scene.add(step("w", "parent"))
    scene.start()
    scene.node_of("w-parent")
    scene.add(step("w", "child", parents="parent"), step("w", "huge", parents="child", cpu=2))
    scene.task_is("w", "huge", "blocked")
    scene.stop()
    scene.add(pod("witness", gates=("other.io/quota", "flowtime.io/hold")))
    scene.options.max_hold, clock.ahead = 540, 3600
    scene.start()  # a new leader must know it too
    scene.is_released("witness")
    assert scene.pod("w-child").is_gated and scene.pod("w-huge").is_gated
    scene.end("w-parent")
    task = scene.task_is("w", "child", "running")
    assert scene.pool.assignment(task.assignment).policy == "slack"
    assert scene.pod("w-huge").is_gated
    scene.end("w-child")
    scene.is_released("w-huge")


TEMPLATES = """
- name: main
  dag:
    tasks:
      - {name: split, template: work}
      - {name: each, template: work, depends: split, withItems: [x, y]}
      - {name: maybe, template: work, depends: split, when: "1 == 2"}
      - {name: join, template: work, depends: each && maybe}
- name: work
  retryStrategy: {limit: 2}
  metadata: {annotations: {flowtime.io/runtime: "30"}}
  container: {image: none, resources: {requests: {cpu: 1}}}
"""


def test_an_argo_workflow_with_a_loop_and_a_retry(scene):
    def play(name, node_name, task, phase="Succeeded"):
        scene.add(argo_pod(name, "wf", f"wf.{node_name}"))
        scene.task_is("wf", task, "running")
        scene.end(name, phase)

    def set_status(**status):
        scene.merge(f"{WORKFLOWS}/wf", {"status": status})

    scene.add_nodes(node("only", 2))
    scene.admin.send("POST", WORKFLOWS, argo_workflow("odd", []) | {"status": {"phase": 1}})
    scene.admin.send("POST", WORKFLOWS, argo_workflow("wf", yaml.safe_load(TEMPLATES)))
    scene.start()
    play("split", "split(0)", "split")
    scene.task_is("wf", "each(1)", "ready")
    assert scene.tasks("wf")["join"].parents == ["each(0)", "each(1)", "maybe"]
    assert not list(scene.pool.assignments())  # their pods do not exist yet
    set_status(nodes={"1": {"name": "wf.maybe", "phase": "Skipped"}})
    scene.task_is("wf", "maybe", "skipped")
    play("x", "each(0:x)(0)", "each(0)", "Failed")
    scene.task_is("wf", "each(0)", "ready")
    play("y", "each(1:y)(0)", "each(1)")
    play("x-again", "each(0:x)(1)", "each(0)")
    play("join", "join(0)", "join")
    set_status(phase="Succeeded")
    scene.admin.send("POST", WORKFLOWS, argo_workflow("gone", yaml.safe_load(TEMPLATES)))
    scene.add(argo_pod("first", "gone", "gone.split(0)"))
    scene.end("first")
    scene.admin.send("DELETE", f"{WORKFLOWS}/gone")
    scene.until(lambda: scene.workflows("gone")[0].state != "running", "its end")
    assert scene.settle() == {"wf": "finished", "gone": "cancelled"}
    attempts = {id: (task.attempts, task.failures) for id, task in scene.tasks("wf").items()}
    assert attempts.pop("each(0)") == (2, 1)
    assert [attempts[id] for id in ("split", "each(1)", "join")] == [(1, 0)] * 3


def test_airflow_and_nextflow_pods_are_grouped(scene):
    def airflow(name, task, **more):
        run = {"dag_id": "etl", "run_id": "manual__2026-01-02T03:04:05+00:00", "task_id": task}
        return pod(name, notes=run | {"try_number": "1"} | more)

    def nextflow(name, task):
        labels = {"runName": "sad_curie", "processName": "ALIGN", "taskName": task}
        return pod(name, labels={f"nextflow.io/{key}": value for key, value in labels.items()})

    scene.add_nodes(node("only", 8))
    scene.add(airflow("a0", "load", map_index="0"), airflow("a1", "load", map_index="1"))
    scene.add(nextflow("n0", "ALIGN_1"), nextflow("n1", "ALIGN_2"))
    scene.start()
    scene.task_is("sad_curie", "ALIGN_2", "running")
    scene.add(nextflow("n2", "ALIGN_2"))
    scene.node_of("n2")
    scene.task_is("etl", "load(0)", "running")
    scene.end("a0", "Failed")
    scene.add(airflow("a2", "load", map_index="0", try_number="2"))
    scene.end("n1", "Failed")  # only after its retry was made
    for name in ("a2", "a1", "n0", "n2"):
        scene.end(name)
    assert scene.settle() == {"etl": "finished", "sad_curie": "finished"}
    [run] = scene.workflows("etl")
    assert run.id.startswith("work:airflow:etl:manual__2026-01-02T03:04:05+00:00@")
    assert sorted((task.id, task.type, task.attempts) for task in run.tasks) == [
        ("load(0)", "etl.load", 2),
        ("load(1)", "etl.load", 1),
    ]
    assert [task.type for task in scene.tasks("sad_curie").values()] == ["ALIGN"] * 3
