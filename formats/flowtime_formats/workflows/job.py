"""A task as another system describes it, and the forgiving way in which its numbers are read."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from flowtime_core.errors import InvalidInputError, quoted

Number = float | str | None

# Generators that format in their locale write 13,39. Only 1,339 could be a thousand.
_DECIMAL_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")
_RUNTIME_KEYS = ("runtime", "job.runtime")
_RESOURCE_KEYS = {
    "cpu": ("cores", "request_cpus", "count"),
    "memory": ("memory", "request_memory", "maxmemory"),
    "gpu": ("gpus", "request_gpus"),
}
_PROFILE_KEYS = frozenset(_RUNTIME_KEYS).union(*_RESOURCE_KEYS.values())
_MEMORY = re.compile(r"([\d.,]{1,30}) ?(?:([KMGT])B?)?", re.IGNORECASE)


class Job(Struct, gc=False):
    id: str
    type: str | None = None
    runtime: Number = None
    is_workflow: bool = False
    parents: list[str] = []
    resources: dict[str, object] = {}
    inputs: dict[str, object] = {}  # each file's size, or None
    outputs: dict[str, object] = {}

    def uses(self, link: str | None, file: str | None, size: object = None) -> None:
        if file and link == "input":
            self.inputs[file] = size
        elif file and link == "output":
            self.outputs[file] = size

    def asks(self, resource: str, amount: object) -> None:
        """Record a request, unless the job already has one for this resource."""
        if amount is not None:
            self.resources.setdefault(resource, amount)

    def fill_from(self, profile: Mapping[str, str]) -> None:
        """Take from a Pegasus profile what the job does not say already."""
        if not profile:
            return
        if self.runtime is None:
            self.runtime = next((profile[key] for key in _RUNTIME_KEYS if key in profile), None)
        for resource, keys in _RESOURCE_KEYS.items():
            for text in (profile[key] for key in keys if key in profile):
                self.asks(resource, _profile_bytes(text) if resource == "memory" else text)


def is_profile_read(namespace: str, key: str) -> bool:
    return namespace != "env" and key in _PROFILE_KEYS


def add_parents(jobs: Sequence[Job], parents_of: Mapping[str, Iterable[str]]) -> None:
    """Give the jobs the edges that a file lists apart from them."""
    by_id = {job.id: job for job in jobs}
    for child, parents in parents_of.items():
        if child not in by_id:
            raise InvalidInputError(
                f"a dependency names an unknown child {quoted(child)}", code="unknown_parent"
            )
        by_id[child].parents.extend(parents)


def number(value: object) -> float | None:
    """Read a number. Return NaN if the value is left out, and None if it is not a number."""
    if isinstance(value, float):
        return value
    text = "" if value is None else _bare(str(value))
    try:
        return float(text or "nan")
    except ValueError:
        return float(text.replace(",", ".")) if _DECIMAL_COMMA.fullmatch(text) else None


def read_runtime(task: str, field: str, value: object) -> float:
    """Read a runtime as `number` does, and refuse one that is not a number."""
    if (seconds := number(value)) is None:
        raise InvalidInputError(
            f"task {quoted(task)}: {field} {quoted(value)} must be a number of seconds, "
            "written like 12.5",
            code="invalid_runtime",
        )
    return seconds


def amount(value: object, most: float) -> float | None:
    """Read a number from 0 to `most`. Return None for anything else."""
    read = number(value)
    return read if read is not None and 0 <= read <= most else None


def is_left_out(value: object) -> bool:
    return math.isnan(number(value) or 0.0)


def _bare(text: str) -> str:
    return text.strip().strip("\"'")


def _profile_bytes(text: str) -> Number:
    """Pegasus and HTCondor count memory in powers of 1,024, and in MB where no unit is given."""
    if (match := _MEMORY.fullmatch(_bare(text))) and (size := number(match[1])) is not None:
        return size * 1024.0 ** " KMGT".index((match[2] or "M").upper())
    return text
