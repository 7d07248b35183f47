"""Writes how jobs end to the node's log: each failure, up to a rate, and at debug level each end."""

import asyncio
import logging

from shepherd.jobs import Job

logger = logging.getLogger(__name__)

MOST_FAILURES = 50
"""In one period. A version that does not load can fail a million queued jobs at once."""
_LONGEST_CAUSE = 300


class JobLog:
    def __init__(self, period: float = 10) -> None:
        self._period = period
        self._failures = 0

    def ended(self, job: Job) -> None:
        if job.failure is not None and self._may_tell():
            _write(logging.INFO, job)
        elif logger.isEnabledFor(logging.DEBUG):
            _write(logging.DEBUG, job)

    def _may_tell(self) -> bool:
        if not self._failures:
            asyncio.get_running_loop().call_later(self._period, self._end_period)
        self._failures += 1
        return self._failures <= MOST_FAILURES

    def _end_period(self) -> None:
        untold, self._failures = self._failures - MOST_FAILURES, 0
        if untold > 0:
            logger.info(
                "%d more jobs failed within %g s. `GET /v1/jobs?state=failed` lists them.",
                untold,
                self._period,
            )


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
