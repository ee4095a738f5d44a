"""Runs a workflow file's commands, and prints a line as each starts and ends."""

import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from flowtime_cli.printing import amount, counted, duration, say
from flowtime_cli.runnable import Runnable
from flowtime_client.api.assignments import Assignment
from flowtime_client.api.workflows import TaskStatus
from flowtime_client.commands import Command, CommandAdapter, Outcome, Site, log_name
from flowtime_core.errors import InvalidInputError, quoted
from flowtime_core.records.amounts import write_amounts
from flowtime_formats.documents.text import writing

_LOGS = Path("flowtime-logs")


class TaskReport(msgspec.Struct):
    id: str
    state: str
    attempts: int
    allow_failure: bool
    estimate: float
    estimate_source: str
    # The rest is of its last attempt.
    machine: str | None
    seconds: float | None
    exit_code: int | None
    used: Mapping[str, float]
    detail: str | None
    tail: str
    log: str | None


class Report(msgspec.Struct):
    id: str
    state: str
    seconds: float
    ended_by: str | None
    tasks: list[TaskReport]


class FileRun(CommandAdapter):
    def __init__(self, site: Site, runnable: Runnable, logs: Path | None) -> None:
        super().__init__(site, runnable.id)
        self._spec, self._commands = runnable.spec, runnable.commands
        self._logs = logs or _LOGS / runnable.id
        self._last: dict[str, Outcome] = {}  # by task
        self._finished = 0
        self._told: set[str] = set()  # reasons for waiting
        self._stuck: str | None = None  # why a task can never run

    def run_to_end(self) -> Report:
        if self.site.is_local:
            self._check_room()
        with writing(self._logs, "keep the logs there"):
            self._logs.mkdir(parents=True, exist_ok=True)
        began = time.monotonic()
        self.submit(msgspec.to_builtins(self._spec.task_specs()), **self._spec.options())
        self._introduce()
        with self.suspendable():
            self.run()
        if self._stuck:
            raise InvalidInputError(self._stuck)
        seconds, workflow = time.monotonic() - began, self.site.pool.workflow(self.workflow)
        if lapse := self.lapse(workflow):
            say(f"flowtime: {lapse}", err=True)
        tasks = list(map(self._task_report, workflow.tasks))
        return Report(workflow.id, workflow.state, seconds, workflow.ended_by, tasks)

    def command(self, assignment: Assignment) -> Command:
        task, attempt = assignment.task, assignment.attempt
        where = "" if self.site.is_local else f" on {assignment.machine}"
        self._progress(f"{task} started{where}" + f" (attempt {attempt})" * (attempt > 1))
        env = {
            "FLOWTIME_WORKFLOW": self.workflow,
            "FLOWTIME_TASK": task.replace("\0", ""),
            "FLOWTIME_ATTEMPT": str(attempt),
            "FLOWTIME_CORES": str(max(1, int(assignment.resources.get("cpu", 1)))),
        }
        return Command(self._commands[task], self._logs / log_name(task), env=env)

    def command_ended(self, assignment: Assignment, outcome: Outcome) -> None:
        task = assignment.task
        self._last[task] = outcome
        if outcome.state == "finished":
            self._finished += 1
            self._progress(f"{task} finished in {duration(outcome.seconds)}")
        elif outcome.state == "failed":
            self._progress(f"{task} failed: {outcome.detail}; see {self._logs / log_name(task)}")
        else:
            self._progress(f"{task} was stopped: {outcome.detail.replace('_', ' ') or 'revoked'}")

    def poll(self) -> bool:
        """Say why nothing runs. A cluster may yet get the worker for a task, but not a computer."""
        for waiting in self.runner.waiting:
            task, why = quoted(waiting.task), waiting.detail or waiting.reason.replace("_", " ")
            if waiting.reason == "no_match" and self.site.is_local:
                self._stuck = self._stuck or f"task {task} cannot run on this computer: {why}"
                self.cancel()
            elif waiting.reason not in self._told and (
                waiting.reason in ("no_match", "no_machine")
                or (waiting.reason in ("busy", "holds") and not self.runner.attempts)
            ):
                self._told.add(waiting.reason)
                self._progress(f"{waiting.task} waits: {why}")
        return super().poll()

    def _check_room(self) -> None:
        """Refuse a task that is too large now, and not hours later when its turn comes."""
        (worker,) = self.site.workers.by_machine.values()
        for task in self._spec.tasks:
            for name, asked in write_amounts(task.resources).items():
                if float(asked) > (there := (worker.capacity or {}).get(name, 0)):
                    raise InvalidInputError(
                        f"task {quoted(task.id)} asks for {amount(float(asked))} of "
                        f"{quoted(name)}, and this computer has {amount(there)}"
                    )

    def _introduce(self) -> None:
        workflow = self.site.pool.workflow(self.workflow)
        news = f"{self.workflow}: {counted(workflow.task_count, 'task')}"
        if workflow.expected_finish is not None and not workflow.guessed_runtimes:
            news += (
                f", expected to take {duration(workflow.expected_finish - workflow.submitted_at)}"
            )
        say(news, err=True)
        say(f"The logs are in {self._logs}", err=True)

    def _progress(self, news: str) -> None:
        say(f"[{self._finished}/{len(self._commands)}] {news}", err=True)

    def _task_report(self, task: TaskStatus) -> TaskReport:
        last = self._last.get(task.id)
        detail = last.detail if last else task.detail
        if task.state == "failed" and last and last.state == "lost":
            detail = f"it was stopped in its last attempt ({last.detail.replace('_', ' ')})"
        return TaskReport(
            id=task.id,
            state=task.state,
            attempts=task.attempts,
            allow_failure=bool(task.allow_failure),
            estimate=task.runtime,
            estimate_source=task.runtime_source,
            machine=task.machine,
            seconds=last.seconds if last else None,
            exit_code=last.exit_code if last else None,
            used=last.used if last else {},
            detail=detail or None,
            tail=last.tail if last else "",
            log=str((self._logs / log_name(task.id)).absolute()) if last else None,
        )
