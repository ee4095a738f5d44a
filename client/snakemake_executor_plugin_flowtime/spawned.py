"""The Snakemake process that runs one job on a worker: `python -m ...spawned FILE WAIT CORES`.

`describe` makes the file's content, and `main` reads it. Snakemake's usual command line for a job
passes through a shell and splits wildcards at commas, which breaks on file names with quotes,
commas or dollar signs. So the parts that hold the user's text travel as JSON.
"""

import gc
import json
import os
import shlex
import sys
import threading
import time
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.utils import TargetSpec

_EXIT_SECONDS = 2.0


def shared_options(workflow: Any) -> list[str]:
    """The options that are the same for all of a run's jobs."""
    common_settings = workflow.executor_plugin.common_settings
    # `config` is left out, as it travels as JSON.
    config, workflow.config_settings.config_args = workflow.config_settings.config_args, None
    try:
        options = shlex.split(workflow.spawned_job_args_factory.general_args(common_settings))
    finally:
        workflow.config_settings.config_args = config
    # A limit also caps what each rule asks for, and the job must see the amount that was booked.
    limits = [
        f"{name}={limit}"
        for name, limit in workflow.scheduler.global_resources.items()
        if not name.startswith("_")
    ]
    # The job marks its output as incomplete, which a later run must find. Snakemake 9.15 has only
    # one place for that.
    settings = vars(workflow.workflow_settings)
    if backend := settings.get("persistence_backend"):
        options += ["--persistence-backend", backend.item_to_choice()]
    if url := settings.get("persistence_backend_db_url"):
        options += ["--persistence-backend-db-url", url]
    return [
        *options,
        *(["--resources", *limits] if limits else []),
        *(["--directory", workflow.workdir_init] if workflow.overwrite_workdir else []),
        *("--snakefile", str(workflow.main_snakefile), "--mode", "remote", "--scheduler", "greedy"),
        *("--quiet", "progress", "rules", "host"),
        # Only this overrides a rule's own `retries`, which would otherwise also apply inside the
        # job, with more memory than was booked.
        *("--preemptible-rules", "--preemptible-retries", "0"),
    ]


def describe(workflow: Any, job: Any, options: list[str]) -> dict[str, Any]:
    # The jobs of a pipe must all run at once, however few cores the worker has.
    is_piped = job.is_group() and any(member.pipe_group for member in job)
    cores = workflow.resource_settings.cores
    if cores in (None, sys.maxsize):
        cores = max(job.threads, 1) if is_piped else None
    return {
        "options": [
            *options,
            *("--attempt", str(job.attempt), "--allowed-rules", *job.rules),
            *(["--local-groupid", job.jobid] if job.is_group() else ["--force-use-threads"]),
        ],
        "cores": cores,
        "targets": [(one.rulename, dict(one.wildcards_dict)) for one in job.get_target_spec()],
        "settings": {
            "config": list(workflow.config_settings.config_args or ()),
            "replace_workflow_config": workflow.config_settings.replace_workflow_config,
        },
        "inputs": [str(file) for file in job.get_wait_for_files()],
        "unneeded": [str(file) for file in workflow.dag.get_unneeded_temp_files(job)],
    }


def main(file: str, latency_wait: str, booked_cores: str) -> bool:
    deadline = time.monotonic() + float(latency_wait)
    while not Path(file).exists() and time.monotonic() < deadline:  # a network file system lags
        time.sleep(0.1)
    job = json.loads(Path(file).read_bytes())

    # Importing Snakemake is most of a short job's time, and makes no garbage worth looking for.
    gc.disable()
    from snakemake.cli import args_to_api, parse_args

    parser, args = parse_args([*job["options"], "--cores", str(job["cores"] or booked_cores)])
    gc.freeze()
    gc.enable()

    args.target_jobs = [TargetSpec(*target) for target in job["targets"]]
    vars(args).update(job["settings"])
    args.wait_for_files = set(job["inputs"])
    args.unneeded_temp_files = set(job["unneeded"])
    args.max_jobs_per_timespan = None  # its timer would keep the process alive for a second
    return bool(args_to_api(args, parser))


if __name__ == "__main__":
    status = 0 if main(*sys.argv[1:]) else 1
    # A Snakefile may start a thread that never ends here, such as one that feeds `from_queue`.
    deadline = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    sys.stdout.flush()
    sys.exit(status)
