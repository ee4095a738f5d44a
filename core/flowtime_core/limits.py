"""What the core accepts. The bounds on numbers keep every sum and quotient of them finite."""

import re
from collections.abc import Collection

from flowtime_core.errors import InvalidInputError, quoted

MAX_TASKS = 200_000
MAX_EDGES = 2_000_000
# An open workflow may have `MAX_TASKS` that have not ended, and these in its whole life.
MAX_LIFETIME_TASKS = 1_500_000
MAX_LIFETIME_EDGES = 10_000_000
MAX_TEXT_LENGTH = 256
MAX_DETAIL_BYTES = 1024  # of a failure, in UTF-8
MAX_LABELS = 64  # in a task's `requires`, and in its `avoids`
MAX_MACHINE_LABELS = 256
MAX_LABEL_VALUES = 256  # in a list that means any of them
MAX_RESOURCES = 32  # names on one task or machine
MAX_POOL_RESOURCES = 64  # names in all of a pool's capacities
MAX_SHARES = 10_000
MAX_HOLDS = 32  # names in a task's `holds`
MAX_LIMITS = 10_000  # names in a pool's `limits`
MAX_KINDS = 256  # in a task's `runtimes`
MAX_TAINTS = 64
MAX_TOLERATIONS = 64
MAX_ATTEMPTS = 1000
MAX_PREEMPTIONS = 3  # of one task, which then runs to its end
MAX_AMOUNT = 1e15
MAX_BYTES = 1e18
MIN_BANDWIDTH = 1.0
MAX_BANDWIDTH = 1e18
MAX_PRICE = 1e12
MIN_PRIORITY = -(2**31)  # a Kubernetes priority is a 32-bit integer
MAX_PRIORITY = 2**31 - 1
MAX_RUNNING = 10**9  # a workflow's `max_running`, and a count in `holds` or `limits`
MAX_RUNTIME = 1e15
MAX_TIME = 1e30
MIN_SPEED = 1e-6
MAX_SPEED = 1e12
MAX_SLOTS = 4096
MAX_MACHINES = 20_000

ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
WORKFLOW_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:+@=-]{0,127}"
_ID = re.compile(ID_PATTERN), "'.', '_' or '-'"
_WORKFLOW_ID = re.compile(WORKFLOW_ID_PATTERN), "'.', '_', '-', ':', '+', '@' or '='"


def check_id(kind: str, value: str) -> None:
    """Refuse a pool, machine or workflow id that could not stand in a path or a key."""
    pattern, signs = _WORKFLOW_ID if kind == "workflow" else _ID
    if not pattern.fullmatch(value):
        raise InvalidInputError(
            f"{kind} id {quoted(value)} must be 1 to 128 letters, digits, {signs}, "
            "and start with a letter or a digit",
            code="invalid_id",
        )


def check_text(what: str, value: str) -> None:
    if len(value) > MAX_TEXT_LENGTH:
        raise InvalidInputError(f"{what} {quoted(value)} is over {MAX_TEXT_LENGTH} characters")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidInputError(f"{what} {quoted(value)} is not valid Unicode") from None


def check_name(what: str, value: str) -> None:
    if not value:
        raise InvalidInputError(f"{what} has an empty name")
    check_text(what, value)


def check_count(owner: str, what: str, items: Collection[object], limit: int) -> None:
    if len(items) > limit:
        raise InvalidInputError(f"{owner} has {len(items)} {what}s; the limit is {limit}")


def check_names(owner: str, what: str, names: Collection[str], limit: int) -> None:
    check_count(owner, what, names, limit)
    for name in names:
        check_name(f"{owner}: {what}", name)


def check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise InvalidInputError(
            f"{what} {quoted(value)} must be a number from {lowest:.10g} to {highest:.10g}"
        )


def check_labels(owner: str, labels: dict[str, str]) -> None:
    """Check a machine's labels."""
    check_count(owner, "label", labels, MAX_MACHINE_LABELS)
    for name, value in labels.items():
        check_text(f"{owner}: label", name)
        check_text(f"{owner}: label value", value)
