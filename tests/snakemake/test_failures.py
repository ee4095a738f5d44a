"""Real Snakemake when jobs, workers and the run itself fail."""

import os
import signal
import subprocess

import distributed

from tests.commands.trees import TREE, alive, suspend, tree_in, wait_until_running
from tests.servers import wait_for
from tests.snakemake.conftest import SNAKEMAKE

ONE_FAILS = """
    rule all:
        input: "after", "other"
    rule bad:
        output: "bad", update("ledger")
        priority: 1
        shell: "echo half | tee {output}; echo no such genome >&2; exit 3"
    rule after:
        input: "bad"
        output: touch("after")
    rule other:
        output: touch("other")
        shell: "true"
    """
# Its first attempt never ends by itself.
HANGS_ONCE = f"""
    rule tree:
        output: "out"
        shell: "echo try >> {{output}}; test -e started && exit; {TREE}"
    """


def states(run):
    return {id: task.state for id, task in run.tasks().items()}


def test_after_a_failure_no_waiting_job_starts(snakemake):
    run = snakemake(ONE_FAILS, "--jobs=1", files={"ledger": "whole"})
    output = run.end(status=1)
    assert "Job bad failed: exit code 1.\n" in output and "  | no such genome\n" in output
    (log,) = run.folder.glob(".snakemake/flowtime/*/bad.log")
    assert str(log.relative_to(run.folder)) in output
    assert not (run.folder / "bad").exists() and not (run.folder / "other").exists()
    assert run.read("ledger") == "whole"
    assert not list(run.folder.glob(".snakemake/incomplete/*"))
    assert run.workflow().state == "failed"
    assert states(run) == {"bad": "failed", "other": "skipped"} | dict.fromkeys(
        ["after", "all"], "cancelled"
    )


def test_keep_going_runs_the_rest_and_a_checkpoint_may_follow_a_failure(snakemake):
    checkpoint = """
    checkpoint late:
        output: touch("late")
        shell: "true"
    rule last:
        input: "after", lambda _: checkpoints.late.get().output and "other"
        default_target: True
    """
    run = snakemake(ONE_FAILS + checkpoint, "--jobs=1", "--keep-going")
    run.end(status=1)
    assert (run.folder / "other").exists()
    assert run.workflow().state == "failed"
    assert states(run) == {
        "bad": "failed",
        **dict.fromkeys(["late", "other"], "finished"),
        **dict.fromkeys(["after", "last"], "cancelled"),
    }


def test_a_job_that_runs_out_of_memory_is_retried_with_what_its_rule_asks(snakemake, pool):
    pool.configure(retry_delay=600)  # which does not delay a retry of Snakemake's
    run = snakemake(
        """
        rule greedy:
            output: "out"
            retries: 2
            resources: mem_mb=lambda wildcards, attempt: 120 * attempt
            run:
                import time
                shell("echo {resources.mem_mb} >> tries; echo {resources.mem_mb} >> {output}")
                if resources.mem_mb == 120:
                    held = b"x" * 450_000_000
                    time.sleep(600)
                assert resources.mem_mb > 240
        """
    )
    assert "Job greedy failed: out of memory" in run.end()
    assert (run.read("tries").split(), run.read("out")) == (["120", "240", "360"], "360\n")
    task = run.tasks()["greedy"]
    assert (task.state, task.attempts, task.resources["memory"]) == ("finished", 3, 360e6)
    assert pool.status().counts.failures == {"out_of_memory": 1, "task": 1}


def test_a_job_that_was_booked_too_little_runs_again_with_more(snakemake):
    run = snakemake(
        """
        rule all:
            input: "a.out", "b.out"
        rule hold:
            output: touch("{name}.out")
            resources: mem_mb=10
            run:
                import time
                if os.path.exists(wildcards.name):
                    shell("touch again")
                shell("touch {wildcards.name}")
                held = b"x" * 170_000_000 * (not os.path.exists("again"))
                while not os.path.exists("again"):
                    time.sleep(0.05)
        """
    )
    assert "runs again with more" in run.end()
    again = [task for task in run.tasks().values() if task.attempts == 2]
    assert again and all(task.resources["memory"] > 150e6 for task in again)


def test_a_killed_worker_s_job_starts_afresh_without_using_a_retry(snakemake, dask_cluster):
    run = snakemake(HANGS_ONCE)
    tree = tree_in(run.folder)
    with distributed.Client(dask_cluster.scheduler_address, set_as_default=False) as cluster:
        (worker,) = cluster.run(os.getpid).values()
    os.kill(worker, signal.SIGKILL)
    assert "Job tree was interrupted" in run.end()
    wait_for(lambda: not alive(tree), "its processes to end")
    assert run.read("out") == "try\n"
    task = run.tasks()["tree"]
    assert (task.state, task.attempts, task.failures) == ("finished", 2, 0)


def test_a_job_that_flowtime_gives_up_fails(snakemake, pool):
    pool.configure(max_losses=1)
    run = snakemake(HANGS_ONCE, "--retries=3")
    tree = tree_in(run.folder)
    wait_until_running(pool)
    pool.delete_machine(run.tasks()["tree"].machine)
    assert "it lost its worker or timed out too often" in run.end(status=1)
    assert not alive(tree) and not (run.folder / "out").exists()


def test_a_killed_run_s_processes_end_and_its_room_is_freed(snakemake, pool):
    run = snakemake(HANGS_ONCE)
    tree = tree_in(run.folder)
    suspend(run.process, signal.SIGTSTP)
    assert run.workflow().lease == 3600
    run.process.send_signal(signal.SIGCONT)
    wait_for(lambda: run.workflow().lease == 30, "the run to go on")
    run.process.kill()
    wait_for(lambda: not alive(tree), "its processes to end")
    pool.change_workflow(run.workflow().id, lease=0.2)
    wait_for(lambda: next(pool.machines()).free["cpu"] == 2, "its room")
    assert run.workflow().state == "cancelled"


def test_ctrl_c_and_an_operator_s_cancel_stop_a_run_at_once(snakemake, pool):
    interrupted, cancelled = snakemake(HANGS_ONCE), snakemake(HANGS_ONCE)
    trees = tree_in(interrupted.folder) + tree_in(cancelled.folder)
    interrupted.process.send_signal(signal.SIGINT)
    pool.cancel(cancelled.workflow().id)
    interrupted.end(status=1)
    assert "is cancelled in Flowtime" in cancelled.end(status=1)
    assert not alive(trees)
    assert [workflow.state for workflow in pool.workflows()] == ["cancelled"] * 2
    assert next(pool.machines()).free["cpu"] == 2


def test_a_run_whose_onstart_fails_leaves_no_workflow_running(snakemake):
    runs = [snakemake(f"onstart:\n    1 / 0\nrule one:\n    run: print({n})\n") for n in (1, 2)]
    for run in runs:
        assert "ZeroDivisionError" in run.end(status=1)
        assert run.workflow().state == "cancelled"
    # These are two projects, which must not learn from each other.
    assert len({run.tasks()["one"].type for run in runs}) == 2


def test_a_refusal_is_told_plainly_before_any_job_runs(api_server, tmp_path):
    (tmp_path / "Snakefile").write_text("rule one:\n    shell: 'touch ran'\n")
    options = ["--jobs=1", "--flowtime-url", api_server.url, "--flowtime-pool", "no good"]
    done = subprocess.run([*SNAKEMAKE, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and not (tmp_path / "ran").exists()
    assert "Flowtime: pool id 'no good' must be" in done.stderr and "Traceback" not in done.stderr
