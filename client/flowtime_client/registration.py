"""What the Kubernetes controller and an engine that registers its own workflows must agree on."""

import hashlib
import re
from collections.abc import Mapping
from typing import Literal

from msgspec import DecodeError, Struct, json

from flowtime_client.limits import MAX_TEXT_LENGTH

GATE = "flowtime.io/hold"
REGISTERED_LABEL = "flowtime.io/registered"  # on a pod whose engine registers its workflow

_KEY_LENGTH = 119  # a workflow's id adds nine characters
_TASK_LENGTH = 247  # and so does the id of a task that is run twice


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How a task's try ended. Its pod gives this as JSON, in a container's termination message."""

    state: Literal["running", "finished", "failed", "skipped"]
    is_last_try: bool = False  # so a failure is for good
    detail: str | None = None


def read_outcome(message: str) -> Outcome | None:
    try:
        return json.decode(message, type=Outcome)
    except (DecodeError, RecursionError):  # Something else wrote it.
        return None


def failure_of(try_number: int | str) -> str:
    """Word a failure. The pool knows by this that two reports are of the same try."""
    return f"try {try_number} failed"


def key_of(namespace: str, engine: str, name: str) -> str:
    """Name a run. Its workflow's id is this, an `@` and eight characters."""
    return as_id(f"{namespace}:{engine}:{name}", _KEY_LENGTH)


def key_in(workflow_id: str) -> str:
    return workflow_id.rpartition("@")[0]


def registered_id(key: str, version: str) -> str:
    """Give the id under which to register a run. A run that starts again needs a new `version`."""
    return f"{key}@r{digest(version)[:7]}"


def is_registered(workflow_id: str) -> bool:
    return workflow_id[-9:-7] == "@r"


def task_id(name: str) -> str:
    return shortened(name, _TASK_LENGTH)


def airflow_run(labels: Mapping[str, str]) -> str:
    return f"{labels['dag_id']}:{labels['run_id']}"


def airflow_task(task: str, map_index: int | str) -> str:
    return task_id(task if str(map_index) == "-1" else f"{task}({map_index})")


def shortened(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    return text if len(text) <= length else _with_digest(text, text, length)


def as_id(text: str, length: int) -> str:
    """Turn a name, which starts with a letter or digit, into an id that no other name gets."""
    plain = re.sub(r"[^A-Za-z0-9._:+=-]", "_", text)
    return shortened(text, length) if plain == text else _with_digest(plain, text, length)


def _with_digest(shown: str, text: str, length: int) -> str:
    return f"{shown[: length - 11]}-{digest(text)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
