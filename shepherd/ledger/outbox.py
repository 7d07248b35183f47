"""Hands each notice to one node at a time, until that says it is done."""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from shepherd.ledger import notices
from shepherd.ledger.database import Connection, Lane
from shepherd.ledger.notices import Notice, NoticeKind
from shepherd.ledger.writer import Writer

_ASK_EVERY = 0.25


class Outbox:
    def __init__(self, holder: str, reader: Lane, writer: Writer) -> None:
        self._holder = holder
        self._reader = reader
        self._writer = writer
        self._removed = WeakValueDictionary[str, asyncio.Event]()
        """By job id, while somebody waits."""

    async def take(self, kind: NoticeKind, in_hand: Mapping[str, Collection[str]], room: int) -> list[Notice]:
        def find(db: Connection) -> list[Notice]:
            return notices.due(db, kind, self._holder, in_hand, room)

        def hold(db: Connection) -> list[Notice]:
            for notice in (taken := find(db)):
                db.execute("UPDATE notices SET holder = ? WHERE key = ?", [self._holder, notice.key])
            return taken

        return await self._writer.write(hold) if await self._reader.read(find) else []

    async def remove(self, notice: Notice) -> None:
        await self._writer.write(
            lambda db: db.execute("DELETE FROM notices WHERE key = ?", [notice.key]).rowcount
        )
        if removed := self._removed.pop(notice.job_id, None):
            removed.set()

    async def settled(self, kind: NoticeKind, job_id: str) -> None:
        """Return when the job is owed no such notice. Of another node's deliveries only the ledger tells."""
        while True:
            removed = self._removed.setdefault(job_id, asyncio.Event())
            if not await self.owes(kind, job_id):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_ASK_EVERY):
                    await removed.wait()

    async def put_off(self, notice: Notice, seconds: float) -> None:
        update = "UPDATE notices SET holder = '', tries = ?, due_at = ledger_clock() + ? WHERE key = ?"
        await self._writer.write(
            lambda db: db.execute(update, [notice.tries + 1, seconds, notice.key]).rowcount
        )

    async def owes(self, kind: NoticeKind, job_id: str) -> bool:
        select = "SELECT 1 FROM notices WHERE job_id = ? AND kind || '' = ?"
        return (
            await self._reader.read(lambda db: db.execute(select, [job_id, kind.value]).fetchone())
            is not None
        )
