"""When a runner has taken too long, and for what. Times are seconds on a monotonic clock."""

from dataclasses import dataclass
from enum import Enum, auto

from shepherd.sheep.work.window import LONG

TO_HEED_CANCEL = 5.0
TO_START_A_JOB = 60.0
_MISSED_TICK = 1.0


class Lateness(Enum):
    SLOW = auto()
    """The jobs behind this batch should not wait for it."""
    TIMED_OUT = auto()
    DEAF = auto()
    """All its jobs were called off, and it carries on."""
    STUCK = auto()
    """It has jobs, and starts none."""


@dataclass
class Deadlines:
    started_at: float = 0
    cancelled_at: float = 0
    untimed: float = 0
    """How much of the time since `started_at` does not count towards the timeout."""
    _looked_at: float = 0
    _unstarted_since: float | None = None

    def check(self, now: float, timeout: float, *, sent: int, running: int, wanted: int) -> Lateness | None:
        """Call this often. Of the jobs `sent`, some are `running`; of those, some are still `wanted`."""
        was_away, self._looked_at = now - self._looked_at > _MISSED_TICK, now
        if was_away:  # The node itself may have been frozen, and have yet to read what the runner has said.
            self._unstarted_since = None
            return None
        if not running:
            return self._check_between_jobs(now, timeout, sent)
        if not wanted and now - self.cancelled_at > TO_HEED_CANCEL:
            return Lateness.DEAF
        if wanted and now - self.started_at - self.untimed > timeout:
            return Lateness.TIMED_OUT
        return Lateness.SLOW if now - self.started_at > LONG else None

    def _check_between_jobs(self, now: float, timeout: float, sent: int) -> Lateness | None:
        if not sent or self._unstarted_since is None or self._unstarted_since < self.started_at:
            self._unstarted_since = now
        allowed = min(max(timeout, TO_HEED_CANCEL), TO_START_A_JOB)
        return Lateness.STUCK if now - self._unstarted_since > allowed else None
