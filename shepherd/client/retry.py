"""How long to pause between tries, and when to give up."""

import random
import re
import time
from email.utils import parsedate_to_datetime

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


class Backoff:
    """The time that one request, or one stretch of a stream, has lost to trouble."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._pause = _FIRST_PAUSE

    def next_pause(self, limit: float, asked: float | None = None) -> float | None:
        """None once `limit` seconds are spent, or would be by the pause that the node `asked` for."""
        left = limit - self.spent
        if left <= 0 or (asked or 0) > left:
            return None
        # Callers that lost the node together should not all come back together.
        pause = min(left, (asked or 0) + self._pause * random.uniform(0.5, 1))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.spent += pause
        return pause


def retry_after(header: str | None) -> float | None:
    """A node writes seconds; a proxy may write a date."""
    if header is None:
        return None
    if re.fullmatch("[0-9]{1,9}", header.strip()):
        return float(header)
    try:
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
