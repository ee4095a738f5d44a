"""The client installs without the service, and agrees with its core."""

import os
import subprocess
import sys
import tomllib
import venv

import msgspec
import pytest

from flowtime_client import Event, InvalidInputError, TaskSpec
from flowtime_client import limits as client_limits
from flowtime_client.api.machines import MachineState
from flowtime_client.api.workflows import OnFailure
from flowtime_core import errors, limits
from flowtime_core.commands.reports import Report
from flowtime_core.records import machine_spec, task, workflow_spec
from tests.shared_data import ROOT


def test_the_example_orchestrator_runs_in_a_fresh_environment(api_server, tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)

    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", ROOT / "client")
    assert "Requires: httpx, msgspec\n" in run(*pip, "show", "flowtime-client")
    assert [path.name for path in tmp_path.glob("lib/*/*/flowtime_*/__init__.py")] == [
        "__init__.py"
    ]
    lines = run(python, ROOT / "examples" / "orchestrator.py", api_server.url).splitlines()
    assert "train -> large" in lines
    assert lines[-1] == "finished"


def test_it_asks_for_what_the_whole_package_does():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    assert set(alone["dependencies"]) <= set(whole["dependencies"])
    assert alone["optional-dependencies"].items() <= whole["optional-dependencies"].items()
    assert alone["version"] == whole["version"]


def test_its_tasks_are_the_cores():
    assert set(TaskSpec.__struct_fields__) == {*task.TaskSpec.__struct_fields__, "paused"}


def test_its_limits_and_choices_are_the_cores():
    own = {
        name: value
        for name, value in vars(client_limits).items()
        if name.isupper() and name[0] != "_"
    }
    assert own == {name: getattr(limits, name) for name in own}
    assert (MachineState, OnFailure) == (machine_spec.MachineState, workflow_spec.OnFailure)


def test_an_event_takes_just_what_the_cores_report_does():
    """The service converts one to the other, which would drop a field that only one has."""

    def rules(schema):
        if isinstance(schema, dict):
            return {k: rules(v) for k, v in schema.items() if k not in ("title", "description")}
        return [rules(one) for one in schema] if isinstance(schema, list) else schema

    event, report = (msgspec.json.schema(one)["$defs"][one.__name__] for one in (Event, Report))
    assert rules(event) == rules(report)


@pytest.mark.parametrize("kind", ["pool", "machine", "workflow"])
def test_it_refuses_the_ids_that_the_core_does(kind):
    def refusal(check, error_type, value):
        try:
            return check(kind, value)
        except error_type as error:
            return error.code, error.detail

    signs = [chr(code) for code in range(256)]
    for value in ["", "a" * 128, "a" * 129, *signs, *(f"a{sign}" for sign in signs)]:
        expected = refusal(limits.check_id, errors.InvalidInputError, value)
        assert refusal(client_limits.check_id, InvalidInputError, value) == expected
