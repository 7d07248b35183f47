"""Logs of bounded size."""

import re

from shepherd.config.settings import MiB

JOB_LOG_SIZE = 16 * MiB
JOB_LOG_HEAD = JOB_LOG_SIZE // 2
LONGEST_GAP = 100
_BLOCK = 2**16
_GAP = re.compile(rb"\n\[shepherd\] ([0-9]{1,20}) bytes were left out here\n")


class Log:
    """Keeps the start and the end of what is written, and at most `head + tail` bytes."""

    def __init__(self, head: int = JOB_LOG_HEAD, tail: int = JOB_LOG_HEAD - LONGEST_GAP) -> None:
        self._head_size = head
        self._tail_size = tail
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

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

    def content(self) -> bytes:
        return b"".join([self._head, gap_note(self._dropped) if self._dropped else b"", self._tail])

    def read(self, start: int, size: int) -> tuple[bytes, int]:
        """A piece of what is kept of all that was written after `start` bytes, and where the next starts."""
        if (past_head := start - len(self._head)) < 0:
            piece = self._head[start : start + size]
        elif (at := past_head - self._dropped) < 0:
            return gap_note(-at), start - at
        else:
            piece = self._tail[at : at + size]
        return bytes(piece), start + len(piece)

    def start_of_last(self, lines: int) -> int:
        finder = LineFinder(lines)
        for part, offset in ((self._tail, len(self._head) + self._dropped), (self._head, 0)):
            for stop in range(len(part), 0, -_BLOCK):
                start = max(stop - _BLOCK, 0)
                if (found := finder.look(bytes(part[start:stop]))) is not None:
                    return offset + start + found
        return 0

    def end(self, size: int = 4000) -> str:
        return (self._head[-size:] + self._tail[-size:])[-size:].decode(errors="replace")


def gap_note(size: int) -> bytes:
    return b"\n[shepherd] %d bytes were left out here\n" % size


def read_gap(after_head: bytes) -> tuple[int, int]:
    """Of a log's `content`: how many bytes were left out after its head, and how many it takes to say so."""
    gap = _GAP.match(after_head)
    return (int(gap[1]), gap.end()) if gap else (0, 0)


class LineFinder:
    """Finds where the last `lines` of a text start. It is shown the text's blocks, last first."""

    def __init__(self, lines: int) -> None:
        self._lines = lines
        self._at_end = True

    def look(self, block: bytes) -> int | None:
        if not self._lines:
            return len(block)
        if self._at_end:
            block, self._at_end = block.removesuffix(b"\n"), False
        if (count := block.count(b"\n")) >= self._lines:
            return len(block.rsplit(b"\n", self._lines)[0]) + 1
        self._lines -= count
        return None
