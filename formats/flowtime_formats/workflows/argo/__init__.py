"""Argo Workflows. A task is a pod, and is named after its node."""

from flowtime_formats.workflows.argo.documents import (
    Document,
    argo_objects,
    is_library,
    main_object,
)
from flowtime_formats.workflows.argo.expansion import read_argo
from flowtime_formats.workflows.argo.names import task_of_node

__all__ = ["Document", "argo_objects", "is_library", "main_object", "read_argo", "task_of_node"]
