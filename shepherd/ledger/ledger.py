"""What the rest of Shepherd can ask of the ledger."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from shepherd.errors import Unavailable
from shepherd.jobs import Failure, Job, Pin, State, Target
from shepherd.ledger import lookup, queue, versions
from shepherd.ledger.aliases import Aliases
from shepherd.ledger.sqlite import Database, migrate
from shepherd.ledger.watch import Watch, Watchers
from shepherd.ledger.writer import Writer
from shepherd.scheduling import Profile

_FAIL_AT_ONCE = 256


class Ledger:
    def __init__(self, ledger_id: str, database: Database, backlog: list[queue.Backlog]) -> None:
        self.id = ledger_id
        self.on_final: Callable[[Job], None] = lambda job: None
        self._read = database.reader.run
        self.watchers = Watchers()
        self.writer = Writer(database.writer, backlog, self._finished)
        self.aliases = Aliases(self._read, self.writer.write)

    @property
    def backlog(self) -> list[queue.Backlog]:
        """The queue, as of the last commit."""
        return self.writer.backlog

    async def find(self, job_id: str, *, contents: bool = False) -> Job | None:
        """With `contents`, the files that the ledger holds come with their bytes."""
        return await self._read(lambda db: lookup.find(db, job_id, contents=contents))

    async def newest(
        self,
        limit: int,
        state: State | None = None,
        model: str | None = None,
        version: str | None = None,
        before: str | None = None,
    ) -> list[Job]:
        return await self._read(lambda db: lookup.newest(db, limit, state, model, version, before))

    async def running(self) -> list[Job]:
        return await self._read(lookup.running)

    async def unknown_keys(self, keys: Sequence[str]) -> set[str]:
        return await self._read(lambda db: lookup.unknown_keys(db, keys))

    async def delete_if_final(self, job_id: str) -> Job | None:
        return await self.writer.write(lambda db: lookup.delete_if_final(db, job_id))

    async def fail_queued(self, target: Target, pins: Collection[Pin], failure: Failure) -> None:
        """Fail what is queued now, a part at a time, so that other commits are not held up."""
        left = sum(line.queued for line in self.backlog if line.target == target and line.pin in pins)
        while left > 0:
            failed = await self.writer.write(
                lambda db: queue.fail(db, target, pins, failure, time.time(), _FAIL_AT_ONCE)
            )
            for job in failed:
                self._finished(job)
            left -= _FAIL_AT_ONCE

    async def profiles(self) -> dict[Target, Profile]:
        return await self._read(versions.profiles)

    async def save_profiles(self, changed: Mapping[Target, Profile]) -> None:
        await self.writer.write(lambda db: versions.save_profiles(db, changed))

    async def check(self) -> None:
        """Raise `Unavailable` unless a commit succeeds."""
        await self.writer.write(lambda db: db.execute("UPDATE ledger SET id = id").rowcount)

    def watch(self, job_id: str) -> Watch:
        """Begin to watch before reading or writing the job, so that its end cannot be missed."""
        return Watch(self.watchers, job_id, self.find)

    def _finished(self, job: Job) -> None:
        self.watchers.tell(job)
        self.on_final(job)


@asynccontextmanager
async def open_ledger(path: Path) -> AsyncIterator[Ledger]:
    ledger_id = await asyncio.to_thread(migrate, path)
    database = Database(path)
    try:
        ledger = Ledger(ledger_id, database, await database.reader.run(queue.backlog))
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(ledger.writer.run())
            await ledger.aliases.load()
            yield ledger
            with suppress(Unavailable):
                await ledger.check()  # Commits what is still waiting.
            writing.cancel()
    finally:
        await database.close()
