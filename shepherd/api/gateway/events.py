"""Passes on a server's events whole, so that one of Shepherd's can follow, and keeps the last one back."""

import re

from shepherd.config.settings import MiB

MOST_HELD = 4 * MiB
_LAST = (
    rb"(?:message_stop|response\.(?:completed|incomplete|failed)|image_\w+\.completed"
    rb"|transcript\.text\.done|speech\.audio\.done)"
)
_FINAL = re.compile(
    rb'^(?:data: ?(?:\[DONE\]|\{"type": ?"%s")|event: ?%s\r?$)' % (_LAST, _LAST), re.MULTILINE
)


class Events:
    """A client takes the last event for success, so that may go out only once the job is committed."""

    def __init__(self) -> None:
        self.held = bytearray()
        self.takes_comments = True
        """Not within an event; nor after one with an id, where a comment breaks OpenAI's client."""
        self.cut = False
        """What has gone out ends within an event, which was too large to hold."""
        self._final = False

    def feed(self, piece: bytes) -> bytes:
        """What may go out now."""
        held, seen = self.held, len(self.held)
        held += piece
        end = 0 if self._final else _boundary(held, max(seen - 2, 0), len(held))
        if end and (final := _FINAL.search(held, 0, end)):
            self._final, end = True, _boundary(held, 0, final.start())
        if end:
            self.cut = False
        if len(held) - end > MOST_HELD:
            self.cut, self.takes_comments, end = True, False, len(held) - 1
        ready = bytes(held[:end])
        del held[:end]
        if ready.startswith(b"id:") or b"\nid:" in ready:
            self.takes_comments = False
        return ready


def _boundary(text: bytearray, start: int, stop: int) -> int:
    """Where the last whole event ends, or 0."""
    ends = [at + len(gap) for gap in (b"\n\n", b"\n\r\n") if (at := text.rfind(gap, start, stop)) >= 0]
    return max(ends, default=0)
