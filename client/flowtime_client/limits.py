"""The service's limits that the client and the API's bodies need. Tests compare with the core's."""

import re

from flowtime_client.errors import InvalidInputError, quoted

MAX_TEXT_LENGTH = 256  # of a task's id or type
MAX_ATTEMPTS = 1000
MAX_RUNNING = 10**9
MAX_RUNTIME = 1e15
MAX_BYTES = 1e18
MAX_DETAIL_BYTES = 1024
MIN_PRIORITY, MAX_PRIORITY = -(2**31), 2**31 - 1
MIN_SPEED, MAX_SPEED = 1e-6, 1e12
MAX_SLOTS = 4096
WORKFLOW_ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:+@=-]{0,127}"

_PUNCTUATION = {"pool": "._-", "machine": "._-", "workflow": "._-:+@="}


def fit_detail(text: str) -> str:
    """Cut the text to what a report's `detail` may hold."""
    return text.encode(errors="replace")[:MAX_DETAIL_BYTES].decode(errors="ignore")


def check_id(kind: str, value: str) -> None:
    """Refuse a bad id. Escaping is not enough, as servers unescape a slash before they route."""
    signs = _PUNCTUATION[kind]
    if not re.fullmatch(f"[A-Za-z0-9][A-Za-z0-9{re.escape(signs)}]{{0,127}}", value):
        raise InvalidInputError(
            f"{kind} id {quoted(value)} must be 1 to 128 letters, digits, "
            f"{', '.join(map(repr, signs[:-1]))} or {signs[-1]!r}, "
            "and start with a letter or a digit",
            code="invalid_id",
        )
