"""Workflow files: native JSON and YAML, Pegasus DAX and YAML, WfFormat, Argo, and job shops."""

from flowtime_formats.documents.bounds import MAX_FILE_BYTES
from flowtime_formats.workflows.detect import read_workflow, read_workflow_file
from flowtime_formats.workflows.job_shop import JobShop, read_job_shop, read_job_shop_file
from flowtime_formats.workflows.native import write_workflow
from flowtime_formats.workflows.result import WorkflowFile

__all__ = [
    "MAX_FILE_BYTES",
    "JobShop",
    "WorkflowFile",
    "read_job_shop",
    "read_job_shop_file",
    "read_workflow",
    "read_workflow_file",
    "write_workflow",
]
