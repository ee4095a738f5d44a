"""Finds a pod's workflow and task, from the labels and annotations that each engine sets."""

import re
from typing import NamedTuple

from flowtime_controller.names import as_id, shortened
from flowtime_controller.objects import Pod
from flowtime_formats.workflows.argo.names import task_of_node

_KEY_LENGTH = 119  # a workflow's id adds nine characters
_TASK_LENGTH = 247  # and so does the id of a task that is run twice


class Identity(NamedTuple):
    engine: str  # `pod` for one that belongs to nothing
    key: str  # the same for all the pods of a run
    task: str
    type: str | None
    workflow_type: str | None
    run_name: str  # as the engine knows it


def key_of(namespace: str, engine: str, name: str) -> str:
    return as_id(f"{namespace}:{engine}:{name}", _KEY_LENGTH)


def identify(pod: Pod) -> Identity:
    """Identify a pod. Flowtime's own label and annotations take precedence over an engine's."""
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    family = pod.metadata.generate_name.rstrip("-") or None
    task, type, workflow_type = pod.metadata.name, family, None
    if run := labels.get("flowtime.io/workflow"):
        engine = "workflow"
    elif run := labels.get("workflows.argoproj.io/workflow"):
        engine, type = "argo", None
        task = task_of_node(run, notes.get("workflows.argoproj.io/node-name", task))
    elif notes.keys() >= {"dag_id", "run_id", "task_id"}:
        engine, run = "airflow", f"{notes['dag_id']}:{notes['run_id']}"
        index = notes.get("map_index", "-1")
        task = notes["task_id"] if index == "-1" else f"{notes['task_id']}({index})"
        type, workflow_type = f"{notes['dag_id']}.{notes['task_id']}", notes["dag_id"]
    elif run := labels.get("nextflow.io/runName"):
        engine, type = "nextflow", labels.get("nextflow.io/processName")
        task = labels.get("nextflow.io/taskName", task)
    else:
        engine, run, workflow_type = "pod", f"{pod.metadata.name}:{pod.uid[:8]}", family
    type = notes.get("flowtime.io/type") or type
    workflow_type = notes.get("flowtime.io/workflow-type") or workflow_type
    return Identity(
        engine,
        key_of(pod.metadata.namespace, engine, run),
        task_id(notes.get("flowtime.io/task") or task or pod.metadata.name),
        shortened(type) if type else None,
        shortened(workflow_type) if workflow_type else None,
        run,
    )


def task_id(name: str) -> str:
    return shortened(name, _TASK_LENGTH)


def named_parents(pod: Pod) -> list[str]:
    names = re.split(r"[,\n]", pod.metadata.annotations.get("flowtime.io/parents", ""))
    return [task_id(name.strip()) for name in names if name.strip()]
