"""Waiting for a job's end. The commit wakes the waiter, and hands it the job: nobody polls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from shepherd.errors import Unavailable
from shepherd.jobs import Job


class Watchers:
    def __init__(self) -> None:
        self.by_id: dict[str, set[Watch]] = {}
        self.waiting = 0
        self.dismissed = False

    def tell(self, job: Job) -> None:
        for watch in self.by_id.get(job.id, ()):
            watch.tell(job)

    def wake(self, ids: Iterable[str]) -> None:
        """Tell those who watch these groups that they have ended. Jobs' ids among them are passed over."""
        for each in self.by_id.keys() & ids:
            for watch in self.by_id[each] if "/" in each else ():
                watch.wake()

    def dismiss(self) -> None:
        """End all waits, now and later: no more jobs will finish here."""
        self.dismissed = True
        for watches in self.by_id.values():
            for watch in watches:
                watch.wake()


class Watch:
    def __init__(self, watchers: Watchers, job_id: str, find: Callable[..., Awaitable[Job | None]]) -> None:
        self.final: Job | None = None
        """The last end that was told of a job with this id."""
        self._waited: Job | None = None
        self._watchers = watchers
        self._id = job_id
        self._find = find
        self._woken: asyncio.Future[None] | None = None
        self._follower: Callable[[Job | None], None] | None = None

    def __enter__(self) -> Self:
        self._watchers.by_id.setdefault(self._id, set()).add(self)
        return self

    def __exit__(self, *_: object) -> None:
        watches = self._watchers.by_id[self._id]
        watches.remove(self)
        if not watches:
            del self._watchers.by_id[self._id]

    def tell(self, job: Job) -> None:
        self.final = job
        if self._follower is not None or (self._waited is not None and is_end_of(self._waited, self.final)):
            self.wake()

    @contextmanager
    def following(self, follower: Callable[[Job | None], None]) -> Iterator[None]:
        """Count as a waiter. Whenever a wait may be over, `follower` is called with the last end told."""
        self._follower = follower
        self._watchers.waiting += 1
        try:
            yield
        finally:
            self._watchers.waiting -= 1

    async def wait(self, job: Job, seconds: float) -> Job:
        """Return the job when it is final, or as it stands after that long."""
        if job.state.final or not seconds:
            return job
        self._waited = job
        if not is_end_of(job, self.final) and not self._watchers.dismissed:
            loop = asyncio.get_running_loop()
            self._woken = loop.create_future()
            timer = loop.call_later(seconds, self.wake)
            self._watchers.waiting += 1
            try:
                await self._woken
            finally:
                self._watchers.waiting -= 1
                timer.cancel()
        if self.final is not None and is_end_of(job, self.final):
            return self.final
        try:
            now = await self._find(job.id, contents=True)
        except Unavailable:
            return job  # It is committed, and its caller must not take it for refused.
        return now if now is not None and now.key == job.key else job

    def wake(self) -> None:
        if self._follower is not None:
            self._follower(self.final)
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


def is_end_of(job: Job, final: Job | None) -> bool:
    """Late news may be of another job that had this id, or of this one before it was retried."""
    return final is not None and final.key == job.key and (not job.past or job.past[-1] in final.past)
