"""Commands on a real Dask worker, placed by a real service."""

import os
import pickle
import signal
import subprocess
import sys

from tests.commands.conftest import WORKER_MEMORY
from tests.commands.trees import TREE, alive, tree_in, wait_until_running
from tests.servers import wait_for

MIB = 2**20


def holding(mib, then="time.sleep(600)"):
    return [sys.executable, "-S", "-c", f"import time; held = b'x' * {mib * MIB}; {then}"]


def test_commands_run_in_order_and_their_use_is_reported(start, pool, tmp_path):
    busy = "[0 for _ in iter(lambda: time.process_time() < 0.2, False)]"
    busy += "; print(time.process_time())"
    run = start(
        {"id": "a", "line": "echo $GREETING; echo error >&2; (sleep 0.2; echo late > made) &"},
        {"id": "b", "line": ["cat", "made"], "parents": ["a"]},
        {"id": "words", "line": ["echo", "$GREETING; *"]},
        {"id": "busy", "line": holding(80, busy), "resources": {"GPU": 1}},
    )
    outcomes = run.result()
    logs = [(tmp_path / f"{task}.log").read_text() for task in ("a", "b", "words")]
    assert logs == ["hello\nerror\n", "late\n", "$GREETING; *\n"]
    used = {task.id: task.used for task in pool.workflow(run.workflow).tasks}
    assert 80 * MIB < used["busy"]["memory"] < 160 * MIB
    assert used["b"]["memory"] < 30 * MIB  # nothing of the worker's counts
    own = float((tmp_path / "busy.log").read_text())
    assert own - 0.05 < used["busy"]["cpu"] * outcomes["busy"].seconds < own + 1
    assert [one.capacity for one in pool.machines()] == [
        {"cpu": 2, "memory": WORKER_MEMORY, "GPU": 1}
    ]


def test_failures_have_their_causes(start, pool, tmp_path):
    run = start(
        {"id": "exit", "line": "echo the secret; exit 3"},
        {"id": "missing", "line": ["no-such-program"]},
        {"id": "killed", "line": "kill -9 $$"},
        {"id": "limited", "line": holding(60), "memory_limit": 30 * MIB},
        {"id": "greedy", "line": holding(420), "resources": {"memory": 50 * MIB}},
        {"id": "spare", "line": holding(60, "time.sleep(0.5)"), "resources": {"memory": MIB}}
        | {"parents": ["greedy"], "after": {"greedy": "ended"}},
    )
    outcomes = run.result()
    assert {task: (one.state, one.cause) for task, one in outcomes.items()} == {
        **dict.fromkeys(["exit", "missing", "killed"], ("failed", "task")),
        **dict.fromkeys(["limited", "greedy"], ("failed", "out_of_memory")),
        "spare": ("finished", None),
    }
    assert (outcomes["exit"].exit_code, outcomes["exit"].tail) == (3, "the secret")
    assert "cannot run 'no-such-program'" in outcomes["missing"].tail
    failures = {task.id: task.last_failure for task in pool.workflow(run.workflow).tasks}
    assert failures["exit"].detail == "exit code 3"
    assert failures["greedy"].cause == "out_of_memory"


def test_more_commands_than_threads_run_at_once_if_they_fit(start):
    line = "touch here.$$; until [ $(ls here.* | wc -l) = 4 ]; do sleep 0.05; done"
    run = start(*({"id": f"t{n}", "line": line, "resources": {"cpu": 0.5}} for n in range(4)))
    assert [outcome.state for outcome in run.result().values()] == ["finished"] * 4


def test_a_revoked_tree_is_dead_before_its_room_is_free(start, pool, tmp_path):
    run = start({"id": "tree", "line": f"trap '' TERM; {TREE}"})
    tree = tree_in(tmp_path)
    wait_until_running(pool)
    pool.cancel(run.workflow)
    wait_for(lambda: next(pool.machines()).free["cpu"] == 2, "its room")
    assert not alive(tree)
    assert run.result()["tree"].state == "lost"


def test_a_killed_worker_s_tree_dies_and_its_task_runs_again(start, site, pool, tmp_path):
    run = start({"id": "tree", "line": f"test -e started && exit; {TREE}"})
    tree = tree_in(tmp_path)
    (worker,) = site.cluster.run(os.getpid).values()
    os.kill(worker, signal.SIGKILL)
    run.result()
    wait_for(lambda: not alive(tree), "the tree to die")
    assert [outcome.state for _, outcome in run.outcomes] == ["lost", "finished"]
    assert len(list(pool.machines())) == 1


def test_a_worker_needs_no_flowtime():
    from distributed.protocol.pickle import dumps

    from flowtime_client.commands import adapter, on_worker

    sent = pickle.dumps(
        [dumps(adapter._by_value(on_worker.run_command)), dumps(on_worker.wait_for_end)]
    )
    load = (
        "sys.modules['flowtime_client'] = None; [*map(pickle.loads, pickle.load(sys.stdin.buffer))]"
    )
    subprocess.run([sys.executable, "-c", f"import pickle, sys; {load}"], input=sent, check=True)


def test_a_log_s_name_is_its_own_and_stays_in_its_folder():
    from flowtime_client.commands import log_name

    ids = ["a", "A", "a/b", "a_b", "a b", "../a", "..", "/", "-rf", "\0", "é" * 256, "a" * 256]
    names = [log_name(id) for id in ids]
    assert len({name.lower() for name in names}) == len(ids)
    assert all(name[0] not in ".-" and "/" not in name and len(name) < 120 for name in names)
    assert log_name("align-1") == "align-1.log"
