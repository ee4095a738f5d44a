"""An operator's commands, against a real service."""

import gzip
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowtime_cli.printing import amount, duration
from flowtime_client import Client, Event
from tests.formats.test_argo import dag
from tests.formats.test_argo_references import LIBRARY, template, uses
from tests.servers import wait_for
from tests.shared_data import ROOT

CHAIN = [{"id": "a", "runtime": 8}, {"id": "b", "runtime": 4, "parents": ["a"]}]


@pytest.fixture
def pool(api_server, pool_name):
    with Client(api_server.url) as client:
        pool = client.pool(pool_name)
        pool.configure(clock="manual", policy="slack", max_attempts=1)
        pool.put_machine("m", speed=2)
        yield pool
        pool.delete(force=True)


@pytest.fixture
def run(flowtime, api_server, pool):
    return lambda *words: flowtime(*words, "--url", api_server.url, "--pool", pool.id)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "chain.json"
    path.write_text(json.dumps({"tasks": CHAIN}))
    return path


def end_next(pool, how, at):
    [assignment] = pool.assign().assignments
    pool.report([Event(how, assignment.id)], at=at)


def words_of(done):
    assert not done.status, done.err
    return [" ".join(line.split()) for line in done.out.splitlines()]


def test_status_and_workflows_show_what_the_pool_holds(run, pool):
    assert words_of(run("workflows")) == ["The pool has no workflows."]
    pool.submit(CHAIN, id="first")
    end_next(pool, "finished", 4)
    end_next(pool, "finished", 70)
    pool.submit([{"id": "a", "runtime": 20, "resources": {"memory": "3Gi"}}], id="second")
    lines = words_of(run("status"))
    assert {"Machines 1 up", "Demand memory 3Gi", "Mean flowtime 1m10s"} <= set(lines)
    assert run("status", "--json").json["counts"]["workflows"]["running"] == 1
    assert words_of(run("workflows")) == [
        "WORKFLOW STATE TASKS AGE FLOWTIME ENDS IN",
        "first finished 2 1m10s 1m10s -",
        "second running 1 0.0s - 10.0s",
    ]
    for option, id, total in ((("--limit", 1), "second", 2), (("--state", "finished"), "first", 1)):
        listed = run("workflows", *option, "--json").json
        assert ([one["id"] for one in listed["workflows"]], listed["total"]) == ([id], total)


def test_the_commands_show_a_forecasts_range(run, pool, tmp_path):
    tasks, now = [{"id": "a", "type": "align"}], 0
    pool.submit(tasks, id="first")
    assert "Ends first in 30.0s (a guess)" in words_of(run("status"))
    assert "No runtime is known yet for 1 task" in run("why", "first").out
    for seconds in (20, 30, 40, 30, 50, 10, 30):
        end_next(pool, "finished", now := now + seconds)
        last = pool.submit(tasks).id
    shown = pool.workflow(last)
    assert now + 20 < shown.expected_finish < now + 40 < shown.latest_finish < now + 65
    span = f"{shown.expected_finish - now:.1f}s to {duration(shown.latest_finish - now)}"
    assert all(span in run(*words).out for words in (["status"], ["workflows"], ["why", last]))
    assert run("why", last, "--json").json["latest_finish"] == shown.latest_finish
    (path := tmp_path / "one.json").write_text(json.dumps({"tasks": tasks}))
    assert re.search(r"Tasks: .*; ends in \S+s to \S+s\n", run("submit", path, "--timeout", 0).err)


def test_submit_takes_each_example_also_gzipped(run, flowtime, tmp_path):
    for path in sorted((ROOT / "examples/workflows").iterdir()):
        (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
        read = flowtime("inspect", path, "--json").json
        for sent in (run("submit", one, "--json").json for one in (path, tmp_path / "packed")):
            assert (sent["tasks"], sent["edges"]) == (read["tasks"], read["edges"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read it"),
        ('{"tasks": [{"id": "a", "parents": ["x"]}]}', "unknown parent"),
        ("1 1\n1 1 1 5\n", "a job shop"),
        ("hello", "format is not known"),
    ],
)
def test_a_file_that_is_refused_is_named(run, tmp_path, content, cause):
    if content:
        (tmp_path / "bad").write_text(content)
    done = run("submit", tmp_path / "bad")
    assert (done.status, done.out) == (1, "")
    assert f"{tmp_path / 'bad'}: " in done.err and cause in done.err


@pytest.mark.parametrize(("how", "status", "flowtime_"), [("finished", 0, 6), ("failed", 1, None)])
def test_watching_ends_as_the_workflow_does(run, pool, file, how, status, flowtime_):
    def orchestrate():
        wait_for(lambda: list(pool.workflows()), "the submission")
        end_next(pool, "finished", 4)
        end_next(pool, how, 6)

    with ThreadPoolExecutor() as threads:
        threads.submit(orchestrate)
        done = run("submit", file, "--id", "w", "--watch", "--json")
    assert (done.status, done.json["state"], done.json["flowtime"]) == (status, how, flowtime_)
    again = run("submit", file, "--id", "w", "--watch")
    assert again.status == status and "nothing new was started" in again.out


def test_a_watch_that_runs_out_fails_and_cancels_nothing(run, pool, file):
    done = run("submit", file, "--id", "w", "--timeout", 0)
    assert done.status == 1 and "still running" in done.err
    assert pool.workflow("w").state == "running"


def test_why_cancel_and_retry(run, pool):
    def reasons():
        return {one["reason"]: one["tasks"] for one in run("why", "w", "--json").json["reasons"]}

    pool.submit([*CHAIN, {"id": "c", "requires": {"gpu": "yes"}}], id="w")
    assert reasons() == {"no_match": ["c"], "limit": ["a"], "blocked": ["b"]}
    assert "no_match 1 c no machine has the label 'gpu' = 'yes'" in words_of(run("why", "w"))
    [first] = pool.assign().assignments
    assert reasons()["assigned"] == ["a"]
    pool.assign(at=100)
    assert reasons()["overdue"] == ["a"]
    pool.report([Event("failed", first.id)])
    assert reasons() == {"failed": ["a"], "no_match": ["c"], "cancelled": ["b"]}
    assert "still running" in run("retry", "w").err
    assert run("cancel", "w", "--json").json["state"] == pool.workflow("w").state == "cancelled"
    assert "already ended" in run("cancel", "w").out
    assert words_of(run("retry", "w")) == ["w is running"]
    assert reasons()["limit"] == ["a"]
    pool.submit(id="empty", open=True)
    assert "It is open" in run("why", "empty").out


def test_an_argo_file_with_templates_and_a_rollback(run, flowtime, pool, tmp_path):
    file, library = tmp_path / "main.json", tmp_path / "library.json"
    library.write_text(json.dumps(LIBRARY))
    tasks = [uses("deploy"), uses("rollback", depends="deploy.Failed"), uses("ask", when="a == b")]
    file.write_text(json.dumps(template("main", dag(*tasks))))
    assert "--templates" in run("submit", file).err
    assert flowtime("inspect", file, "--templates", library, "--json").json["tasks"] == 3
    options = ("--traces", 1, "--count", 2, "--rate", 60, "--policy", "slack", "--json")
    assert flowtime("compare", "--workflow", file, "--templates", library, *options).json
    assert run("submit", file, "--templates", library, "--id", "w", "--json").json["tasks"] == 3
    [deploy] = pool.assign().assignments
    pool.report([Event("finished", deploy.id)])
    found = {task.id: task for task in pool.workflow("w").tasks}
    assert (found["rollback"].state, found["rollback"].after) == ("skipped", {"deploy": "failed"})
    assert found["ask"].paused
    assert "skipped 1 rollback it runs only if deploy fails" in words_of(run("why", "w"))


def test_drain_changes_only_machines_that_are_up(run, pool):
    def states():
        return {one["id"]: one["state"] for one in run("machines", "--json").json["machines"]}

    pool.put_machine("off", speed=1, state="down", capacity={"cpu": 4, "memory": "16Gi"})
    assert run("drain", "m", "mistyped").status == 1
    assert states() == {"m": "up", "off": "down"}
    assert words_of(run("drain", "m", "off"))[1:] == [
        "m draining healthy 2 0 1 -",
        "off down healthy 1 0 - cpu 4/4, memory 16Gi/16Gi",
    ]
    run("drain", "m", "off", "--undo")
    assert states() == {"m": "up", "off": "down"}


def test_clear_forgets_a_machine_s_failures(run, pool):
    for at in (1, 2, 3):
        pool.submit(CHAIN)
        end_next(pool, "failed", at)
    assert run("clear", "m", "mistyped").status == 1
    assert pool.machine("m").health.state == "suspect"
    assert run("clear", "m", "--json").json["machines"][0]["health"]["state"] == "healthy"
    assert pool.machine("m").health.reason is None


@pytest.mark.parametrize("command", ["why", "cancel", "retry", "drain", "clear"])
def test_what_does_not_exist_is_named(run, command):
    done = run(command, "absent")
    assert (done.status, done.out) == (1, "") and "absent" in done.err


@pytest.mark.parametrize("as_json", [(), ("--json",)])
def test_users_text_stays_text(run, pool, as_json):
    text = "[red]\x1b[2J\x9b\r\u202ex"
    pool.put_machine("m", kind=text, capacity={text: 1})
    pool.submit([{"id": text, "resources": {text: 2}}], id="w", group=text, type=text)
    for command in (["status"], ["workflows"], ["machines"], ["why", "w"]):
        shown = run(*command, *as_json).out
        assert "[red]\\" in shown
        assert shown.replace("\n", "").isprintable()


def test_durations_and_amounts():
    assert list(map(duration, (-1, 59.9, 60, 3725, 1e6))) == [
        "0.0s", "59.9s", "1m00s", "1h02m", "11d13h",
    ]  # fmt: skip
    assert list(map(amount, (0, 0.5, 4096, 1.5 * 2**30))) == ["0", "0.5", "4096", "1.5Gi"]


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from flowtime_cli.main import app\n"
        "for command in ('', 'submit', 'why', 'simulate', 'compare'):\n"
        "    app([*command.split(), '--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'torch', 'numba'} & sys.modules.keys()) or None)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_failure_s_cause_is_shown_and_retry_changes_its_request(run, pool):
    pool.submit([{"id": "a", "resources": {"cpu": 2, "memory": "1Gi"}}], id="w")
    assert "no failed task" in run("retry", "w", "--resource", "memory=8Gi").err
    [first] = pool.assign().assignments
    pool.report([Event("failed", first.id, cause="out_of_memory", detail="killed\x1b[2J")])
    lines = words_of(run("why", "w"))
    assert lines[-2].endswith("(1 attempt failed, last as out_of_memory)")
    assert lines[-1] == r"a failed with: killed\x1b[2J"
    assert run("why", "w", "--json").json["failures"]["a"]["cause"] == "out_of_memory"
    assert "Failed attempts 1 out_of_memory" in words_of(run("status"))
    assert "like memory=8Gi" in run("retry", "w", "--resource", "8Gi").err
    assert not run("retry", "w", "--resource", "memory=8Gi").status
    assert pool.workflow("w").tasks[0].resources == {"cpu": 2, "memory": 8 * 2**30}


def test_sizes_shows_the_gain_before_sizing_is_on(run, pool):
    def finish(workflow, task_type, used, at):
        task = {"type": task_type, "resources": {"cpu": 4, "memory": "10Gi"}}
        pool.submit([{"id": name, **task} for name in "abc"], id=workflow)
        ends = [Event("finished", one.id, used=used) for one in pool.assign().assignments]
        pool.report(ends, at=at)

    assert words_of(run("sizes")) == ["No task with a type has finished, and none gave `used`."]
    pool.put_machine("m", speed=1, slots=3, capacity={"cpu": 12, "memory": "30Gi"})
    finish("first", "silent", None, at=60)
    assert words_of(run("sizes")) == [
        "TYPE RUNTIME",
        "silent 1m00s",
        "",
        "No report has given `used`, so nothing can be sized.",
    ]
    finish("second", "align\x1b[2J", {"cpu": 2, "memory": 2**30}, at=3660)
    assert words_of(run("sizes"))[1:] == [
        "align\\x1b[2J 3 1h00m 4 2 2.2 10Gi 1Gi 1.298Gi 6.00 27.00",
        "silent - 1m00s - - - - - - - -",
        "",
        "Of 12.00 core-hours booked, 50% went unused. "
        "At these sizes, the same runs would book 6.60.",
        "Of 30.00 GiB-hours booked, 90% went unused. "
        "At these sizes, the same runs would book 3.89.",
        "Sizing is off, so tasks are booked what they request.",
    ]
    printed = run("sizes", "--json").json
    assert (printed["sizing"], len(printed["types"])) == (False, 2)
    assert printed["types"][0]["core_hours"]["unused"] == 6


def test_limits_are_given_changed_and_explained(run, pool, tmp_path):
    pool.configure(limits={"seats": 2})
    pool.put_machine("m", slots=8)
    tasks = [{"id": id, "runtime": 8, "holds": {"seats": 2}} for id in "ab"]
    (file := tmp_path / "seats.json").write_text(json.dumps({"tasks": tasks, "max_running": 5}))
    words_of(run("submit", file, "--id", "w", "--max-running", 1, "--priority", 3))
    pool.assign()
    assert "max_running is 1" in run("why", "w").out
    assert words_of(run("change", "w", "--max-running", 0)) == ["w: priority 3"]
    assert "2 of 2 held by w/a" in run("why", "w").out
    assert "Held seats 2 of 2" in words_of(run("status"))
