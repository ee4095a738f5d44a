"""Real Snakemake on a real service and a real Dask worker: what runs, and in what order."""

import os
import shutil
import subprocess
import sysconfig

from snakemake_executor_plugin_flowtime.booking import fit
from tests.commands.conftest import WORKER_MEMORY
from tests.servers import wait_for
from tests.shared_data import ROOT
from tests.snakemake.conftest import SNAKEMAKE


def test_the_example_needs_no_service(tmp_path):
    shutil.copy(ROOT / "examples/snakemake/Snakefile", tmp_path)
    env = {name: value for name, value in os.environ.items() if not name.startswith("FLOWTIME_")}
    env["XDG_STATE_HOME"] = str(tmp_path / "state")
    env["PATH"] += os.pathsep + sysconfig.get_path("scripts")
    subprocess.run([*SNAKEMAKE, "--jobs", "unlimited"], cwd=tmp_path, env=env, check=True)
    rows = [line.split() for line in (tmp_path / "results/report.txt").read_text().splitlines()]
    assert [row[0] for row in rows] == ["asyncio"] * 3 + ["email"] * 3
    assert all(float(row[2]) > 2 for row in rows)
    assert not list(tmp_path.glob("results/*.tar"))


def test_the_graph_is_known_at_the_start_and_a_run_of_higher_priority_goes_first(
    snakemake, tmp_path
):
    low = snakemake(
        """
        rule all:
            input: "second"
        rule first:
            output: touch("first")
            threads: 8
            resources: mem_mb=64000, gpu=1, licences=3
            shell: "until [ -e ../go ]; do sleep 0.05; done; echo first {threads} >> ../order"
        rule second:
            input: "first"
            output: touch("second")
            threads: 2
            shell: "echo second >> ../order"
        """,
        "--flowtime-group=lab",
    )
    high = """
        rule urgent:
            threads: 2
            shell: "echo urgent >> ../order"
        """
    wait_for(lambda: "running" in [task.state for task in low.tasks().values()], "the first job")
    assert {id: (task.parents, task.resources) for id, task in low.tasks().items()} == {
        "first": ([], {"cpu": 2, "memory": WORKER_MEMORY, "GPU": 1}),
        "second": (["first"], {"cpu": 2, "memory": 100e6}),
        "all": (["second"], {}),
    }
    high = snakemake(high, "--flowtime-priority=5")
    wait_for(lambda: "busy" in [task.reason for task in high.tasks().values()], "the urgent job")
    (tmp_path / "go").touch()
    assert "asks for more memory than any worker has" in low.end()
    high.end()
    assert (tmp_path / "order").read_text().splitlines() == ["first 2", "urgent", "second"]
    ends = [(one.state, one.priority, one.group) for one in (low.workflow(), high.workflow())]
    assert ends == [("finished", 0, "lab"), ("finished", 5, None)]


def test_priority_comes_first_and_then_the_longest_path_even_if_it_has_just_become_ready(snakemake):
    run = snakemake(
        """
        rule all:
            input: "step3", "aside", "urgent"
        rule step1:
            output: touch("step1")
            shell: "echo {rule} >> order"
        use rule step1 as step2 with:
            input: "step1"
            output: touch("step2")
        use rule step1 as step3 with:
            input: "step2"
            output: touch("step3")
        use rule step1 as aside with:
            output: touch("aside")
        use rule step1 as urgent with:
            output: touch("urgent")
            priority: 1
        """,
        "--jobs=1",
    )
    run.end()
    assert run.read("order").split()[:3] == ["urgent", "step1", "step2"]
    assert run.workflow().max_running == 1


def test_a_checkpoint_adds_jobs_and_their_names_stay_text(snakemake):
    odd = "it's $HOME, x=1"
    run = snakemake(
        """
        import glob, shutil

        def parts(wildcards):
            folder = checkpoints.split.get().output[0]
            return [f"copied/{name}" for name in sorted(glob.glob("*", root_dir=folder))]

        rule gather:
            input: parts
            output: "gathered"
            localrule: True
            shell: "cat {input:q} > {output}"
        checkpoint split:
            output: directory("parts")
            script: "split.py"
        rule copy:
            input: "parts/{name}"
            output: protected("copied/{name}")
            run: shutil.copy(input[0], output[0])
        """,
        "--config",
        f"name={odd}",
        files={
            "split.py": """
                from pathlib import Path
                Path("parts").mkdir()
                for name in ("plain", snakemake.config["name"]):
                    Path("parts", name).write_text(name + "\\n")
                """
        },
    )
    run.end()
    assert run.read("gathered").splitlines() == [odd, "plain"]
    copies = {f"copy[name={odd}]", "copy[name=plain]"}
    assert {id: task.state for id, task in run.tasks().items()} == dict.fromkeys(
        ["split", "gather", *copies], "finished"
    )
    assert copies <= set(run.tasks()["gather"].parents)
    assert run.workflow().state == "finished"


def test_a_checkpoint_s_temporary_output_stays_until_the_jobs_that_read_it_have_run(snakemake):
    run = snakemake(
        """
        rule last:
            input: lambda _: open(checkpoints.choose.get().output[0]).read().strip()
            output: touch("last")
            shell: "true"
        checkpoint choose:
            output: temp("choice")
            localrule: True
            shell: "echo once >> runs; echo middle > {output}"
        rule middle:
            input: "choice"
            output: touch("middle")
            localrule: True
        """
    )
    run.end()
    assert run.read("runs") == "once\n"
    assert not (run.folder / "choice").exists()


def test_a_group_is_one_task_and_a_pipe_may_be_wider_than_its_worker(snakemake):
    run = snakemake(
        """
        import threading

        if workflow.remote_exec:  # as with `from_queue`, a thread never ends in a job's process
            threading.Thread(target=threading.Event().wait).start()

        rule count:
            input: "sorted"
            output: "count"
            group: "tail"
            shell: "head -1 {input} > {output}"
        rule sort:
            input: "numbers"
            output: temp("sorted")
            group: "tail"
            shell: "sort -nr {input} > {output}"
        rule read:
            input: "stream"
            output: "numbers"
            threads: 2
            shell: "cat {input} > {output}"
        rule write:
            output: pipe("stream")
            shell: "seq 5 > {output}"
        """
    )
    run.end()
    assert run.read("count") == "5\n"
    assert not (run.folder / "sorted").exists()
    assert {id: task.parents for id, task in run.tasks().items()} == {
        "read and 1 more": [],
        "count and 1 more": ["read and 1 more"],
    }


def test_a_request_is_fitted_to_one_worker_that_has_what_it_needs():
    workers = [{"cpu": 32, "memory": 8}, {"cpu": 4, "memory": 64}]
    workers.append({"cpu": 2, "memory": 4, "GPU": 1})
    assert fit({"cpu": 16, "memory": 8, "runtime": 60}, workers) == {"cpu": 16, "memory": 8}
    assert fit({"cpu": 16, "memory": 16}, workers) == {"cpu": 4, "memory": 16}
    assert fit({"cpu": 8, "memory": 1, "gpu": 1}, workers) == {"cpu": 2, "memory": 1, "GPU": 1}
    assert fit({"cpu": 8, "memory": 1, "gpu": 2}, workers) == {"cpu": 8, "memory": 1, "GPU": 2}
    assert fit({"cpu": 8, "memory": 1, "gpu": 1}, []) == {"cpu": 8, "memory": 1}
