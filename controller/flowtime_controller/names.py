"""Converts names and numbers between the cluster and the pool."""

import logging
import re
from collections.abc import Mapping

from flowtime_client.registration import digest
from flowtime_core.errors import quoted

log = logging.getLogger(__name__)


def object_name(pool: str, role: str) -> str:
    """Name an object of the pool's own. The chart works the same name out, to give rights to it."""
    plain = re.sub(r"[_.]", "-", pool.lower())
    return f"flowtime-{plain}-{role}" + ("" if plain == pool else f".{digest(pool)}")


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
