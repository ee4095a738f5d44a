"""Copies the private Redis's output to its log file, and tells the service's log what matters."""

import contextlib
import logging
import shutil
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import IO

log = logging.getLogger(__name__)

_CUT_SHORT = "Truncating the AOF"
_NEARLY_FULL_BYTES = 2**20


class RedisOutput:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._last_lines: deque[str] = deque(maxlen=3)
        self._reader: threading.Thread | None = None

    def follow(self, server: subprocess.Popen[bytes]) -> None:
        self._last_lines.clear()
        self._reader = threading.Thread(target=self._copy, args=(server.stdout,), daemon=True)
        self._reader.start()

    def last_words(self) -> str:
        """Explain why the server ended, from its last lines of output and the free disk space."""
        if self._reader is not None:
            self._reader.join(1)
        words = f"{' / '.join(self._last_lines)} (see {self._file})"
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self._file.parent).free < _NEARLY_FULL_BYTES:
                return f"the disk that holds {self._file.parent} is full. {words}"
        return words

    def _copy(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                with contextlib.suppress(OSError), self._file.open("ab") as file:
                    file.write(line)
                if text := line.decode(errors="replace").strip():
                    self._last_lines.append(text)
                if _CUT_SHORT in text:
                    log.error(
                        "the private Redis's file ends in the middle of a write, which is dropped. "
                        "After a crash or a full disk, that write was never acknowledged. "
                        "Otherwise the file was cut short and later writes are lost: restore a "
                        f"backup. Redis says: {text}"
                    )
