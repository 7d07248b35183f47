"""Waiting for a job's end. The commit wakes the waiter, and hands it the job: nobody polls."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

from shepherd.jobs import Job


class Watchers:
    def __init__(self) -> None:
        self.by_id: dict[str, set[Watch]] = {}
        self.dismissed = False

    def tell(self, job: Job) -> None:
        for watch in self.by_id.get(job.id, ()):
            watch.final = job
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
        self._watchers = watchers
        self._id = job_id
        self._find = find
        self._woken: asyncio.Future[None] | None = None

    def __enter__(self) -> Self:
        self._watchers.by_id.setdefault(self._id, set()).add(self)
        return self

    def __exit__(self, *_: object) -> None:
        watches = self._watchers.by_id[self._id]
        watches.remove(self)
        if not watches:
            del self._watchers.by_id[self._id]

    async def wait(self, job: Job, seconds: float) -> Job:
        """Return the job when it is final, or as it stands after that long."""
        if job.state.final or not seconds:
            return job
        if (self.final is None or self.final.key != job.key) and not self._watchers.dismissed:
            loop = asyncio.get_running_loop()
            self._woken = loop.create_future()
            timer = loop.call_later(seconds, self.wake)
            try:
                await self._woken
            finally:
                timer.cancel()
        if self.final is not None and self.final.key == job.key:
            return self.final
        return await self._find(job.id, contents=True) or job

    def wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)
