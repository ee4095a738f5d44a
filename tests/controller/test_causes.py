"""What the pool is told of a pod that failed."""

from tests.controller.manifests import container, node, step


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
