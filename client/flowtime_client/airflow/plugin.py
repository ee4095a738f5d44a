"""Airflow's listeners. Airflow logs an exception from one of them, and goes on."""

import os
import sys
from typing import Any

import msgspec
from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin

from flowtime_client.airflow.policy import OUTCOME_VARIABLE, start_follower
from flowtime_client.registration import Outcome, failure_of


class _Listeners:
    @hookimpl
    def on_starting(self) -> None:
        if sys.argv[1:2] == ["scheduler"]:  # the job does not know its own type yet
            start_follower()

    @hookimpl
    def on_dag_run_running(self) -> None:
        """Only a scheduler calls this, however it was started."""
        start_follower()

    @hookimpl
    def on_task_instance_running(self, task_instance: Any) -> None:
        """This outcome stays if the task is deferred or rescheduled, or its pod is killed."""
        _write(Outcome("running", task_instance.try_number > task_instance.max_tries))

    @hookimpl
    def on_task_instance_success(self) -> None:
        _write(Outcome("finished"))

    @hookimpl
    def on_task_instance_skipped(self) -> None:
        _write(Outcome("skipped"))

    @hookimpl
    def on_task_instance_failed(self, task_instance: Any) -> None:
        # The exception is left out: it may hold a secret, which Airflow masks only in its own logs.
        detail = failure_of(task_instance.try_number)
        _write(Outcome("failed", task_instance.state != "up_for_retry", detail))


def _write(outcome: Outcome) -> None:
    """Leave the outcome where the kubelet will copy it to the pod's status, with the pod's end."""
    if path := os.environ.get(OUTCOME_VARIABLE):
        with open(path, "wb") as file:
            file.write(msgspec.json.encode(outcome))


class FlowtimePlugin(AirflowPlugin):
    name = "flowtime"
    listeners = [_Listeners()]
