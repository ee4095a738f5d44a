"""The REST client, and a runner for orchestrators. The Dask adapter is `flowtime_client.dask`."""

from flowtime_client.api.assignments import Assignment, Event
from flowtime_client.api.workflows import TaskSpec
from flowtime_client.client import Client
from flowtime_client.errors import (
    ConflictError,
    FlowtimeError,
    InvalidInputError,
    NotFoundError,
    ServiceError,
    UnauthorizedError,
    UnavailableError,
)
from flowtime_client.pool import Pool
from flowtime_client.runner import Adapter, Attempt, Runner

__all__ = [
    "Adapter",
    "Assignment",
    "Attempt",
    "Client",
    "ConflictError",
    "Event",
    "FlowtimeError",
    "InvalidInputError",
    "NotFoundError",
    "Pool",
    "Runner",
    "ServiceError",
    "TaskSpec",
    "UnauthorizedError",
    "UnavailableError",
]
