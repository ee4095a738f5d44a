"""Argo's `parallelism`, `synchronization` and timed `suspend`."""

import pytest
import yaml

from flowtime_core.errors import InvalidInputError
from flowtime_formats.workflows.argo.expansion import read_argo
from flowtime_formats.workflows.detect import read_workflow
from tests.formats.test_argo import call, dag, given, workflow

LOOP = {"steps": [[call("a", withItems=[1, 2, 3])]]}
SEMAPHORE = {"configMapKeyRef": {"name": "sizes", "key": "db"}}


def read(document):
    return read_workflow(yaml.safe_dump({**document, "kind": "Workflow"}).encode())


def nap(duration):
    steps = {"steps": [[call("a")], [call("nap", "nap")], [call("b")]]}
    return workflow(steps, {"name": "nap", "suspend": {"duration": duration}})


@pytest.mark.parametrize(
    ("own", "of_spec", "most"), [(None, 4, 4), (2, None, 2), (2, 4, 2), (None, None, None)]
)
def test_parallelism_is_max_running(own, of_spec, most):
    document = workflow(LOOP | {"parallelism": own}, parallelism=of_spec)
    file = read_argo(document)
    assert file.spec.max_running == most and "parallelism" not in str(file.warnings)


@pytest.mark.parametrize("where", ["main", "inner"])
def test_parallelism_that_counts_more_than_pods_is_named(where):
    templates = {"main": dag(call("x", "inner"), call("y", "inner")), "inner": dict(LOOP)}
    templates[where]["parallelism"] = 1
    file = read(workflow(templates["main"], {"name": "inner", **templates["inner"]}))
    assert file.spec.max_running is None and "parallelism" in file.warnings[-1]


def test_a_pods_locks_are_its_holds():
    locks = {
        "mutex": {"name": "old"},
        "mutexes": [{"name": "{{inputs.parameters.n}}", "namespace": "shared"}],
        "semaphores": [SEMAPHORE, {"database": {"key": "k"}}],
    }
    locked = {"name": "locked", "container": {}, "inputs": given(n=7), "synchronization": locks}
    document = workflow(dag(call("a", "locked"), call("b")), locked)
    file = read(document | {"metadata": {"namespace": "ci"}})
    names = ["ci/Mutex/old", "shared/Mutex/7", "ci/ConfigMap/sizes/db", "ci/Database/k"]
    assert [task.holds for task in file.spec.task_specs()] == [dict.fromkeys(names, 1), None]
    assert "ci/ConfigMap/sizes/db" in file.warnings[-1] and "whole" not in str(file.warnings)


def test_each_pod_takes_a_lock_around_several_with_a_warning():
    lock = {"synchronization": {"mutexes": [{"name": "m"}]}}
    for document in (workflow(LOOP, **lock), workflow(LOOP | lock)):
        file = read(document)
        assert {task.holds for task in file.spec.tasks} == {(("default/Mutex/m", 1),)}
        assert "for a whole workflow or template" in file.warnings[-1]


@pytest.mark.parametrize(
    ("duration", "seconds"), [(20, 20), ("20", 20), ("1h30m", 5400), ("1.5s500ms", 2), ("-5s", 0)]
)
def test_a_timed_suspend_is_a_noop(duration, seconds):
    first, wait, last = read(nap(duration)).spec.task_specs()
    assert (wait.noop, wait.runtime) == (True, seconds)
    assert (wait.parents, last.parents) == ((first.id,), (wait.id,))


@pytest.mark.parametrize("duration", ["1d", "1.5", "soon", "1" * 5000])
def test_a_duration_that_argo_refuses_is_refused(duration):
    with pytest.raises(InvalidInputError, match="'nap': the duration"):
        read(nap(duration))


def test_what_argo_applies_itself_is_left_to_it():
    document = nap("5m")
    document["spec"] |= {"parallelism": 1, "synchronization": {"semaphore": SEMAPHORE}}
    spec = read_argo(document, is_run_by_argo=True).spec
    assert spec.max_running is None and spec.parents == ((), (0,))
    assert not any(task.holds or task.noop for task in spec.tasks)
