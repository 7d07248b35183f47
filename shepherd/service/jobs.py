"""What can be asked about accepted jobs: their state, their files and their logs."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal

from shepherd.errors import Conflict, NotFound, Unavailable
from shepherd.jobs import File, Job, State, Waiting, quoted
from shepherd.ledger import Ledger
from shepherd.sheep.flock import Flock
from shepherd.storage import Store


class Jobs:
    def __init__(self, ledger: Ledger, store: Store, flock: Flock) -> None:
        self._ledger = ledger
        self._store = store
        self._flock = flock

    async def get(self, job_id: str, wait: float = 0, *, contents: bool = False) -> Job:
        """With `contents`, its files can be read."""
        with self._ledger.watch(job_id) as watch:
            return await watch.wait(_found(await self._ledger.find(job_id, contents=contents), job_id), wait)

    async def newest(
        self, limit: int, state: State | None, model: str | None, version: str | None, cursor: str | None
    ) -> tuple[list[Job], str | None]:
        """A page of jobs, and the cursor of the next page if there is one."""
        jobs = await self._ledger.newest(limit + 1, state, model, version, cursor)
        return jobs[:limit], jobs[limit - 1].key if len(jobs) > limit else None

    def waiting(self, job: Job) -> Waiting | None:
        return self._flock.dispatcher.waiting(job) if job.state is State.QUEUED else None

    async def file(self, job_id: str, role: Literal["input", "output"], name: str) -> File:
        job = await self.get(job_id, contents=True)
        files = job.inputs if role == "input" else job.outputs
        for file in files:
            if file.name == name:
                return file
        known = ", ".join(quoted(file.name) for file in files[:30]) or f"none, and is {job.state}"
        raise NotFound(f"Job `{job_id}` has no {role} {quoted(name)}; it has {known}.", code="unknown_file")

    async def read(self, file: File, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        stop = file.size if stop is None else stop
        if file.key is None or file.data is not None:
            yield (file.data or b"")[start:stop]
        elif start < stop:
            chunks = self._store.read(file.key, start, stop)
            try:
                async for chunk in chunks:
                    yield chunk
            finally:
                await chunks.aclose()

    async def log(self, job_id: str) -> bytes:
        """What the job has printed so far."""
        job = await self.get(job_id, contents=True)
        if job.state is State.RUNNING:
            if (live := self._flock.live_log(job)) is not None:
                return live
            job = await self.get(job_id, contents=True)  # It may have finished in between.
        return b"".join([chunk async for chunk in self.read(job.log)]) if job.log else b""

    async def delete(self, job_id: str) -> None:
        job = _found(await self._ledger.delete_if_final(job_id), job_id)
        if not job.state.final:
            raise Conflict(
                f"Job `{job_id}` is {job.state}; only a finished job can be deleted.", code="not_final"
            )
        with suppress(Unavailable):  # No row names the files now, so the sweeper will have them.
            await self._store.delete(job.key)


def _found(job: Job | None, job_id: str) -> Job:
    if job is None:
        raise NotFound(
            f"There is no job `{job_id}`. `GET /v1/jobs` lists those there are.", code="unknown_job"
        )
    return job
