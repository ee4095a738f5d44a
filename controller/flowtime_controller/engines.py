"""Finds a pod's workflow and task, from the labels and annotations that each engine sets."""

import re
from typing import NamedTuple

from flowtime_client.registration import airflow_run, airflow_task, key_of, shortened, task_id
from flowtime_controller import argo_pods
from flowtime_controller.needs import requests_of
from flowtime_controller.objects import Pod
from flowtime_formats.workflows.argo.names import task_of_node

# Nextflow cuts a label at 63 characters, and then drops signs, so one this long may have been cut.
_CUT_LABEL_LENGTH = 60
_AIRFLOW_FIELDS = {"dag_id", "run_id", "task_id"}


class Identity(NamedTuple):
    engine: str  # `pod` for one that belongs to nothing
    key: str  # the same for all the pods of a run
    task: str
    type: str | None
    workflow_type: str | None
    run_name: str  # as the engine knows it


def identify(pod: Pod) -> Identity:
    """Identify a pod. Flowtime's own label and annotations take precedence over an engine's."""
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    family = pod.metadata.generate_name.rstrip("-") or None
    task, type, workflow_type = pod.metadata.name, family, None
    if run := labels.get("flowtime.io/workflow"):
        engine = "workflow"
    elif run := labels.get(argo_pods.WORKFLOW_LABEL):
        engine, type = "argo", argo_pods.template_name(pod, run)
        task = task_of_node(run, notes.get(argo_pods.STEP_ANNOTATION, task))
    elif notes.keys() >= _AIRFLOW_FIELDS or labels.keys() >= _AIRFLOW_FIELDS:
        engine, (run, task, type, workflow_type) = "airflow", _airflow_names(pod)
    elif run := labels.get("nextflow.io/runName"):
        engine, (task, type) = "nextflow", _nextflow_names(pod)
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


def is_airflow_operator(pod: Pod) -> bool:
    """Whether `KubernetesPodOperator` made the pod. The executor's pods have annotations too."""
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    is_marked = "kubernetes_pod_operator" in labels
    return is_marked or (labels.keys() >= _AIRFLOW_FIELDS and not notes.keys() >= _AIRFLOW_FIELDS)


def _airflow_names(pod: Pod) -> tuple[str, str, str, str]:
    """Give the pod's run, task, type and DAG.

    Airflow rewrites a name to fit it in a label. The run is named by its labels all the same,
    because they are all that the executor's pods and the operator's have in common.
    """
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    shared, exact = notes | labels, labels | notes
    dag, task, index = exact["dag_id"], exact["task_id"], exact.get("map_index", "-1")
    return airflow_run(shared), airflow_task(task, index), f"{dag}.{task}", dag


def _nextflow_names(pod: Pod) -> tuple[str, str | None]:
    """Give the pod's task and type. Where a label was cut, more is needed to tell them apart."""
    task = pod.metadata.labels.get("nextflow.io/taskName", pod.metadata.name)
    process = pod.metadata.labels.get("nextflow.io/processName")
    if len(task) >= _CUT_LABEL_LENGTH:
        task = f"{task}#{pod.metadata.name}"
    if process and len(process) >= _CUT_LABEL_LENGTH:
        asked = sorted(requests_of(pod).items())
        process = " ".join([process, *(f"{name}={amount / 1000:.15g}" for name, amount in asked)])
    return task, process


def named_parents(pod: Pod) -> list[str]:
    names = re.split(r"[,\n]", pod.metadata.annotations.get("flowtime.io/parents", ""))
    return [task_id(name.strip()) for name in names if name.strip()]
