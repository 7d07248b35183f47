"""Decides when a canary has shown itself to be worse than the stable version."""

from collections import deque

from shepherd.jobs import FailureKind, Job, State
from shepherd.ledger import Alias

FEWEST_JOBS = 20
MARGIN = 20
"""Percentage points."""
RECENT_JOBS = 200


class Tally:
    """The latest outcomes on each side, so that a canary that goes bad late is not saved by its past."""

    def __init__(self, alias: Alias) -> None:
        self.alias = alias
        self._stable: deque[bool] = deque(maxlen=RECENT_JOBS)
        self._canary: deque[bool] = deque(maxlen=RECENT_JOBS)

    def add(self, job: Job) -> str | None:
        """Count a finished job that came by the alias. Return the reason to withdraw, if there is one now."""
        kind = job.failure and job.failure.kind
        if self.alias.canary is None or job.state is State.CANCELLED or kind is FailureKind.INPUT:
            return None
        if job.target == self.alias.canary.target:
            self._canary.append(kind is not None)
        elif job.target.version == self.alias.stable.version:
            self._stable.append(kind is not None)

        failed, ran = sum(self._canary), len(self._canary)
        stable_failed, stable_ran = sum(self._stable), len(self._stable) or 1
        if ran < FEWEST_JOBS or 100 * (failed * stable_ran - stable_failed * ran) < MARGIN * ran * stable_ran:
            return None
        return (
            f"{failed} of its last {ran} jobs failed, against {stable_failed} of {len(self._stable)} "
            f"on {self.alias.stable}."
        )
