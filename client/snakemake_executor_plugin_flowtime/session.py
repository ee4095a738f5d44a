"""Snakemake's side of a run. All of it runs on Snakemake's thread, but for `_work` and `_hear`."""

import json
import os
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from flowtime_client.commands import Command, connect, log_name
from flowtime_client.dask.workers import as_id
from flowtime_client.errors import FlowtimeError
from flowtime_client.limits import MAX_RUNNING
from snakemake_executor_plugin_flowtime import spawned
from snakemake_executor_plugin_flowtime.graph import Graph, Job, request_of
from snakemake_executor_plugin_flowtime.internals import (
    CheckpointFiles,
    Rounds,
    call_at_end,
    files_to_update,
    keep_after_failure,
)
from snakemake_executor_plugin_flowtime.run import News, Order, Round, Run, Verdict

_TAIL_BYTES, _TAIL_LINES = 8000, 40


class Session:
    def __init__(self, executor: Any) -> None:
        self._executor, self._workflow = executor, executor.workflow
        self._graph = Graph(executor.dag)
        self._checkpoint_files = CheckpointFiles(self._workflow)
        self._rounds: Rounds | None = None
        self._news: SimpleQueue[News | Exception] = SimpleQueue()
        self._ready: list[Job] = []  # in this round
        self._verdicts: dict[str, Verdict] = {}  # of this round
        self._jobs: dict[str, Job] = {}  # by task, from their hand-over to their verdict
        self._tasks: dict[Job, str] = {}
        self._updated: dict[str, list[Path]] = {}
        self._options: list[str] = []
        self._is_over = False
        with ExitStack() as stack:
            try:
                self._begin(stack)
            except FlowtimeError as error:
                raise WorkflowError(f"Flowtime: {error}") from None
            self._stack = stack.pop_all()
        self._thread = threading.Thread(target=self._work, name="flowtime", daemon=True)
        self._thread.start()
        call_at_end(self._workflow, self.cancel)

    def hand_over(self, job: Job) -> None:
        if self._rounds is None:  # Snakemake makes its scheduler after the executor
            self._rounds = Rounds(self._workflow.scheduler, self._read_news, self._end_round)
            self._options = spawned.shared_options(self._workflow)
        self._ready.append(job)

    def judge(self, job: Job, verdict: Verdict) -> None:
        task = self._tasks.pop(job)
        del self._jobs[task]
        self._verdicts[task] = verdict
        self._job_file(task).unlink(missing_ok=True)

    def end(self) -> None:
        """Snakemake has no more to do, and knows whether the run has failed."""
        if self._is_over:
            return
        self._end_round()
        if self._jobs or (self._graph.unfinished() and not self._workflow.scheduler.failed):
            self.cancel()
        else:
            self._run.end(self._graph.unfinished())
            self._close()

    def cancel(self) -> None:
        if not self._is_over:
            self._run.cancel()
            self._close()

    def _begin(self, stack: ExitStack) -> None:
        settings, logger = self._executor.executor_settings, self._executor.logger
        options = vars(settings) if settings else {}  # Snakemake's Python API may give none
        where = {name: options.get(name) for name in ("url", "pool", "dask")}
        site = stack.enter_context(connect(**where, say=logger.info))

        folder = as_id(Path.cwd().name).strip(".-")[:60] or "snakemake"
        id = f"{folder}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        self._logs = Path(".snakemake", "flowtime", id)
        self._logs.mkdir(parents=True)
        # A job's file holds the configuration, so only the user can read this folder.
        self._job_files = stack.enter_context(tempfile.TemporaryDirectory(dir=self._logs.resolve()))
        self._run = Run(site, id, self._hear, logger.warning)
        self._run.submit(
            [],
            open=True,
            priority=options.get("priority"),
            group=options.get("group"),
            max_running=self._workflow.nodes if self._workflow.nodes <= MAX_RUNNING else None,
        )
        try:
            self._run.apply(Round(self._graph.follow()))
        except BaseException:
            site.pool.cancel(id)
            raise
        stack.enter_context(self._run.suspendable())
        logger.info(f"Flowtime workflow {id} is in pool {site.pool.id}. Logs: {self._logs}")

    def _close(self) -> None:
        self._is_over = True
        with self._stack:
            self._thread.join()

    def _work(self) -> None:
        try:
            self._run.run()
        except FlowtimeError as error:
            self._hear(WorkflowError(f"Flowtime: {error}"))
        except Exception as error:
            self._hear(error)

    def _hear(self, news: News | Exception) -> None:
        self._news.put(news)
        if self._rounds:
            self._rounds.wake()

    def _end_round(self) -> None:
        self._checkpoint_files.remove_unneeded()
        changes = self._graph.follow(self._workflow.scheduler.failed)
        orders = {}
        for job in self._ready:
            task = self._graph.hand_over(job)
            self._jobs[task], self._tasks[job] = job, task
            self._updated[task] = files_to_update(job)
            orders[task] = self._order(task, job)
        is_halted = bool(self._rounds and self._rounds.is_halted)
        self._run.send(Round(changes, orders, self._verdicts, is_halted))
        self._ready, self._verdicts = [], {}

    def _order(self, task: str, job: Job) -> Order:
        workflow, file = self._workflow, self._job_file(task)
        file.write_text(json.dumps(spawned.describe(workflow, job, self._options)))
        wait = str(workflow.execution_settings.latency_wait)
        words = [sys.executable, "-m", spawned.__name__, str(file), wait]
        if precommand := workflow.remote_execution_settings.precommand:
            words = ["/bin/sh", "-c", f'{precommand} && exec "$@"', "sh", *words]
        log = self._logs / log_name(task)
        command = Command(words, log.absolute(), workflow.workdir_init, self._executor.envvars())
        return Order(command, request_of(job), job.priority)

    def _job_file(self, task: str) -> Path:
        return Path(self._job_files, log_name(task)).with_suffix(".json")

    def _read_news(self) -> None:
        while not self._news.empty():
            if isinstance(news := self._news.get(), Exception):
                self._workflow.scheduler.executor_error_callback(news)
            else:
                self._act_on(news, self._jobs[news.task])

    def _act_on(self, news: News, job: Job) -> None:
        assert self._rounds
        updated = self._updated.pop(news.task)
        if news.kind not in ("finished", "withdrawn"):
            keep_after_failure(self._workflow, updated)
        if news.kind == "finished":
            self._executor.report_job_success(SubmittedJobInfo(job))
        elif news.kind == "withdrawn":
            del self._tasks[self._jobs.pop(news.task)]
            self._rounds.withdraw(job)
        elif news.kind == "cramped" and job.attempt > job.restart_times:
            self._executor.logger.warning(f"Job {news.task} runs again with more: {news.detail}.")
            self._workflow.async_run(job.postprocess(error=True))
            self.judge(job, "again")
            self._ready.append(job)
        else:
            log = self._logs / log_name(news.task)
            self._executor.logger.error(f"Job {news.task} failed: {news.detail}.{_tail(log)}")
            self._executor.report_job_error(SubmittedJobInfo(job), news.detail, aux_logs=[str(log)])
            if news.kind == "given_up":  # its task cannot run again, so neither may its job
                job.attempt = max(job.attempt, job.restart_times + 1)


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, os.path.getsize(log) - _TAIL_BYTES))
            lines = file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    except OSError:  # it never started, or a network file system lags
        return ""
    return "".join(f"\n  | {line}" for line in lines if line)
