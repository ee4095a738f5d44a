"""`flowtime run` as a user starts it, with real commands, a real service and real Dask workers."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.commands.trees import TREE, alive, suspend, tree_in, wait_until_running
from tests.servers import FLOWTIME, free_port, wait_for
from tests.shared_data import ROOT

PATIENCE = 300


@pytest.fixture
def flowtime_run(api_server, pool_name, tmp_path):
    """Start a run of these tasks in `tmp_path`. The run itself makes the pool."""
    started = []

    def start(tasks, *options):
        file = tmp_path / f"work {len(started)}.json"
        file.write_text(json.dumps({"id": "work", "tasks": tasks}))
        command = [*FLOWTIME, "run", file, "--url", api_server.url, "--pool", pool_name, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
    api_server.http.delete(f"/v1/pools/{pool_name}?force=true")


def test_the_example_needs_no_service_and_its_second_run_knows_the_runtimes(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("FLOWTIME_")}
    env["XDG_STATE_HOME"] = str(tmp_path / "state")
    env |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}  # it is not used
    command = [*FLOWTIME, "run", ROOT / "examples/run/primes.yaml", "--json"]
    first, second = (
        subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert (tmp_path / "primes/report.txt").read_text().splitlines() == [
        "148933 primes",
        "14871 twin pairs",
        "the widest gap is 132 after 1357201",
    ]
    assert "[9/9] report finished in" in first.stderr
    assert "expected to take" not in first.stderr and "expected to take" in second.stderr
    assert {task["estimate_source"] for task in json.loads(second.stdout)["tasks"]} == {"type_mean"}
    assert len(list(tmp_path.glob("flowtime-logs/*/*.log"))) == 18


def test_a_failure_is_named_with_its_log_and_other_branches_go_on(flowtime_run, tmp_path):
    odd = "../$(touch pwned); `touch pwned` \x1b[2J"
    run = flowtime_run(
        [
            {"id": odd, "command": 'printf %s "$FLOWTIME_TASK"'},
            {"id": "gate", "noop": True, "parents": [odd]},
            {"id": "bad", "command": "echo no such input >&2; exit 3", "parents": ["gate"]},
            {"id": "after", "command": ["touch", "after"], "parents": ["bad"]},
            {"id": "flaky", "command": "test $FLOWTIME_ATTEMPT = 2", "max_attempts": 2},
        ],
        "--json",
    )
    output, errors = run.communicate(timeout=PATIENCE)
    tasks = {task["id"]: task for task in json.loads(output)["tasks"]}
    assert run.returncode == 1
    assert [(task["state"], task["attempts"]) for task in tasks.values()] == [
        ("finished", 1),
        ("finished", 1),
        ("failed", 1),
        ("cancelled", 0),
        ("finished", 2),
    ]
    log = tasks["bad"]["log"]
    assert f"task 'bad' failed: exit code 3\n  | no such input\n  Its log is {log}\n" in errors
    assert Path(log).read_text() == "no such input\n"
    assert Path(tasks[odd]["log"]).read_text() == odd
    assert "\x1b" not in errors
    assert {path.name for path in tmp_path.iterdir()} == {"work 0.json", "flowtime-logs"}


def test_ctrl_c_stops_every_process_and_frees_the_room(flowtime_run, pool, tmp_path):
    run = flowtime_run([{"id": "tree", "command": TREE}])
    tree = tree_in(tmp_path)
    run.send_signal(signal.SIGINT)
    _, errors = run.communicate(timeout=PATIENCE)
    assert (run.returncode, alive(tree)) == (130, [])
    assert "was cancelled: 0 of 1 task finished" in errors
    assert [workflow.state for workflow in pool.workflows()] == ["cancelled"]
    assert not pool.status().counts.open_assignments


def test_a_run_outlasts_ctrl_z_but_not_its_lease(flowtime_run, pool, tmp_path):
    tasks = [
        {"id": "waits", "command": "touch up; until test -e go; do sleep 0.02; done; touch ended"},
        {"id": "tree", "command": TREE, "parents": ["waits"]},
    ]
    run = flowtime_run(tasks)
    wait_for((tmp_path / "up").exists, "the first command")
    wait_until_running(pool)
    suspend(run, signal.SIGTSTP)
    (id,) = [workflow.id for workflow in pool.workflows()]
    assert pool.workflow(id).lease == 3600
    (tmp_path / "go").touch()
    wait_for((tmp_path / "ended").exists, "the command to go on meanwhile")
    run.send_signal(signal.SIGCONT)
    tree = tree_in(tmp_path)
    assert pool.workflow(id).lease == 30

    suspend(run, signal.SIGSTOP)  # which it cannot answer
    pool.change_workflow(id, lease=0.2)
    wait_for(lambda: pool.workflow(id).state == "cancelled", "its lease to run out")
    run.send_signal(signal.SIGCONT)
    _, errors = run.communicate(timeout=PATIENCE)
    assert (run.returncode, alive(tree)) == (1, [])
    assert "was suspended or cut off for" in errors and "its lease of 0.2 s ran out" in errors
    assert "was cancelled: 1 of 2 tasks finished" in errors


def test_runs_share_a_cluster_by_priority(flowtime_run, pool, dask_cluster, tmp_path):
    def start(name, priority):
        line = f"echo {name} >> order; until test -e go; do sleep 0.05; done; echo end >> order"
        tasks = [{"id": id, "command": line, "resources": {"cpu": 2}} for id in "ab"]
        return flowtime_run(tasks, "--dask", dask_cluster.scheduler_address, "--priority", priority)

    low = start("low", "0")
    wait_for((tmp_path / "order").exists, "the first command")
    high = start("high", "5")
    wait_for(lambda: len(list(pool.workflows())) == 2, "the second run")
    (tmp_path / "go").touch()
    assert (low.wait(PATIENCE), high.wait(PATIENCE)) == (0, 0)
    order = (tmp_path / "order").read_text().split()
    assert order == ["low", "end", "high", "end", "high", "end", "low", "end"]


def test_a_command_does_not_get_the_token(api_server, pool, tmp_path, monkeypatch):
    from flowtime_cli.file_run import FileRun
    from flowtime_cli.runnable import read_runnable
    from flowtime_client.commands import connect

    monkeypatch.setenv("FLOWTIME_TOKEN", "the-secret-word")
    monkeypatch.setenv("GREETING", "hello")
    (file := tmp_path / "work.yaml").write_text("tasks: [{id: a, command: env}]")
    with connect(url=api_server.url, pool=pool.id) as site:
        FileRun(site, read_runnable(file, {}), tmp_path).run_to_end()
    log = (tmp_path / "a.log").read_text()
    assert ("GREETING=hello" in log, "the-secret-word" in log) == (True, False)


def test_a_task_that_this_computer_cannot_run_ends_the_run(api_server, pool, tmp_path):
    from flowtime_cli.file_run import FileRun
    from flowtime_cli.runnable import read_runnable
    from flowtime_client.commands import connect
    from flowtime_core.errors import InvalidInputError

    refusals = {
        "resources: {gpu: 1}": "task 'a' asks for 1 of 'gpu', and this computer has 0",
        "requires: {os: plan9}": "task 'a' cannot run on this computer: .*'os'",
    }
    with connect(url=api_server.url, pool=pool.id) as site:
        for field, refusal in refusals.items():
            (file := tmp_path / "work.yaml").write_text(f"tasks: [{{id: a, command: ls, {field}}}]")
            with pytest.raises(InvalidInputError, match=refusal):
                FileRun(site, read_runnable(file, {}), tmp_path).run_to_end()
    assert [workflow.state for workflow in pool.workflows()] == ["cancelled"]
