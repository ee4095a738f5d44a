"""Notices when the host's clock jumps, so that nothing is deleted by a time that proves wrong."""

import logging
import time

from flowtime_core.commands.transaction import Transaction
from flowtime_core.state.events import Rewound
from flowtime_core.state.rewind import TOLERANCE

log = logging.getLogger(__name__)

DOUBT_SECONDS = 3600.0


class ClockWatch:
    """Compares the host's clock with the monotonic one, which cannot be set."""

    def __init__(self) -> None:
        self._trusted_offset = time.time() - time.monotonic()
        self._doubted_until: float | None = None

    def doubtful_lead(self) -> float:
        """Return the seconds by which the clock jumped ahead, or 0 once that is an hour old."""
        steady = time.monotonic()
        lead = time.time() - steady - self._trusted_offset
        if lead > TOLERANCE:
            if self._doubted_until is None:
                self._doubted_until = steady + DOUBT_SECONDS
                log.warning(
                    f"the host's clock jumped {lead:,.0f} s ahead; nothing is deleted by the new "
                    f"time until it has held for {DOUBT_SECONDS:,.0f} s"
                )
            if steady < self._doubted_until:
                return lead
        self._trusted_offset += lead
        self._doubted_until = None
        return 0.0


def log_rewinding(transaction: Transaction) -> None:
    if type(transaction.events[0]) is Rewound:
        log.warning(
            f"the pool was over {TOLERANCE:g} s ahead of the host's clock, and has been set back "
            "to it: a clock was wrong at an earlier write, or is wrong now",
            extra={"pool": transaction.pool.name},
        )
