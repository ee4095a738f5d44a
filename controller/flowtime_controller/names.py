"""Converts names and numbers between the cluster and the pool."""

import hashlib
import logging
import re
from collections.abc import Mapping

from flowtime_core.errors import quoted
from flowtime_core.limits import MAX_TEXT_LENGTH

log = logging.getLogger(__name__)


def shortened(text: str, length: int = MAX_TEXT_LENGTH) -> str:
    return text if len(text) <= length else _with_digest(text, text, length)


def as_id(text: str, length: int) -> str:
    """Turn a name, which starts with a letter or digit, into an id that no other name gets."""
    plain = re.sub(r"[^A-Za-z0-9._:+=-]", "_", text)
    return shortened(text, length) if plain == text else _with_digest(plain, text, length)


def _with_digest(shown: str, text: str, length: int) -> str:
    return f"{shown[: length - 11]}-{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def object_name(pool: str, role: str) -> str:
    """Name an object of the pool's own. The chart works the same name out, to give rights to it."""
    plain = re.sub(r"[_.]", "-", pool.lower())
    return f"flowtime-{plain}-{role}" + ("" if plain == pool else f".{_digest(pool)}")


def number_in(
    notes: Mapping[str, str], key: str, owner: str, lowest: float, highest: float
) -> float | None:
    """Read a number from a label or an annotation. A wrong one is logged and left out."""
    if key not in notes:
        return None
    try:
        if lowest <= (number := float(notes[key])) <= highest:
            return number
    except ValueError:
        pass
    wrong = f"{key} {quoted(notes[key])}"
    log.warning(
        "%s: %s is not a number from %g to %g, so is left out", owner, wrong, lowest, highest
    )
    return None
