"""Keeps those who follow a job up to date with its state and its present run. News is pushed to them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger import Ledger
from shepherd.service.admission import Admission
from shepherd.sheep.live import Live, LiveJobs

_EVERY = 1.0


class Follower:
    """One reader's view of a job. What is heard before `begin` counts, so no news can be missed."""

    job: Job

    def __init__(self, check_open: Callable[[], None], alert: Callable[[], None] | None) -> None:
        self.live: Live | None = None
        """Of the job's present run, or of the one in which it ended."""
        self.begun = False
        self._check_open = check_open
        self._alert = alert
        self._running: Job | None = None
        self._final: Job | None = None
        self._deleted = False
        self._stale = False
        self._woken: asyncio.Future[None] | None = None

    def begin(self, job: Job) -> None:
        self.job, self.begun = self._running or job, True
        self.ended(job if job.state.final else self._final)

    async def changed(self) -> None:
        """Wait until there may be news. Raises `Unavailable` if the node stops before the job."""
        if not self._stale:
            self._check_open()
            self._woken = asyncio.get_running_loop().create_future()
            await self._woken
        self._stale = False
        if self._deleted:
            raise NotFound(f"Job `{self.job.id}` has been deleted.", code="unknown_job")

    def wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)
        else:
            self._stale = True
            if self._alert is not None:
                self._alert()

    def heard(self, job: Job, live: Live | None) -> None:
        """From the sheep that runs it."""
        if not self.begun:
            self._running, self.live = job, live
        elif not self.job.state.final and job.state is State.RUNNING:
            self.job, self.live = job, live
            self.wake()

    def ended(self, final: Job | None) -> None:
        """Late news may be of another job that had this id, or of this one before it was retried."""
        if not self.begun:
            self._final = final
            return
        job = self.job
        if final is not None and final.key == job.key and (not job.past or job.past[-1] in final.past):
            self.saw(final)
        self.wake()

    def saw(self, job: Job | None) -> None:
        """From the ledger."""
        if job is None or job.key != self.job.key:
            self._deleted = True
        else:
            if job.state is State.QUEUED or job.token != self.job.token:
                self.live = None
            self.job = job
        self.wake()


class Followers:
    def __init__(self, ledger: Ledger, live_jobs: LiveJobs, admission: Admission) -> None:
        self._ledger = ledger
        self._live_jobs = live_jobs
        self._admission = admission
        self._all: set[Follower] = set()

    @contextmanager
    def follow(self, job_id: str, key: str, alert: Callable[[], None] | None = None) -> Iterator[Follower]:
        """It counts as a waiter. `alert` is called on news that comes while the reader is busy."""
        self._admission.check_waiter()
        follower = Follower(self._check_open, alert)
        with (
            self._ledger.watch(job_id) as watch,
            watch.following(follower.ended),
            self._live_jobs.listen(key, follower.heard),
        ):
            self._all.add(follower)
            try:
                yield follower
            finally:
                self._all.remove(follower)

    async def keep(self) -> NoReturn:
        """Nothing tells of a job that goes back to the queue."""
        while True:
            await asyncio.sleep(_EVERY)
            jobs = {each: each.job for each in self._all if each.begun and each.job.state is State.RUNNING}
            with suppress(Unavailable):
                tokens = await self._ledger.holding_tokens([job.key for job in jobs.values()]) if jobs else {}
                for follower, job in jobs.items():
                    if tokens.get(job.key) != job.token:
                        now = await self._ledger.find(job.id, contents=True)
                        if follower.job is job:
                            follower.saw(now)

    def _check_open(self) -> None:
        if self._ledger.watchers.dismissed:
            self._admission.check_open()
