"""Shows that the planner's first compilation, which takes a minute, is getting on."""

import logging
import time

_EVERY = 5.0  # seconds

_log = logging.getLogger(__name__)


def report_progress() -> None:
    """Begin once the planner says that it compiles, since most commands never import numba."""
    logging.getLogger("flowtime_planner.tables.compiler").addFilter(_follow_numba)


def _follow_numba(announcement: logging.LogRecord) -> bool:
    from numba.core import event

    class Progress(event.Listener):  # type: ignore[misc]
        began = said = time.monotonic()
        functions = 0

        def on_start(self, compilation: object) -> None:
            pass

        def on_end(self, compilation: object) -> None:
            self.functions += 1
            if (now := time.monotonic()) - self.said >= _EVERY:
                self.said = now
                _log.warning(
                    "Flowtime is compiling its planner: %d functions in %.0f s so far.",
                    *(self.functions, now - self.began),
                )

    event.register("numba:compile", Progress())
    return True
