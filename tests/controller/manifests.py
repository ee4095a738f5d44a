"""Nodes and pods as their makers write them."""

from flowtime_controller.objects import GATE

FAST = {"flowtime.io/speed": "4"}
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def node(name, cpu=1, labels=None, allocatable=None, **spec):
    room = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"} | (allocatable or {})
    status = {"allocatable": room, "capacity": room, **READY}
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}


def label(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def terms(*some):
    required = {"nodeSelectorTerms": list(some)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def container(name="main", **requests):
    amounts = {name: str(amount) for name, amount in requests.items()}
    # An extended resource's request needs an equal limit.
    return {"name": name, "image": "none", "resources": {"requests": amounts, "limits": amounts}}


def pod(name, cpu=1, labels=None, notes=None, gates=(GATE,), **spec):
    defaults = {
        "containers": [container(cpu=cpu)],
        "restartPolicy": "Never",
        "schedulingGates": [{"name": gate} for gate in gates],
    }
    metadata = {"name": name, "labels": labels or {}, "annotations": notes or {}}
    return {"metadata": metadata, "spec": defaults | spec}


def step(workflow, task, runtime=10, parents="", name=None, **options):
    notes = {"task": task, "runtime": str(runtime), "parents": parents}
    return pod(
        name or f"{workflow}-{task}",
        labels={"flowtime.io/workflow": workflow},
        notes={f"flowtime.io/{key}": value for key, value in notes.items()},
        **options,
    )


def argo_pod(name, workflow, node_name, **options):
    labels = {"workflows.argoproj.io/workflow": workflow}
    return pod(name, labels=labels, notes={"workflows.argoproj.io/node-name": node_name}, **options)


def argo_workflow(name, templates):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"name": name},
        "spec": {"entrypoint": "main", "templates": templates},
    }
