"""What a serving process sets up for itself: its log, and its limit on open files."""

import io
import json
import logging
import os
import resource
import sys
from contextlib import suppress
from typing import Any, TextIO

from shepherd.api.connections import most_connections
from shepherd.cli.terminal import escape_controls
from shepherd.documents import timestamp
from shepherd.sheep.launchers.guard_process import LOG_FORMAT

logger = logging.getLogger(__name__)

_OPEN_FILES = 2**17
"""Not the hard limit, which may be a billion: runners inherit this, and some programs close every number."""
_BUILT_IN = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}


class LogFormatter(logging.Formatter):
    """Only a record starts at the margin, so a caller's or a model's text cannot pass for one."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record)).replace("\n", "\n  | ")


class JsonFormatter(logging.Formatter):
    """One object a line, in ASCII. What a record was given as `extra`, such as `job`, becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for name, value in vars(record).items():
            if name not in _BUILT_IN:
                line.setdefault(name, value)
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _LinesAsJson(io.TextIOBase):
    """Takes the place of standard error, so that what is printed there without `logging` is JSON too."""

    encoding = "utf-8"

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._begun = ""

    def write(self, text: str) -> int:
        lines, _, self._begun = (self._begun + text).rpartition("\n")
        if lines:
            level = logging.ERROR if lines.startswith("Error") else logging.INFO
            record = logging.LogRecord("stderr", level, "", 0, lines, None, None)
            self._stream.write(f"{JsonFormatter().format(record)}\n")
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()


def start_logging(level: str, format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if format == "json" else LogFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("shepherd").setLevel(level.upper())
    if format == "json":
        sys.stderr = _LinesAsJson(sys.stderr)
        sys.excepthook = _log_bug
        os.environ[LOG_FORMAT] = format


def _log_bug(*raised: Any) -> None:
    logger.critical("The node ends on an error that it did not expect.", exc_info=raised)


def make_room_for(waiters: int) -> None:
    """Each waiter holds a connection, and most systems start a process with 1024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, _OPEN_FILES, 2 * waiters)
    with suppress(ValueError, OSError):  # The warning below says all that matters.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )
    if (room := most_connections()) <= waiters:
        logger.warning(
            "The limit on open files leaves room for %d connections, and `limits.waiters` is %d. "
            "Raise the hard limit (`ulimit -Hn`, or systemd's `LimitNOFILE`) to %d.",
            room,
            waiters,
            2 * waiters,
        )
