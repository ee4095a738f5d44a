"""The REST client. The Dask adapter is `flowtime_client.dask`."""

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

__all__ = [
    "Assignment",
    "Client",
    "ConflictError",
    "Event",
    "FlowtimeError",
    "InvalidInputError",
    "NotFoundError",
    "Pool",
    "ServiceError",
    "TaskSpec",
    "UnauthorizedError",
    "UnavailableError",
]
