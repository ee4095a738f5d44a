"""Every field of a task survives every way in and out. A field that was forgotten fails here."""

import json

import msgspec
import pytest
import yaml
from msgspec import structs

import flowtime_client
from flowtime_core.records.task import Task, TaskSpec
from flowtime_core.state.events import Submitted
from flowtime_core.storage import codec
from flowtime_formats.workflows.detect import read_workflow
from flowtime_formats.workflows.native import write_workflow

# Give a new field a value here that is not its default.
FULL = {
    "id": "full",
    "runtime": 12.5,
    "type": "align",
    "parents": ["first", "second"],
    "requires": {"os": "linux", "zone": ["a", "b"]},
    "resources": {"cpu": 0.5, "memory": 4096},
    "input_bytes": {"second": 300},
    "runtimes": {"gpu": 2.5},
    "avoids": {"spot": "yes"},
    "tolerates": ["busy"],
    "max_attempts": 7,
    "after": {"first": "ended"},
    "allow_failure": True,
    "exit_handler": True,
    "used": {"cpu": 0.25, "memory": 1024},
    "holds": {"licence": 2},
    "keep_request": True,
}
NOOP = {"id": "second", "runtime": 7.5, "noop": True}  # It can have no resources or holds.
PARENTS = [{"id": "first", "runtime": 1}, NOOP]
WORKFLOW = {"tasks": [*PARENTS, FULL]}


def plain(value):
    return json.loads(msgspec.json.encode(value))


def test_every_form_of_a_task_has_the_same_fields():
    assert (
        {*FULL, *NOOP} == set(Task.__struct_fields__) - {"wait"} == set(TaskSpec.__struct_fields__)
    )
    assert set(flowtime_client.TaskSpec.__struct_fields__) == {*FULL, *NOOP, "paused"}


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
def test_a_file_gives_the_record_every_field_and_gets_it_back(write):
    spec = read_workflow(write(WORKFLOW).encode()).spec
    for field in structs.fields(Task):
        assert any(getattr(task, field.name) != field.default for task in spec.tasks), field.name
    assert json.loads(write_workflow(spec))["tasks"][1:] == [NOOP, FULL]
    event = Submitted("w", "key", spec, None)
    assert codec.decode_events(codec.encode_events([event])) == [event]


@pytest.mark.parametrize("is_added", [False, True])
def test_the_service_shows_and_traces_every_field(api_server, pool_name, is_added):
    with flowtime_client.Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure()
        pool.put_machine("m", speed=1)
        tasks = [flowtime_client.TaskSpec(**task) for task in WORKFLOW["tasks"]]
        pool.submit(tasks[:2] if is_added else tasks, id="w", open=is_added)
        if is_added:
            pool.add_tasks("w", tasks[2:])
            pool.add_tasks("w", [{"id": "full", "type": "align"}], open=False)
        shown = plain(pool.workflow("w").tasks[-1])
        traced = pool.trace()["workflows"][0]["tasks"][-1]
    kept = {name: value for name, value in FULL.items() if name != "used"}
    assert {name: shown[name] for name in kept} == traced == kept
    assert shown["used"] == {}  # A pool learns use only from reports.
