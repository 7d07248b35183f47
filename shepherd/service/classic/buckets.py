"""Keeps each classic job's bucket in step with the ledger, which stays the only truth."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakValueDictionary

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import Job
from shepherd.ledger import Ledger, Notice, NoticeKind
from shepherd.service.classic.status import status_document
from shepherd.service.jobs import Jobs
from shepherd.service.outbox import Sender
from shepherd.service.uploads import MOST_INPUTS, Part
from shepherd.sheep.folders import content_type

if TYPE_CHECKING:
    from shepherd.storage.classic import Bucket

logger = logging.getLogger(__name__)

STATUS = "job_status.json"
_LOOK_EVERY = 0.5


class Locks:
    """One for each id that is in use."""

    def __init__(self) -> None:
        self._held = WeakValueDictionary[str, asyncio.Lock]()

    def __call__(self, job_id: str) -> asyncio.Lock:
        return self._held.setdefault(job_id, asyncio.Lock())


class Buckets:
    def __init__(self, bucket: "Bucket", ledger: Ledger, jobs: Jobs) -> None:
        self.named = bucket.in_bucket
        self.writing = Locks()
        self._ledger = ledger
        self._jobs = jobs

    async def keep_writing_back(self) -> NoReturn:
        await Sender(self._ledger, NoticeKind.WRITE_BACK, self._write_back).run()

    async def keep_showing_starts(self, running: Callable[[], Iterable[Job]]) -> NoReturn:
        """By looking, so that no job's path pays for it. A quick job goes from `queued` to its end."""
        seen: set[tuple[str, str | None]] = set()
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            before, seen = seen, {(job.id, job.token) for job in running() if job.options.write_back}
            for job_id in {job_id for job_id, _ in before ^ seen}:
                with suppress(Unavailable):
                    if (job := await self._ledger.find(job_id)) and not job.state.final:
                        await self.update(job_id)

    async def inputs(self, job_id: str) -> AsyncIterator[Part]:
        """What the client has put in `inputs/`."""
        bucket = self.named(job_id)
        for name, size in (await bucket.files("inputs", MOST_INPUTS + 1)).items():
            async with aclosing(bucket.read(f"inputs/{name}", 0, size)) as chunks:
                yield Part(name, content_type(name), chunks, size)

    async def clear(self, job_id: str, earlier: Job | None) -> None:
        """Remove what a client could take for the end of the next run. Hold `writing` meanwhile."""
        await self.named(job_id).remove([STATUS])
        if earlier is not None and earlier.outputs:
            await self.named(job_id).remove([f"outputs/{file.name}" for file in earlier.outputs])

    async def update(self, job_id: str) -> None:
        """Write the job as it is, until that stays true: this may overwrite another node's later news."""
        written = None
        async with self.writing(job_id):
            while (job := await self._ledger.find(job_id, contents=True)) and job.options.write_back:
                status = status_document(job)
                if status == written:
                    return
                try:
                    await self._write(job, json.dumps(status).encode())
                except NotFound as error:  # Its client has removed the bucket, or the job.
                    logger.info("Job %s is not written back. %s", job_id, error, extra={"job": job_id})
                    return
                written = status

    async def _write_back(self, notice: Notice) -> None:
        await self.update(notice.job_id)

    async def _write(self, job: Job, status: bytes) -> None:
        bucket = self.named(job.id)
        for file in job.outputs:
            async with aclosing(self._jobs.read(file)) as chunks:
                await bucket.write(f"outputs/{file.name}", chunks)
        await bucket.put(STATUS, status)
