"""The class that Snakemake knows. It leaves the work to a `Session`, which is slow to import."""

import sys
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode

if TYPE_CHECKING:
    from snakemake_executor_plugin_flowtime.session import Session


class Executor(RealExecutor):  # type: ignore[misc]
    """This is no `RemoteExecutor`, which would poll for the ends of jobs on a thread of its own."""

    def __post_init__(self) -> None:
        self._session: Session | None = None
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("The Flowtime executor does not support --immediate-submit.")
        if not all(job.is_local for job in self.dag.needrun_jobs()):
            self._open()

    @property
    def cores(self) -> Any:
        return self.workflow.resource_settings.cores

    def get_python_executable(self) -> str:
        return sys.executable

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def run_job(self, job: Any) -> None:
        self._open().hand_over(job)

    def handle_job_success(self, job: Any) -> None:
        self._open().judge(job, "finished")

    def handle_job_error(self, job: Any) -> None:
        self._open().judge(job, "again" if job.attempt <= job.restart_times else "failed")

    def shutdown(self) -> None:
        if self._session:
            self._session.end()

    def cancel(self) -> None:
        if self._session:
            self._session.cancel()

    def _open(self) -> "Session":
        if self._session is None:
            try:
                from snakemake_executor_plugin_flowtime.session import Session
            except ModuleNotFoundError as error:
                raise WorkflowError(
                    f"The Flowtime executor needs {error.name}: install its extra `snakemake`."
                ) from None
            self._session = Session(self)
        return self._session
