"""Follows Snakemake's graph of jobs, and says how Flowtime's tasks must change to match it.

A job or a group of jobs is one task. Every task starts paused, as only Snakemake knows when a job
is ready. A local rule's job is a `noop` task, which keeps the edges through it in the plan.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from hashlib import sha256
from typing import Any

from flowtime_client.api.assignments import EventType
from flowtime_client.limits import MAX_ATTEMPTS, MAX_TEXT_LENGTH

Job = Any  # Snakemake's `Job` or `GroupJob`
# A checkpoint replaces the objects of the jobs that follow it, so jobs are known by their names.
JobName = tuple[str, tuple[tuple[str, str], ...]]

_LONGEST_NAME = MAX_TEXT_LENGTH - 16  # which leaves room for a suffix


@dataclass
class Changes:
    tasks: list[dict[str, Any]] = field(default_factory=list)  # parents come before their children
    ends: dict[str, EventType] = field(default_factory=dict)  # of tasks that no worker runs
    is_last: bool = False  # whether the graph has stopped growing with these changes


@dataclass
class _Task:
    id: str
    parents: set[str] | None = None  # as Flowtime has them, once it has the task
    is_handed_over: bool = False


class Graph:
    """Use it only on Snakemake's own thread, which is the one that changes `dag`."""

    def __init__(self, dag: Any) -> None:
        self._dag = dag
        self._keys: dict[Job, frozenset[JobName]] = {}  # of the unfinished single jobs
        self._unfinished: dict[frozenset[JobName], _Task] = {}
        self._task_ids: dict[JobName, str] = {}  # of finished jobs too, as they may be parents
        self._times_named = Counter[str]()
        self._may_grow = True

    def follow(self, failed: Iterable[Job] = ()) -> Changes:
        """Note the jobs that have ended, and what a checkpoint or a queue has added or removed."""
        changes = Changes()
        for unit in failed:
            if unit.is_local and (task := self._unfinished.get(_key(unit))):
                changes.ends[task.id] = "failed"
        # Flowtime cancels what follows a failure, and those tasks can no longer be changed.
        doomed = self._with_descendants(job for unit in failed for job in members(unit))
        jobs = set(self._dag.needrun_jobs()) - doomed
        has_changed = not jobs <= self._keys.keys()
        for job in self._keys.keys() - jobs:
            key = self._keys.pop(job)
            if job in doomed:
                self._unfinished.pop(key, None)
            elif self._dag.finished(job):
                self._end(key, "finished", changes)
            else:
                has_changed = True
        if has_changed:
            self._read(jobs, changes)
        if self._may_grow and not self._dag.queue_input_jobs:
            changes.is_last = not any(job.is_checkpoint for job in jobs)
            self._may_grow = not changes.is_last
        return changes

    def hand_over(self, unit: Job) -> str:
        """Give the id of the task for a job that Snakemake has found ready."""
        # A job that a checkpoint has dropped from the graph is still retried if it was running.
        if task := self._unfinished.get(key := _key(unit)):
            task.is_handed_over = True
        return self._task_ids[min(key)]

    def unfinished(self) -> list[str]:
        return [task.id for task in self._unfinished.values()]

    def _with_descendants(self, jobs: Iterable[Job]) -> set[Job]:
        found, stack = set(), list(jobs)
        while stack:
            if (job := stack.pop()) not in found:
                found.add(job)
                stack += members(self._dag.get_job_group(job) or job)
                stack += filter(self._dag.needrun, self._dag.depending.get(job, ()))
        return found

    def _end(self, key: frozenset[JobName], how: EventType, changes: Changes) -> None:
        task = self._unfinished.pop(key, None)
        if task and not task.is_handed_over:
            changes.ends[task.id] = how

    def _read(self, jobs: set[Job], changes: Changes) -> None:
        in_order = sorted(jobs, key=self._dag.jobid)
        units = dict.fromkeys(self._dag.get_job_group(job) or job for job in in_order)
        by_key = {_key(unit): unit for unit in units}
        self._keys = {job: key for key, unit in by_key.items() for job in members(unit)}
        for key in self._unfinished.keys() - by_key.keys():
            self._end(key, "skipped", changes)
        for key, unit in by_key.items():
            if key not in self._unfinished:
                self._unfinished[key] = _Task(self._new_id(unit))
                self._task_ids |= dict.fromkeys(key, self._unfinished[key].id)

        changed: dict[str, dict[str, Any]] = {}
        for key, unit in by_key.items():
            task = self._unfinished[key]
            parents = self._parents(unit) - {task.id}
            if parents != task.parents and not task.is_handed_over:
                fields = _describe(unit) if task.parents is None else {}
                changed[task.id] = {"id": task.id, "parents": sorted(parents), **fields}
                task.parents = parents
        order = TopologicalSorter({id: task["parents"] for id, task in changed.items()})
        changes.tasks += [changed[id] for id in order.static_order() if id in changed]

    def _parents(self, unit: Job) -> set[str]:
        names = (_name(one) for job in members(unit) for one in self._dag.job_dependencies(job))
        return {self._task_ids[name] for name in names if name in self._task_ids}

    def _new_id(self, unit: Job) -> str:
        """An id like `align[sample=A]`. A group is named after its first job."""
        rule, wildcards = min(_key(unit))
        name = f"{rule}[{','.join(map('='.join, wildcards))}]" if wildcards else rule
        if len(unit) > 1:
            name = f"{name} and {len(unit) - 1} more"
        name = name.encode(errors="replace").decode()[:_LONGEST_NAME]
        self._times_named[name] += 1
        return name if self._times_named[name] == 1 else f"{name} #{self._times_named[name]}"


def request_of(job: Job) -> dict[str, float]:
    """What the job asks for, with its threads as `cpu` and its memory in bytes as `memory`.

    An amount that depends on the size of a missing input is a `TBDString`, and is left out.
    """
    amounts = {name: value for name, value in job.resources.items() if isinstance(value, int)}
    request = {name: float(value) for name, value in amounts.items()}
    request |= {"cpu": amounts.get("_cores", 1), "memory": amounts.get("mem_mb", 0) * 1e6}
    return {name: max(amount, 0) for name, amount in request.items()}


def _describe(unit: Job) -> dict[str, Any]:
    if unit.is_local:
        return {"paused": True, "noop": True, "max_attempts": 1}
    attempts = min(max(unit.restart_times - unit.attempt + 2, 1), MAX_ATTEMPTS)
    return {
        "paused": True,
        "type": _type(unit),
        "resources": _foreseen_request(unit),
        "max_attempts": attempts,
    }


def _foreseen_request(unit: Job) -> dict[str, float]:
    """A guess for the plan. The true request is sent once the job is ready."""
    # A group's own `resources` must not be read yet, as Snakemake would keep that early answer.
    request: dict[str, float] = {}
    for job in members(unit):
        try:
            amounts = request_of(job)
        except Exception:  # the user's function may need an input that has yet to be made
            amounts = {"cpu": 1, "memory": 0}
        request |= {name: max(amount, request.get(name, 0)) for name, amount in amounts.items()}
    return request


def _type(unit: Job) -> str:
    """The rule's name, and a digest of what it runs.

    So a pipeline keeps its runtimes in any folder, and shares none with another's `align`.
    """
    rules = sorted((job.rule for job in members(unit)), key=lambda rule: rule.name)
    names = "+".join(dict.fromkeys(rule.name for rule in rules))
    actions = [
        str(rule.shellcmd or rule.script or rule.wrapper or rule.notebook or rule.run_func_src)
        for rule in rules
    ]
    return f"{names[:_LONGEST_NAME]}:{sha256(ascii(actions).encode()).hexdigest()[:6]}"


def members(unit: Job) -> Iterable[Job]:
    return unit.jobs if unit.is_group() else [unit]


def _name(job: Job) -> JobName:
    wildcards = sorted((name, str(value)) for name, value in job.wildcards_dict.items())
    return job.rule.name, tuple(wildcards)


def _key(unit: Job) -> frozenset[JobName]:
    return frozenset(map(_name, members(unit)))
