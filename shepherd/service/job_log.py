"""Writes how jobs end to the node's log: up to a rate, and at debug level all of them."""

import asyncio
import logging

from shepherd.jobs import Job

logger = logging.getLogger(__name__)

MOST_LINES = 50
"""In one period. A version that does not load can fail a million queued jobs at once."""
_LONGEST_CAUSE = 300


class JobLog:
    def __init__(self, period: float = 10) -> None:
        # Apart, so that no number of good jobs hides a failure.
        self._failures = _RateLimit(period, "%d more jobs failed within %g s. `shepherd jobs` lists them.")
        self._others = _RateLimit(period, "%d more jobs were done or cancelled within %g s.")

    def ended(self, jobs: list[Job]) -> None:
        failed = len([job for job in jobs if job.failure])
        left = {True: self._failures.take(failed), False: self._others.take(len(jobs) - failed)}
        if any(left.values()) or logger.isEnabledFor(logging.DEBUG):
            for job in jobs:
                if left[has_failed := job.failure is not None]:
                    left[has_failed] -= 1
                    _write(logging.INFO, job)
                elif logger.isEnabledFor(logging.DEBUG):
                    _write(logging.DEBUG, job)


class _RateLimit:
    def __init__(self, period: float, summary: str) -> None:
        self._period = period
        self._summary = summary
        self._asked = 0

    def take(self, lines: int) -> int:
        """How many of them may be written."""
        if lines and not self._asked:
            asyncio.get_running_loop().call_later(self._period, self._renew)
        left, self._asked = max(MOST_LINES - self._asked, 0), self._asked + lines
        return min(lines, left)

    def _renew(self) -> None:
        refused, self._asked = self._asked - MOST_LINES, 0
        if refused > 0:
            logger.info(self._summary, refused, self._period)


def _write(level: int, job: Job) -> None:
    target = job.target
    about = {"job": job.id, "model": target.model, "version": target.version, "state": job.state}
    if job.sheep is not None:
        about["sheep"] = job.sheep
    if job.failure is None:
        logger.log(level, "Job %s of %s is %s.", job.id, target, job.state, extra=about)
    else:
        about["kind"] = kind = job.failure.kind
        cause = job.failure.message[:_LONGEST_CAUSE].partition("\n")[0]
        logger.log(level, "Job %s of %s failed (%s): %s", job.id, target, kind, cause, extra=about)
