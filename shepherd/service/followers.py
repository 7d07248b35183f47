"""Keeps those who follow a job up to date with its state and its present run. News is pushed to them."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import NoReturn

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import File, Job, State, Waiting
from shepherd.ledger import Ledger
from shepherd.ledger.lookup import Standing
from shepherd.ledger.watch import is_end_of
from shepherd.service.admission import Admission
from shepherd.service.node_calls import NodeCalls
from shepherd.service.remote_runs import PACE, RemoteRuns
from shepherd.sheep.live import Live, LiveJobs
from shepherd.signals import wait_at_most

_EVERY = 1.0


class Follower:
    """One reader's view of a job. What is heard before `begin` counts, so no news can be missed."""

    job: Job

    def __init__(self, moved: Callable[["Follower"], None], check_open: Callable[[], None]) -> None:
        self.live: Live | None = None
        """Of the job's present run, or of the one in which it was cancelled."""
        self.begun = False
        self.alert: Callable[[], None] | None = None
        """Called on news that comes while the reader is busy."""
        self.remote = ExitStack()
        """Holds its place among those who listen to a run on another node."""
        self._moved = moved
        self._check_open = check_open
        self._running: Job | None = None
        self._final: Job | None = None
        self._deleted = False
        self._stale = False
        self._woken: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, job: Job) -> None:
        self.job, self.begun = self._running or job.without_contents(), True
        if job.state.final:
            self.saw(job)
        else:
            self._moved(self)
            self.ended(self._final)
        self._running = self._final = None

    def close(self) -> None:
        self.remote.close()
        if self._timer is not None:
            self._timer.cancel()

    async def changed(self, until: float | None = None) -> None:
        """Wait until there may be news, or at most `until` that time on the loop's clock, which never gets
        earlier. Raises `Unavailable` if the node stops before the job."""
        if not self._stale:
            self._check_open()
            loop = asyncio.get_running_loop()
            if until is not None and self._timer is None:
                self._timer = loop.call_at(until, self._ring)
            self._woken = loop.create_future()
            await self._woken
        self._stale = False
        if self._deleted:
            raise NotFound(f"Job `{self.job.id}` has been deleted.", code="unknown_job")

    def wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)
        else:
            self._stale = True
            if self.alert is not None:
                self.alert()

    def heard(self, job: Job, live: Live | None) -> None:
        """From the sheep that runs it, on this node."""
        if job.state is not State.RUNNING:
            return
        if not self.begun:
            self._running, self.live = job, live
        elif job is self.job:
            self.live = live
            self.wake()
        elif not self.job.state.final:
            self.job, self.live = job, live
            self.remote.close()
            self.wake()

    def copied(self, live: Live) -> None:
        """From another node."""
        self.live = live
        self.wake()

    def ended(self, final: Job | None) -> None:
        if not self.begun:
            self._final = final
            return
        if self.job.state.final:  # Other nodes' news comes again every second.
            return
        if is_end_of(self.job, final):
            self.saw(final)
        self.wake()

    def saw(self, job: Job | None) -> None:
        """From the ledger."""
        if job is None or job.key != self.job.key:
            self._deleted = True
        else:
            if job.state not in (State.RUNNING, State.CANCELLED) or job.token != self.job.token:
                self.live = None
            if not job.state.final:
                job = job.without_contents()
            self.job = job._replace(log=job.log and _light(job.log), records=tuple(map(_light, job.records)))
            self._moved(self)
        self.wake()

    def _ring(self) -> None:
        self._timer = None
        self.wake()


def _light(file: File) -> File:
    """A slow reader must not keep in memory what is in the store."""
    return file._replace(data=None) if file.key else file


class Followers:
    def __init__(
        self,
        ledger: Ledger,
        live_jobs: LiveJobs,
        remote_runs: RemoteRuns,
        node_calls: NodeCalls,
        admission: Admission,
        waiting: Callable[[Job], Waiting],
    ) -> None:
        self._ledger = ledger
        self._live_jobs = live_jobs
        self._remote_runs = remote_runs
        self._node_calls = node_calls
        self._admission = admission
        self._waiting = waiting
        self._by_key: dict[str, set[Follower]] = {}
        self._joined: set[str] = set()
        """The keys of the jobs that have changed for some of their followers since the last look."""
        self._reasons: dict[str, Waiting] = {}
        self._queue: object = None
        """As it was when the queued jobs were last looked up."""

    @contextmanager
    def follow(self, job_id: str, key: str, *, refusable: bool = True) -> Iterator[Follower]:
        """It counts as a waiter. Read or submit the job inside the block, and then `begin`."""
        if refusable:
            self._admission.check_waiter()
        follower = Follower(self._moved, self._check_open)
        with (
            self._ledger.watch(job_id) as watch,
            watch.following(follower.ended),
            self._live_jobs.listen(key, follower.heard),
        ):
            self._by_key.setdefault(key, set()).add(follower)
            try:
                yield follower
            finally:
                follower.close()
                self._by_key[key].remove(follower)
                if not self._by_key[key]:
                    del self._by_key[key]

    @contextmanager
    def counted(self, *, refusable: bool) -> Iterator[None]:
        """Count as a waiter, who reads what a job has said, but waits for nothing."""
        if refusable:
            self._admission.check_waiter()
        self._ledger.watchers.waiting += 1
        try:
            yield
        finally:
            self._ledger.watchers.waiting -= 1

    async def keep(self) -> NoReturn:
        """Nobody tells of a job that starts elsewhere, goes back to the queue, or waits for a new reason.

        So all followed jobs are looked up together, each once, and queued ones only if the queue has changed.
        """
        moved = self._ledger.cluster.queue_moved
        while True:
            await wait_at_most(moved, _EVERY)
            if moved.is_set():
                self._queue = None
                moved.clear()
            began = time.monotonic()
            with suppress(Unavailable):
                await self._look_up()
            self._explain()
            await asyncio.sleep(min(max(PACE, 10 * (time.monotonic() - began)), _EVERY))

    def _jobs(self, mixed: Collection[str] = ()) -> Iterator[Job]:
        """Each unfinished one, once; but those whose followers may disagree, as each has it."""
        for key, followers in self._by_key.items():
            jobs = (each.job for each in followers if each.begun and not each.job.state.final)
            yield from {Standing.of(job): job for job in jobs}.values() if key in mixed else islice(jobs, 1)

    async def _look_up(self) -> None:
        queue = (self._ledger.backlog, self._ledger.writer.lines.blocked.copy())
        is_due, joined, self._joined = queue != self._queue, self._joined, set()
        self._queue = None  # Until all is read.
        jobs = [
            job for job in self._jobs(joined) if is_due or job.state is State.RUNNING or job.key in joined
        ]
        standings = await self._ledger.standings([job.key for job in jobs]) if jobs else {}
        for key, job in {job.key: job for job in jobs if standings.get(job.key) != Standing.of(job)}.items():
            before = {each: each.job for each in self._by_key.get(key, ()) if each.begun}
            now = await self._ledger.find(job.id, contents=True)
            for follower in self._by_key.get(key, ()):
                knew = before.get(follower)
                if knew is not None and knew is follower.job and not knew.state.final:  # Or it knows better.
                    follower.saw(now)
        self._queue = queue

    def _explain(self) -> None:
        reasons = {job.key: self._waiting(job) for job in self._jobs() if job.state is State.QUEUED}
        for key, reason in reasons.items():
            if reason != self._reasons.get(key):
                for follower in self._by_key[key]:
                    follower.wake()
        self._reasons = reasons

    def _moved(self, follower: Follower) -> None:
        job = follower.job
        follower.remote.close()
        if job.state is State.QUEUED or len(self._by_key.get(job.key, ())) > 1:
            self._joined.add(job.key)
        if job.state is State.RUNNING and self._node_calls.is_here(job.node):
            follower.live = self._live_jobs.lives.get(job.token)
        elif job.state is State.RUNNING:
            follower.remote.enter_context(self._remote_runs.listen(job, follower.copied))
        elif job.state is State.QUEUED and self._ledger.shared:
            self._ledger.cluster.queue_moved.set()  # Another node may have taken it since it was read.

    def _check_open(self) -> None:
        if self._ledger.watchers.dismissed:
            self._admission.check_open()
