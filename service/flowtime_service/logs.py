"""Logs on standard error: one JSON object a line, or plain text on a terminal.

A line includes the fields given as `extra`, and the id of the current request.
"""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from flowtime_service.settings import ServerSettings

request_id: ContextVar[str] = ContextVar("request_id", default="")

_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields = {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}
    if current := request_id.get():
        fields["request_id"] = current
    return fields


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value!r}" for name, value in _fields(record).items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {record.message}{fields}"


def configure_logging(settings: ServerSettings) -> None:
    style = settings.log_format
    as_text = sys.stderr.isatty() if style == "auto" else style == "text"
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("flowtime_service").setLevel(settings.log_level.upper())
    logging.getLogger("flowtime_service.audit").setLevel(logging.INFO)  # at every log level
    logging.captureWarnings(True)
