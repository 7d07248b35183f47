"""Sends what a runner prints to the sheep's log and to its jobs' own, with its secrets hidden."""

import copy
from collections.abc import Callable

from shepherd.config.settings import KiB
from shepherd.runner.protocol import clean
from shepherd.sheep.live import Live
from shepherd.sheep.logs import Log
from shepherd.sheep.runners.secrets import Mask

_TAIL = 4 * KiB


class Transcript:
    def __init__(self, sheep_log: Log, live: Callable[[int], Live | None]) -> None:
        self.batch: list[int] = []
        """The jobs whose log gets what is printed with no job's name on it."""
        self.tail = b""
        """The end of that, for an error to show."""
        self.mask: Mask | None = None
        self._job_masks: dict[int, Mask] = {}
        """By ticket. A mask holds back what may be the start of a secret, so each stream needs its own."""
        self._sheep_log = sheep_log
        self._live = live

    def write(self, data: bytes, ticket: int | None = None) -> None:
        """With a ticket, it is that job's alone, or no job's if that one is not running."""
        if (mask := self.mask) is not None:
            if ticket is not None:
                ticket = ticket if self._live(ticket) else 0
                if ticket not in self._job_masks:
                    self._job_masks[ticket] = copy.copy(mask)
                    self._job_masks[ticket].flush()
                mask = self._job_masks[ticket]
            data = mask.feed(data)
        self._show(data, ticket)

    def note(self, line: str) -> None:
        """Add a line of Shepherd's own."""
        fresh_line = "" if self.tail[-1:] in (b"", b"\n") else "\n"
        self.write(f"{fresh_line}[shepherd] {line}\n".encode(errors="replace"))

    def flush(self, ticket: int | None = None) -> None:
        """Show what is held back of that job's text, or of the text with no name on it."""
        if mask := self.mask if ticket is None else self._job_masks.pop(ticket, None):
            self._show(mask.flush(), ticket)

    def flush_all(self) -> None:
        for ticket in (None, *self._job_masks):
            self.flush(ticket)

    def last_words(self) -> str:
        return clean(self.tail.decode(errors="replace"))

    def _show(self, data: bytes, ticket: int | None) -> None:
        if not data:
            return
        self._sheep_log.write(data)
        if ticket is None:
            self.tail = (self.tail + data[-_TAIL:])[-_TAIL:]
        if lives := list(filter(None, map(self._live, self.batch if ticket is None else [ticket]))):
            log = lives[0].log or Log()
            log.write(data)
            for live in lives:
                live.log = log
