"""A job's `from` and `to`: reads the one as its input, and copies its committed outputs to the other."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from shepherd.errors import NotFound, TooLarge, Unavailable
from shepherd.jobs import Failure, FailureKind, File, Job, State
from shepherd.ledger import Ledger
from shepherd.names import quoted
from shepherd.sheep.folders import content_type
from shepherd.sheep.retry import retrying
from shepherd.storage import Store

if TYPE_CHECKING:
    from shepherd.storage.objects import Objects

_LOOK_EVERY = 1.0
_TAKEN_OVER_AT_ONCE = 128
_LARGE, _LARGE_AT_ONCE = 2**20, 4
"""Each such copy holds a part of its upload in memory."""
_OF_A_JOB_AT_ONCE = 8


class Unreadable(NotFound):
    """No wait would make a job's `from` readable."""


class Transfers:
    """Outages are waited out."""

    def __init__(self, ledger: Ledger, store: Store, objects: "Objects | None") -> None:
        self._ledger = ledger
        self._store = store
        self._s3 = objects
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._ended: list[Job] = []
        self._committing = asyncio.Lock()

    async def peek(self, url: str, small: int, limit: int) -> File:
        """The object as an input; with its data, if it is small."""
        try:
            size, stated, data = await retrying(partial(self._objects.peek, url, small, limit))
        except (NotFound, TooLarge) as error:
            raise _unreadable(url, error) from None
        return File("input", size, stated if _is_telling(stated) else content_type(url), None, data)

    async def download(self, url: str, path: Path, limit: int) -> int:
        """One try. Return its size."""
        try:
            return await self._objects.download(url, path, limit)
        except (NotFound, TooLarge) as error:
            raise _unreadable(url, error) from None

    async def copy_out(self, job: Job) -> None:
        """Copy the outputs of a job that is committed as `copying`, and commit its end."""
        failure = None
        for start in range(0, len(job.outputs), _OF_A_JOB_AT_ONCE):
            copies = [self._copy(job, file) for file in job.outputs[start : start + _OF_A_JOB_AT_ONCE]]
            outcomes = await asyncio.gather(*copies) if len(copies) > 1 else [await copies[0]]
            if failure := next(filter(None, outcomes), None):
                break
        self._ended.append(job._replace(state=State.FAILED if failure else State.DONE, failure=failure))
        async with self._committing:  # Whoever comes first commits for all who have gathered.
            if ended := self._ended:
                self._ended = []
                await retrying(partial(self._ledger.finish_copies, ended))

    async def keep_taking_over(self) -> NoReturn:
        """Finish the copies that no node is at."""
        in_hand: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                keys = []
                with suppress(Unavailable):
                    keys = await self._ledger.unattended_copies(_TAKEN_OVER_AT_ONCE)
                jobs = await retrying(partial(self._ledger.take_copies, keys)) if keys else []
                in_hand |= {tasks.create_task(self.copy_out(job)) for job in jobs}
                while len(in_hand) >= _TAKEN_OVER_AT_ONCE:
                    _, in_hand = await asyncio.wait(in_hand, return_when=asyncio.FIRST_COMPLETED)
                if not jobs:
                    await asyncio.sleep(_LOOK_EVERY)

    async def _copy(self, job: Job, file: File) -> Failure | None:
        url, tried = f"{job.outputs_url}{file.name}", False

        async def attempt() -> None:
            nonlocal tried
            if tried and not await self._ledger.holds(job):
                raise NotFound("the job has ended.")
            tried = True
            await self._write(url, file)

        try:
            await retrying(attempt)
        except (NotFound, TooLarge) as error:
            advice = "The outputs are kept, and a retry copies them."
            return Failure(FailureKind.INPUT, f"{quoted(url)} cannot be written: {error} {advice}")
        return None

    async def _write(self, url: str, file: File) -> None:
        kind = file.content_type if _is_telling(file.content_type) else content_type(file.name)
        if file.key is None or file.data is not None:
            await self._objects.write(url, kind, file.data or b"")
        elif file.size < _LARGE:
            await self._objects.write(url, kind, await self._store.get(file.key))
        else:
            async with self._large, aclosing(self._store.read(file.key, 0, file.size)) as chunks:
                await self._objects.write(url, kind, chunks)

    @property
    def _objects(self) -> "Objects":
        if self._s3 is None:
            raise NotFound("the node no longer has `storage.url`.")
        return self._s3


def _unreadable(url: str, error: Exception) -> Unreadable:
    return Unreadable(f"{quoted(url)} cannot be read: {error}")


def _is_telling(stated: str) -> bool:
    """Uploaders that know no better say `octet-stream`. And it must be fit for a header."""
    fit = 0 < len(stated) <= 255 and stated.isascii() and stated.isprintable()
    return fit and not stated.endswith("/octet-stream")
