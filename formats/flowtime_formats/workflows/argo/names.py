"""A task's id is its node's name, less the workflow's name, the retries and the loops' items.

An item is left out because it may be of any length, and versions of Argo print it differently.
"""

import re

_RETRY = re.compile(r"\(\d+\)")
_ITEM = re.compile(r"(\(\d+):[^()]*\)")


def task_of_path(path: str) -> str:
    """A workflow that is a single pod has an empty path."""
    return path.removeprefix(".") or "workflow"


def task_of_node(workflow: str, node: str) -> str:
    """The task of a pod whose annotation `workflows.argoproj.io/node-name` is `node`."""
    return task_of_path(_ITEM.sub(r"\1)", _RETRY.sub("", node.removeprefix(workflow))))
