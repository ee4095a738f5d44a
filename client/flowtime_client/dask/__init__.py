"""Run Dask graphs on a `dask.distributed` cluster, each task on the worker that Flowtime picks."""

from flowtime_client.dask.orchestrator import DaskOrchestrator
from flowtime_client.dask.workers import measured_bandwidth

__all__ = ["DaskOrchestrator", "measured_bandwidth"]
