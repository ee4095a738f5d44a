"""What the core accepts. The bounds on numbers keep every sum and quotient of them finite."""

import re

from flowtime_core.errors import InvalidInputError, quoted

MAX_TASKS = 200_000
MAX_EDGES = 2_000_000
MAX_TEXT_LENGTH = 256
MAX_LABELS = 64
MAX_RUNTIME = 1e15
MAX_TIME = 1e30
MIN_SPEED = 1e-6
MAX_SPEED = 1e12
MAX_SLOTS = 4096
MAX_MACHINES = 20_000

ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
_ID = re.compile(ID_PATTERN)


def check_id(kind: str, value: str) -> None:
    """Refuse a pool, machine or workflow id that could not stand in a path or a key."""
    if not _ID.fullmatch(value):
        raise InvalidInputError(
            f"{kind} id {quoted(value)} must be 1 to 128 letters, digits, '.', '_' or '-', "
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


def check_labels(owner: str, labels: dict[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise InvalidInputError(f"{owner} has {len(labels)} labels; the limit is {MAX_LABELS}")
    for name, value in labels.items():
        check_text(f"{owner}: label", name)
        check_text(f"{owner}: label value", value)
