"""Logs of bounded size."""

from shepherd.config.settings import MiB

JOB_LOG_SIZE = 16 * MiB


class Log:
    """Keeps the start and the end of what is written, and at most `head + tail` bytes."""

    def __init__(self, head: int = JOB_LOG_SIZE // 2, tail: int = JOB_LOG_SIZE // 2 - 100) -> None:
        self._head_size = head
        self._tail_size = tail
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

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

    def content(self) -> bytes:
        gap = f"\n[shepherd] {self._dropped} bytes were left out here\n" if self._dropped else ""
        return b"".join([self._head, gap.encode(), self._tail])

    def end(self, size: int = 4000) -> str:
        return (self._head[-size:] + self._tail[-size:])[-size:].decode(errors="replace")
