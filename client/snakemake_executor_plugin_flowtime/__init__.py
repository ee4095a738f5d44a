"""`snakemake --executor flowtime`. Snakemake finds this package by its name.

Every Snakemake process imports it, whichever executor it uses. So the client and Dask are imported
only once there is a job to run.
"""

from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_flowtime.executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


def _option(help: str, **metadata: Any) -> Any:
    return field(default=None, metadata={"help": help, **metadata})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    """The `--flowtime-` options. Snakemake's parser understands `Optional`, and not `| None`."""

    url: Optional[str] = _option(  # noqa: UP045
        "The Flowtime service. The default is FLOWTIME_URL, or else a private service on this "
        "computer. A token is read from FLOWTIME_TOKEN."
    )
    pool: Optional[str] = _option(  # noqa: UP045
        "The pool, which is made if need be. The default is `commands`."
    )
    dask: Optional[str] = _option(  # noqa: UP045
        "The address of a Dask scheduler, whose workers run the jobs. The default is this computer."
    )
    priority: Optional[int] = _option(  # noqa: UP045
        "This run's priority among the pool's workflows. Higher goes first, and the default is 0."
    )
    group: Optional[str] = _option("Whose share of the pool this run uses.")  # noqa: UP045


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
