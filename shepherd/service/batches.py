"""What batches need beside groups: files that belong to a token and expire, and a call at each end."""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from shepherd import clock
from shepherd.config.settings import MiB
from shepherd.config.units import format_size
from shepherd.errors import NotFound, TooLarge, Unavailable
from shepherd.groups import Group
from shepherd.ledger import Ledger, Notice, NoticeKind
from shepherd.ledger.batch_files import BatchFile, content_key
from shepherd.ledger.groups.results import Result
from shepherd.names import KEY, new_key, quoted
from shepherd.service.admission import Admission
from shepherd.service.outbox import Sender
from shepherd.service.sweeper import Sweeper
from shepherd.service.uploads import Uploads

__all__ = ["BatchFile", "Batches", "Draft", "Result"]

logger = logging.getLogger(__name__)

LARGEST_FILE = 200 * MiB
_EXPIRE_EVERY = 60.0


class Draft:
    """A file that no row names yet."""

    def __init__(self, uploads: Uploads, scratch: Path, limit: int) -> None:
        self.key = new_key()
        self.size = 0
        self.path = scratch / f"batch-{self.key}"
        self._store = uploads.store
        self._limit = limit

    async def receive(self, chunks: AsyncIterable[bytes]) -> None:
        """All of it, from a caller, straight into the store."""

        async def counted() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                self.size += len(chunk)
                if self.size > self._limit:
                    raise TooLarge(f"A file may take {format_size(self._limit)}. Split it.")
                yield chunk

        await self._store.write(content_key(self.key), counted())
        await self._store.check_room(self.size)

    async def append(self, data: bytes) -> None:
        """To a local file, which `store` then hands over."""
        try:
            await asyncio.to_thread(_append, self.path, data)
        except OSError as error:
            raise Unavailable(f"A batch's results cannot be kept in {self.path}: {error.strerror}.") from None
        self.size += len(data)

    async def store(self) -> None:
        await self._store.adopt(content_key(self.key), self.path)

    def as_file(self, owner: str | None, purpose: str, filename: str, lasts: float) -> BatchFile:
        now = clock.now()
        return BatchFile(self.key, owner, purpose, filename, self.size, now, now + lasts)


class Batches:
    """Wherever there is an `owner`, the files of others do not exist."""

    def __init__(
        self, ledger: Ledger, sweeper: Sweeper, uploads: Uploads, admission: Admission, scratch: Path
    ) -> None:
        self._ledger = ledger
        self._files = ledger.batch_files
        self._sweeper = sweeper
        self._uploads = uploads
        self._admission = admission
        self._scratch = scratch

    @asynccontextmanager
    async def draft(self) -> AsyncIterator[Draft]:
        """What it has stored is removed after the block, unless it has been committed."""
        self._admission.check_open()
        draft = Draft(self._uploads, self._scratch, min(LARGEST_FILE, self._admission.limits.input_size))
        self._uploads.under_way.add(draft.key)
        in_doubt = False
        try:
            yield draft
        except (Unavailable, asyncio.CancelledError):
            in_doubt = True  # A commit may yet name it, so the sweeper decides.
            raise
        finally:
            self._uploads.under_way.discard(draft.key)
            await asyncio.to_thread(draft.path.unlink, missing_ok=True)
            if draft.size and not in_doubt:
                await self._sweeper.discard([draft.key])

    async def add(self, file: BatchFile) -> None:
        await self._files.add(file)

    async def add_end(self, group: Group, files: Sequence[BatchFile], end: Mapping[str, Any]) -> bool:
        """Commit a batch's files and its `extra["end"]`. False if the group is not as it was read."""
        return await self._files.add_to_group(group, files, {"end": end})

    async def file(self, file_id: str, owner: str | None) -> BatchFile:
        file = await self._files.find(_key_of(file_id))
        if file is None or owner not in (None, file.owner):
            raise _no_such_file(file_id)
        return file

    async def files(
        self, limit: int, owner: str | None, purpose: str | None, after: str | None, *, newest: bool
    ) -> list[BatchFile]:
        """`after` may name one that is gone, as when a caller deletes while it lists."""
        return await self._files.page(limit, owner, purpose, _key_of(after) if after else None, newest=newest)

    async def delete(self, file: BatchFile) -> None:
        await self._files.delete([file.key])
        await self._sweeper.discard([file.key])

    async def keep_expiring(self) -> NoReturn:
        while True:
            with suppress(Unavailable):
                while (keys := await self._files.expired()) and await self._sweeper.mark.allows_deleting():
                    await self._files.delete(keys)
                    await self._sweeper.discard(keys)
                    logger.info("Deleted the batches' files that have expired: %d.", len(keys))
            await asyncio.sleep(_EXPIRE_EVERY)

    async def keep_ending(self, finish: Callable[[str], Awaitable[None]]) -> NoReturn:
        """Some node calls `finish` with a group's id after each of its ends, until a call succeeds."""

        async def deliver(notice: Notice) -> None:
            await finish(notice.job_id)

        await Sender(self._ledger, NoticeKind.GROUP_END, deliver).run()


def _key_of(file_id: str) -> str:
    if not file_id.startswith("file-") or not KEY.fullmatch(key := file_id.removeprefix("file-")):
        raise _no_such_file(file_id)
    return key


def _no_such_file(file_id: str) -> NotFound:
    return NotFound(f"There is no file {quoted(file_id)}. `GET /v1/files` lists them.", code="unknown_file")


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)
