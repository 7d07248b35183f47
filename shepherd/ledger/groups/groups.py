"""What the rest of Shepherd can ask about groups."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

from shepherd import clock
from shepherd.groups import Group, GroupState, Item, Stop
from shepherd.jobs import Job, State
from shepherd.ledger.database import AT_ONCE, Connection, Lane
from shepherd.ledger.deletion import Deleted
from shepherd.ledger.groups import changes, records, results
from shepherd.ledger.groups.changes import Refusal, Routes
from shepherd.ledger.slices import Intent, Kind, Slices
from shepherd.ledger.writer import Writer
from shepherd.names import new_key

T = TypeVar("T")


class Groups:
    """A change gives None, or False, if the group is gone or its state does not allow it."""

    def __init__(self, reader: Lane, searcher: Lane, writer: Writer, slices: Slices) -> None:
        self._read = reader.read
        self._search = searcher.read
        self._write = writer.write
        self._slices = slices

    async def find(self, group_id: str) -> Group | None:
        """Also one that is being deleted, and still has the id."""
        return await self._read(lambda db: records.by_id(db, group_id))

    async def newest(
        self,
        limit: int,
        state: GroupState | None = None,
        owner: str | None = None,
        kind: str | None = None,
        before: str | None = None,
    ) -> list[Group]:
        return await self._search(lambda db: records.newest(db, limit, state, owner, kind, before))

    async def each(
        self, state: GroupState, owner: str | None = None, before: str | None = None
    ) -> AsyncIterator[Group]:
        """However many there are, the newest first."""
        while page := await self.newest(AT_ONCE, state, owner, before=before):
            for group in page:
                yield group
            before = page[-1].key

    async def results(self, group: Group, state: State | None, after: int) -> results.Page | None:
        return await self._search(lambda db: results.page(db, group.key, state, after))

    async def store_pages(self, group: Group, pages: Sequence[Sequence[Item]]) -> bool:
        """Add to the list of a group that has not started. Until it does, it has no id of its own."""

        def work(db: Connection) -> bool:
            if not group.listed:
                records.insert(db, group._replace(id=f"/{group.key}", expires_at=None))
            stored = records.by_key(db, group.key)
            return stored is not None and changes.store_pages(db, stored, pages)

        return await self._write(work)

    async def start(self, group: Group, items: Sequence[Item] = ()) -> Group | None:
        """With the last of its items. Return the group that has its id, which may be an earlier one."""
        return await self._write(lambda db: changes.start(db, group, items))

    async def listing(self) -> list[Group]:
        """Those whose sources are still to be read."""
        clauses = "state = 'running' AND intake = 'listing' AND stopped = '' AND error IS NULL"
        return await self._search(lambda db: records.select(db, f"{clauses} ORDER BY key LIMIT ?", [AT_ONCE]))

    async def extend(self, group: Group, items: Sequence[Item], since: str, until: str | None) -> bool | None:
        """Add what its listing found after the bookmark `since`. With no `until`, that is all."""
        return await self._change(group, lambda db, now: changes.extend(db, now, items, since, until))

    async def fail(self, group: Group, error: str) -> bool | None:
        return await self._change(group, partial(changes.fail, error=error))

    async def add(self, group: Group, chain: Sequence[Job], model: str, limit: int) -> Job | Refusal | None:
        return await self._change(group, partial(changes.add, chain=chain, model=model, limit=limit))

    async def close(self, group: Group) -> bool | None:
        return await self._change(group, changes.close)

    async def stop(self, group: Group, why: Stop = Stop.CANCELLED) -> bool | None:
        """Return when none of its jobs is left to cancel. That goes on if the caller does not."""
        if stopped := await self._change(group, partial(changes.stop, why=why)):
            await self._slices.finish(Intent(Kind.STOP, group.id))
        return stopped

    async def retry(self, group: Group, routes: Routes) -> None:
        await self._change(group, partial(changes.retry, routes=routes))

    async def delete(self, group: Group, before: float = math.inf) -> bool | None:
        """If it had ended by then."""
        return await self._change(group, partial(changes.delete, before=before))

    async def ended_before(self, moment: float) -> AsyncIterator[Group]:
        """A group began before it ended, so the keys bound the search."""
        for state in (GroupState.DONE, GroupState.CANCELLED, GroupState.FAILED):
            async for group in self.each(state, before=new_key(max(moment, 0))):
                if group.finished_at is not None and group.finished_at < moment:
                    yield group

    async def give_up(self, group: Group) -> bool | None:
        return await self._change(group, changes.give_up)

    async def deleted(self) -> list[Group]:
        """Those of which something is left to purge."""
        return await self._read(lambda db: records.select(db, "state = 'deleted' ORDER BY key LIMIT ?", [16]))

    async def purge(self, group: Group) -> list[Deleted] | None:
        """One slice."""
        return await self._change(group, changes.purge)

    async def time_out(self) -> None:
        """Close the groups that are idle, stop those that have expired, and give up lists that never came."""
        now, clauses = clock.now(), "due_at <= ? ORDER BY due_at LIMIT ?"
        for group in await self._read(lambda db: records.select(db, clauses, [now, AT_ONCE])):
            await self._change(group, partial(changes.time_out, now=now))

    async def _change(self, group: Group, change: Callable[[Connection, Group], T]) -> T | None:
        return await self._write(
            lambda db: change(db, now) if (now := records.by_key(db, group.key)) else None
        )
