"""What a newcomer tries first: help, a pool and its machines, the examples, and the usual slips."""

import json
import logging
import re

import numba
import pytest
import typer.main
from numba.core import event

from flowtime_cli import compiling
from flowtime_cli.main import app
from flowtime_client import Client, InvalidInputError, UnavailableError
from flowtime_core.errors import FlowtimeError
from flowtime_formats.fleets import read_fleet
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from tests.servers import free_port
from tests.shared_data import ROOT

EXAMPLES = ROOT / "examples"
WORKFLOWS = sorted((EXAMPLES / "workflows").iterdir())
ONE_TASK = [{"id": "a", "runtime": 8}]


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(clock="manual", policy="slack")
        yield pool
        pool.delete(force=True)


@pytest.fixture
def run(flowtime, api_server, pool):
    return lambda *words: flowtime(*words, "--url", api_server.url, "--pool", pool.id)


def commands(command, *path):
    yield path, command
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, *path, name)


def test_help_names_no_python_type():
    pages = {}
    for path, command in commands(typer.main.get_command(app)):
        pages[path] = page = command.get_help(typer.Context(command, info_name="flowtime"))
        assert not re.search(r"<\w+[>| \[]|list\[|\{\w+\}", page), page
    assert len(pages) > 40
    for line in ("[OPTIONS] FILES...\n", "  --json  ", "--fleet FLEET", "What goes wrong:"):
        assert line in pages["simulate",]


def test_a_first_compilation_shows_progress(monkeypatch, caplog):
    monkeypatch.setattr(compiling, "_EVERY", 0)
    monkeypatch.setitem(event._registered, "numba:compile", [])
    compiling.report_progress()
    logging.getLogger("flowtime_planner.tables.compiler").warning("It compiles.")
    assert numba.njit(lambda: 1)() == 1
    assert caplog.messages[0] == "It compiles."
    assert "is compiling its planner: 1 functions in" in caplog.messages[1]


def test_a_pool_is_made_listed_changed_and_deleted(flowtime, api_server, pool_name):
    def run(*words):
        return flowtime(*words, "--url", api_server.url)

    made = run("configure", "--pool", pool_name, "policy=heft", 'shares={"a": 3}', "--json").json
    assert (made["id"], made["policy"], made["shares"]) == (pool_name, "heft", {"a": 3})
    assert re.search(rf"^{pool_name} +heft", run("pools").out, re.MULTILINE)
    changed = run("configure", "--pool", pool_name, "retry_delay=null").out
    assert re.search(r"policy +heft\n.*retry_delay +null\n", changed, re.DOTALL)
    for setting, cause in (("at=3", "no setting 'at'"), ("sizing", "like"), ("order=x", "order")):
        assert cause in run("configure", "--pool", pool_name, setting).err
    assert not run("delete-pool", pool_name).status
    assert pool_name not in [one["id"] for one in run("pools", "--json").json["pools"]]


def test_machines_are_added_changed_and_removed(run, pool):
    options = ("--capacity", "cpu=4", "--capacity", "memory=1Gi", "--label", "zone=eu")
    assert not run("add-machine", "a", "b", "--speed", 2, *options).err
    pool.put_machine("a", state="down")
    a, c = run("add-machine", "a", "c", "--price", 3, "--json").json["machines"]
    assert (a["state"], a["speed"], a["price"], a["labels"]) == ("up", 2, 3, {"zone": "eu"})
    assert (a["capacity"], c["capacity"], c["speed"]) == ({"cpu": 4, "memory": 2**30}, None, 1)
    assert "SLOTS" not in run("add-machine", "a").out
    assert re.search(r"TASKS +SLOTS.*\na .* 0 +7 ", run("add-machine", "a", "--slots", 7).out)
    assert "under 1 MB" in run("add-machine", "a", "--capacity", "memory=16").err
    for words in (["add-machine"], ["add-machine", "d", "e e"], ["remove-machine", "a", "x"]):
        assert run(*words).status == 1
    assert "2 machines removed" in run("remove-machine", "a", "b").out
    assert [machine.id for machine in pool.machines()] == ["c"]


@pytest.mark.parametrize("fleet", ["cluster.csv", "fleet.csv"])
def test_every_example_workflow_fits_the_example_fleets(run, pool, fleet):
    machines = read_fleet(str(EXAMPLES / fleet))
    for path in WORKFLOWS:
        for profile in read_workflow_file(path).spec.profiles:
            assert any(machine.admits(profile) for machine in machines), path.name
    added = run("add-machine", "--fleet", EXAMPLES / fleet, "--json").json["machines"]
    assert [(one["id"], one["labels"]) for one in added] == [(m.id, m.labels) for m in machines]


def test_the_client_reads_the_environment_unless_given_a_url(api_server, monkeypatch):
    monkeypatch.setenv("FLOWTIME_URL", api_server.url)
    monkeypatch.setenv("FLOWTIME_TOKEN", "secret")
    with Client() as client, Client(f"http://127.0.0.1:{free_port()}", retry_for=0) as other:
        assert client.health() == "ok"
        assert client._transport._http.headers["Authorization"] == "Bearer secret"
        assert "Authorization" not in other._transport._http.headers
        with pytest.raises(UnavailableError):
            other.health()


def test_a_pools_trace_needs_no_fleet(flowtime, api_server, tmp_path):
    trace = {"version": 3, "machines": [{"id": "m", "speed": 2}]}
    path = tmp_path / "pool.json"
    path.write_text(json.dumps(trace | {"workflows": [{"arrival": 0, "tasks": ONE_TASK}]}))
    for words in (["simulate"], ["replay", "--url", api_server.url]):
        assert flowtime(*words, path, "--policy", "slack", "--json").json["flowtimes"] == [4]
        for other in ("trace.csv", "history"):
            assert "names no machines; give --fleet" in flowtime(*words, EXAMPLES / other).err


@pytest.mark.parametrize("command", ["simulate", "replay", "compare", "capacity", "plan", "train"])
def test_a_second_fleet_is_refused(flowtime, command):
    done = flowtime(command, EXAMPLES / "trace.csv", "--fleet", "1x1", "--fleet=2x2")
    assert done.status == 2 and "--fleet is given 2 times" in done.err


def test_a_fleets_count_is_honoured(tmp_path, caplog):
    def ids(*rows):
        (tmp_path / "f.csv").write_text("\n".join(["id,speed,Count,account", *rows]))
        return [machine.id for machine in read_fleet(str(tmp_path / "f.csv"))]

    assert ids("a,1,3", "b,2,", "c,1,0", "d,1,1") == ["a-1", "a-2", "a-3", "b", "d"]
    refused = {"a,1,2.5": "whole", "a,1,-1": "negative", "a,1,0": "no machine"}
    for rows, cause in (refused | {"a,1,1e12": "20,000", "a,1,2\na-2,1,1": "also at"}).items():
        with pytest.raises(FlowtimeError, match=cause):
            ids(rows)
    assert ids("a,1") and not caplog.text


def test_any_unique_prefix_is_read_but_only_a_whole_name_is_changed(run, pool):
    for id in ("jobs:argo:etl@0a1b2c3d", "jobs:argo:etl-2@4e5f6a7b", "run-12"):
        pool.submit(ONE_TASK, id=id)
    assert run("why", "ru", "--json").json["id"] == "run-12"
    assert run("why", "jobs:argo:etl", "--json").json["id"] == "jobs:argo:etl@0a1b2c3d"
    assert "etl@0a1b2c3d, jobs:argo:etl-2@4e5f6a7b" in run("why", "jobs").err
    assert "these begin so: run-12" in run("cancel", "run-1").err
    for words in (["change", "--priority", 1], ["cancel"], ["retry"]):
        assert run(*words, "jobs:argo:etl", "--json").json["id"] == "jobs:argo:etl@0a1b2c3d"
    assert {one.state for one in pool.workflows()} == {"running"}


@pytest.mark.parametrize("path", [one for one in WORKFLOWS if one.suffix in (".yaml", ".yml")])
def test_yaml_that_lost_its_line_breaks_gets_a_hint(pool, path):
    with pytest.raises(InvalidInputError, match="--data-binary"):
        pool.submit_file(path.read_bytes().replace(b"\n", b""))
    with pytest.raises(InvalidInputError) as refusal:
        pool.submit_file(b'{"tasks": 3}')
    assert "curl" not in refusal.value.detail


def test_memory_with_no_unit_gets_a_warning(pool, tmp_path, caplog):
    def warnings(memory):
        return pool.submit([ONE_TASK[0] | {"resources": {"memory": memory}}]).warnings

    assert "a plain number is bytes" in warnings(4000)[0]
    assert warnings("400m") and not warnings("4000Mi") and not warnings(0)
    argo = (EXAMPLES / "workflows/render.argo.yaml").read_bytes().replace(b"1Gi", b"1024")
    assert "a plain number is bytes" in read_workflow(argo).warnings[0]
    (tmp_path / "f.csv").write_text("id,speed,capacity.memory\nm,1,128\n")
    read_fleet(str(tmp_path / "f.csv"))
    assert "a plain number is bytes" in caplog.text
