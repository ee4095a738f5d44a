"""Real Snakemake through Flowtime, through `cluster-generic`, and with its local executor.

    make .venv/snakemake
    python -m benchmarks.engines.snakemake_pipeline [--case pipeline] [--repeats 3]

`pipeline` is a recorded run whose jobs sleep, so it can be given more cores than the computer has.
Flowtime's service and Dask worker are up beforehand, as a cluster would be. `empty` is 200 jobs of
no length on the computer's own cores, where Flowtime's time includes starting its private service.
A makespan is the time of the whole `snakemake` command. Every run has a new folder.
"""

import argparse
import gzip
import json
import logging
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections import defaultdict
from pathlib import Path
from statistics import median

import distributed
from dask.system import CPU_COUNT

from benchmarks.common.checks import Checks
from benchmarks.common.inputs import require_reference_data
from benchmarks.common.tables import print_table
from tests.servers import ApiServer
from tests.shared_data import ROOT, SHARED

checks = Checks("engines.snakemake_pipeline")

SNAKEFILE = """
import json
TASKS = {task["id"]: task for task in json.load(open("tasks.json"))}

rule all:
    input: [f"{task['type']}/{id}" for id, task in TASKS.items()]

for type in sorted({task["type"] for task in TASKS.values()}):
    rule:
        name: type
        input: lambda job: [f"{TASKS[id]['type']}/{id}" for id in TASKS[job.id]["parents"]]
        output: type + "/{id}"
        threads: lambda job: TASKS[job.id]["cpu"]
        resources: slots=lambda job, threads: threads, mem_mb=100
        params: seconds=lambda job: TASKS[job.id]["runtime"]
        shell: "sleep {params.seconds}; touch {output}"
"""
# This spares the baseline a timer that would keep each job's process alive for at least a second.
SUBMIT = """
sed -i 's|-m snakemake|& --max-jobs-per-timespan 100/0s|' "$1"
(sh "$1" && : >"$1.success" || : >"$1.failed") >/dev/null 2>&1 &
echo "$1"
"""
# Its own polling either waits a second or takes a whole core. This looks 40 times a second.
STATUS = """status() {
    for state in success failed; do [ -e "$1.$state" ] && echo $state && return; done
    sleep 0.025; echo running
}; status"""


def read_tasks(options):
    """The recorded tasks, sped up. Each type is a rule."""
    file = SHARED / "runs" / "workflows" / f"{options.workflow}.json.gz"
    return [
        {
            "id": task["id"],
            "type": task["type"].replace(":", "_").lower(),
            "parents": task["parents"],
            "cpu": min(int(task["resources"]["cpu"]), options.cores),
            "runtime": round(task["runtime"] / options.speedup, 3),
        }
        for task in json.loads(gzip.decompress(file.read_bytes()))["tasks"]
    ]


def lower_bound(tasks, cores):
    ends = {}
    for task in tasks:  # parents come first
        ends[task["id"]] = task["runtime"] + max(map(ends.get, task["parents"]), default=0)
    return max(*ends.values(), sum(task["runtime"] * task["cpu"] for task in tasks) / cores)


def makespan(python, tasks, arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text(SNAKEFILE)
        Path(folder, "submit.sh").write_text(SUBMIT)
        Path(folder, "tasks.json").write_text(json.dumps(tasks))
        env = {name: value for name, value in os.environ.items() if name != "FLOWTIME_URL"}
        env["XDG_STATE_HOME"] = folder
        env["PATH"] += os.pathsep + sysconfig.get_path("scripts")  # for the private service
        command = [python, "-m", "snakemake", *map(str, arguments)]
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        seconds = time.monotonic() - began
        if done.returncode or not all(
            Path(folder, one["type"], one["id"]).exists() for one in tasks
        ):
            sys.exit(f"{command} failed:\n{done.stderr[-3000:]}")
    print(f"{seconds:.1f} s", end=" ", file=sys.stderr, flush=True)
    return seconds


def baselines(cores):
    """Only a resource can limit the cores of `cluster-generic`."""
    generic = [
        *("--executor", "cluster-generic", "--jobs", "unlimited", "--cores", cores),
        *("--resources", f"slots={cores}", "--seconds-between-status-checks", 0),
        *("--max-status-checks-per-second", 1000, "--cluster-generic-status-cmd", STATUS),
        *("--cluster-generic-submit-cmd", "sh submit.sh"),
    ]
    return {
        "local executor": ["--cores", cores],
        "`cluster-generic`, `greedy`": [*generic, "--scheduler", "greedy"],
        "`cluster-generic`, `ilp`": [*generic, "--scheduler", "ilp"],
    }


def time_pipeline(tasks, options):
    times = defaultdict(list)
    with (
        ApiServer() as api,
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=options.cores,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        flowtime = ["--executor", "flowtime", "--jobs", "unlimited", "--flowtime-url", api.url]
        flowtime += ["--flowtime-dask", cluster.scheduler_address]
        for _ in range(options.repeats):
            pool = ["--flowtime-pool", uuid.uuid4().hex]
            own = dict.fromkeys(["Flowtime, first run", "Flowtime, second run"], flowtime + pool)
            for name, arguments in (baselines(options.cores) | own).items():
                times[name].append(makespan(options.python, tasks, arguments))
    return times


def time_empty_jobs(options):
    job = {"type": "nothing", "parents": [], "cpu": 1, "runtime": 0}
    tasks = [{"id": f"t{number}", **job} for number in range(options.empty_jobs)]
    ways = {"Flowtime": ["--executor", "flowtime", "--jobs", "unlimited"]} | baselines(CPU_COUNT)
    times = defaultdict(list)
    for _ in range(options.repeats):
        for name, arguments in ways.items():
            times[name].append(makespan(options.python, tasks, arguments))
    return times


def show(case, caption, times):
    best = min(median(runs) for name, runs in times.items() if "cluster-generic" in name)
    gaps = {name: median(runs) / best - 1 for name, runs in times.items()}
    rows = ([n, median(runs), min(runs), max(runs), f"{gaps[n]:+.0%}"] for n, runs in times.items())
    print_table(caption, ["Seconds", "Median", "Least", "Most", "Against the baseline"], rows)
    for name, gap in gaps.items():
        if name.startswith("Flowtime"):
            checks.hold(f"{case}: gap of {name}", gap)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = ["pipeline", "empty"]
    parser.add_argument("--case", nargs="+", choices=cases, default=cases)
    parser.add_argument("--workflow", default="methylseq-01", help="of runs/workflows")
    parser.add_argument("--cores", type=int, default=32, help="for the pipeline")
    parser.add_argument("--speedup", type=float, default=1500)
    parser.add_argument("--empty-jobs", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    python = str(ROOT / ".venv/snakemake/bin/python")
    parser.add_argument("--python", default=python, help="that has Snakemake and both executors")
    options = checks.parse(parser, "case", "python")
    if "pipeline" in options.case:
        require_reference_data()
        tasks = read_tasks(options)
        bound = lower_bound(tasks, options.cores)
        caption = f"{options.workflow}: {len(tasks)} jobs, with a lower bound of {bound:.1f} s"
        show("pipeline", caption, time_pipeline(tasks, options))
    if "empty" in options.case:
        show("empty", f"{options.empty_jobs} jobs of no length", time_empty_jobs(options))
    checks.finish()


if __name__ == "__main__":
    main()
