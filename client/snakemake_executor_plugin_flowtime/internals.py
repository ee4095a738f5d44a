"""All that the executor does to Snakemake beyond its interface for executors.

Its scheduler works in rounds: it sleeps until a job ends, checks the job's output, and hands the
executor some of the jobs that are ready. An executor is told neither when a round is over, nor of
the ready jobs beyond `--jobs`. Flowtime needs both to choose the next job.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged

from snakemake_executor_plugin_flowtime.graph import Job, members


class Rounds:
    def __init__(
        self, scheduler: Any, before: Callable[[], None], after: Callable[[], None]
    ) -> None:
        """Call this in the middle of a round. `before` and `after` run on Snakemake's thread."""
        self._scheduler = scheduler
        sleep = scheduler._open_jobs.acquire
        is_first = True

        def between_rounds() -> None:
            nonlocal is_first
            # Snakemake's own selection made the first round, so another offers what it left out.
            if not is_first:
                after()
                sleep()
            is_first = False
            before()

        for job in scheduler.running:
            if not job.is_local:
                scheduler.resources["_nodes"] += job.scheduler_resources.pop("_nodes", 0)
        scheduler._job_selector = _select_jobs
        scheduler._open_jobs.acquire = between_rounds

    @property
    def is_halted(self) -> bool:
        """Whether Snakemake only waits for the running jobs, after a failure or SIGTERM."""
        scheduler = self._scheduler
        return bool(scheduler._user_kill or (scheduler.failed and not scheduler.keepgoing))

    def wake(self) -> None:
        """Have another round run. Any thread may call this."""
        self._scheduler._open_jobs.release()

    def withdraw(self, job: Job) -> None:
        """Stop waiting for a job that was handed over, and will never start."""
        self._scheduler.running.discard(job)


class CheckpointFiles:
    """Keeps a checkpoint's `temp` output for as long as a job's process may want to read it.

    That process calls its rule's input functions again. If it missed the checkpoint's output, it
    would itself run the checkpoint and all that comes before, in room that was not booked for them.
    """

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._dag = workflow, workflow.dag
        self._kept: dict[Any, Job] = {}  # each file's checkpoint
        self._is_needed = self._dag.is_needed_tempfile
        self._dag.is_needed_tempfile = self._is_needed_or_kept

    def remove_unneeded(self) -> None:
        if not self._kept or self._may_be_read():
            return
        for file, checkpoint in self._kept.items():
            if not self._is_needed(checkpoint, file):
                self._workflow.async_run(file.remove(remove_non_empty_dir=True))
        self._kept.clear()

    def _is_needed_or_kept(self, job: Job, file: Any, *others: Any, **named: Any) -> bool:
        if self._is_needed(job, file, *others, **named):
            return True
        has_run = job.is_checkpoint and (self._dag.finished(job) or not self._dag.needrun(job))
        if has_run and self._may_be_read():
            self._kept[file] = job
            return True
        return False

    def _may_be_read(self) -> bool:
        return any(job.is_updated and not job.is_local for job in self._dag.needrun_jobs())


def call_at_end(workflow: Any, function: Callable[[], None]) -> None:
    """Snakemake neither shuts down nor cancels an executor if, for example, `onstart` fails."""
    tear_down = workflow.tear_down

    def call_and_tear_down() -> None:
        function()
        tear_down()

    workflow.tear_down = call_and_tear_down


def files_to_update(job: Job) -> list[Path]:
    """The outputs marked with `update` that exist, and so must outlive a failure of the job."""
    files = (file for member in members(job) for file in member.output)
    return [Path(file) for file in files if is_flagged(file, "update") and Path(file).exists()]


def keep_after_failure(workflow: Any, files: list[Path]) -> None:
    """A failed job restores these files and uses up their backups. Snakemake would then find no
    backup, and delete them."""
    for file in files:
        if file.exists() and not workflow.persistence._get_backup_path(file).exists():
            workflow.persistence.backup_output(file)


def _select_jobs(
    ready: Iterable[Job], remaining: object, available: Mapping[str, int], input_sizes: object
) -> list[Job]:
    """Select every job that `--resources` allows. Flowtime applies `--jobs` to those it runs."""
    left, selected = dict(available), []
    for job in sorted(ready, key=lambda job: job.priority, reverse=True):
        if not job.is_local:
            job.scheduler_resources.pop("_nodes", None)
        needs = {name: job.scheduler_resources.get(name, 0) for name in left}
        if all(need <= left[name] for name, need in needs.items()):
            left = {name: left[name] - need for name, need in needs.items()}
            selected.append(job)
    return selected
