"""The node's time of day, which never steps back.

Jobs carry their times into the ledger, where they outlast the process and meet those of other nodes, so the
monotonic clock alone cannot measure how long one has waited. This clock advances with the monotonic one. It
follows the system's clock forward at once; when that is behind, it runs a little slower until the two meet.
"""

import logging
import time
from typing import NamedTuple, NoReturn

logger = logging.getLogger(__name__)

_SLOWER = 0.99
_IN_STEP = 0.05
_WORTH_A_WARNING = 60.0
MOST_AHEAD = 86400.0
"""A stored time that is further ahead is taken for the work of a clock that was wrong."""


class Course(NamedTuple):
    """The clock read `time` when the monotonic one read `at`, and goes on at `rate`."""

    time: float
    at: float
    rate: float = 1

    def adjusted(self, wall: float, at: float) -> "Course":
        own = self.time + (at - self.at) * self.rate
        return Course(max(own, wall), at, _SLOWER if own > wall + _IN_STEP else 1)


_course = Course(time.time(), time.monotonic())


def now() -> float:
    began, at, rate = _course
    return began + (time.monotonic() - at) * rate


def not_before(moment: float) -> None:
    """Go on from a time that an earlier run has stored."""
    if moment <= time.time() + MOST_AHEAD:
        _adjust(max(moment, time.time()))


async def keep_adjusting() -> NoReturn:
    import asyncio  # The client imports this module, and must start quickly.

    warned = False
    while True:
        _adjust(time.time())
        behind = now() - time.time()
        if behind > _WORTH_A_WARNING and not warned:
            logger.warning(
                "The system's clock has gone back %.0f s. Jobs' times go on from where they were, until it "
                "has caught up.",
                behind,
            )
        warned = behind > _WORTH_A_WARNING
        await asyncio.sleep(1)


def _adjust(wall: float) -> None:
    global _course
    _course = _course.adjusted(wall, time.monotonic())
