"""Logs of bounded size."""

import re
from typing import Self

from shepherd.config.settings import MiB

JOB_LOG_SIZE = 16 * MiB
_GAP = re.compile(rb"\n\[shepherd\] ([0-9]{1,20}) bytes were left out here\n")


class Log:
    """Keeps the start and the end of what is written, and at most `head + tail` bytes."""

    def __init__(self, head: int = JOB_LOG_SIZE // 2, tail: int = JOB_LOG_SIZE // 2 - 100) -> None:
        self._head_size = head
        self._tail_size = tail
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    @classmethod
    def restore(cls, content: bytes) -> Self:
        """The job's log that had this `content`."""
        log = cls()
        if gap := _GAP.match(content, log._head_size):
            content, log._dropped = content[: gap.start()] + content[gap.end() :], int(gap[1])
        log.write(content)
        return log

    @property
    def written(self) -> int:
        return len(self._head) + self._dropped + len(self._tail)

    def write(self, data: bytes) -> None:
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_size) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def note(self, line: str) -> None:
        """Add a line of Shepherd's own."""
        self.write(f"[shepherd] {line}\n".encode(errors="replace"))

    def content(self, start: int = 0) -> bytes:
        """What is kept of all that was written after the first `start` bytes."""
        past_head = max(start - len(self._head), 0)
        missed = self._dropped - past_head
        gap = f"\n[shepherd] {missed} bytes were left out here\n" if missed > 0 else ""
        return b"".join([self._head[start:], gap.encode(), self._tail[max(-missed, 0) :]])

    def end(self, size: int = 4000) -> str:
        return (self._head[-size:] + self._tail[-size:])[-size:].decode(errors="replace")
