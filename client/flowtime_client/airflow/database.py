"""Reads DAG runs from Airflow's database. Listeners hear nothing of skips, expansions or clears."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from airflow import models
from airflow.configuration import conf
from airflow.models.dagbag import DBDagBag
from airflow.providers.cncf.kubernetes.pod_generator import make_safe_label_value
from airflow.utils.session import create_session
from sqlalchemy import func, select

from flowtime_client.airflow.runs import DagRun, Instance, Operator
from flowtime_client.registration import airflow_run, key_of, registered_id

_Run, _Instance = models.DagRun, models.TaskInstance


class Database:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._default_executor = conf.get("core", "executor").split(",")[0]
        self._operators: dict[str, dict[str, Operator]] = {}  # by workflow

    def runs(self, numbers: Collection[int], ended_since: float | None = None) -> list[DagRun]:
        """List the running runs, those of these `numbers`, and those that ended since a time."""
        is_wanted = (_Run.state == "running") | _Run.id.in_(numbers)
        if ended_since is not None:
            is_wanted |= _Run.state == "queued"
            is_wanted |= _Run.end_date > datetime.fromtimestamp(ended_since, UTC)
        is_part = (_Instance.dag_id == _Run.dag_id) & (_Instance.run_id == _Run.run_id)
        changed_at = select(func.max(_Instance.updated_at)).where(is_part).scalar_subquery()
        columns = ("id", "dag_id", "run_id", "state", "clear_number", "start_date", "queued_at")
        query = select(*(getattr(_Run, name) for name in columns), changed_at.label("changed_at"))
        with create_session() as session:
            runs = [self._run_of(row) for row in session.execute(query.where(is_wanted))]
        for id in self._operators.keys() - {run.workflow for run in runs}:
            del self._operators[id]
        return runs

    def _run_of(self, row: Any) -> DagRun:
        labels = {name: make_safe_label_value(getattr(row, name)) for name in ("dag_id", "run_id")}
        key = key_of(self._namespace, "airflow", airflow_run(labels))
        workflow = registered_id(key, f"{row.id} {row.clear_number} {_seconds(row.start_date)}")
        cleared_at = _seconds(row.queued_at) if row.clear_number else None
        return DagRun(row.id, workflow, row.dag_id, row.state, cleared_at, row.changed_at)

    def tasks(self, run: DagRun) -> tuple[dict[str, Operator], list[Instance]]:
        columns = ("task_id", "map_index", "state", "try_number", "end_date")
        query = select(*(getattr(_Instance, name) for name in (*columns, "hostname", "executor")))
        query = query.join(_Instance.dag_run).where(_Run.id == run.number)
        if hasattr(_Instance, "working_set"):  # From 3.4, earlier tries are in the same table.
            query = query.where(_Instance.working_set.is_(True))
        with create_session() as session:
            instances = [self._instance_of(row) for row in session.execute(query)]
            operators = self._operators.get(run.workflow, {})
            # A DAG may gain tasks while it runs. Those that it has lost stay as `removed`.
            if any(one.task not in operators and one.state != "removed" for one in instances):
                dag = DBDagBag(False).get_dag_for_run(session.get(_Run, run.number), session)
                operators = {task.task_id: _operator_of(task) for task in dag.tasks}
                self._operators[run.workflow] = operators
        return operators, instances

    def _instance_of(self, row: Any) -> Instance:
        had_pod = bool(row.hostname) and "Kubernetes" in (row.executor or self._default_executor)
        ended_at = _seconds(row.end_date)
        return Instance(row.task_id, row.map_index, row.state, row.try_number, ended_at, had_pod)


def _operator_of(task: Any) -> Operator:
    group = task.get_closest_mapped_task_group()
    return Operator(
        upstream=sorted(task.upstream_task_ids),
        trigger_rule=task.trigger_rule,
        is_mapped=task.get_needs_expansion(),
        mapped_group=group.group_id if group else None,
        is_empty=not _Instance.is_task_schedulable(task),
        is_teardown=bool(task.is_teardown),
        may_fail=bool(task.is_teardown and not task.on_failure_fail_dagrun),
    )


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
