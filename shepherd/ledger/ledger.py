"""What the rest of Shepherd can ask of the ledger."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TypeVar

from shepherd import clock
from shepherd.errors import Unavailable
from shepherd.jobs import Failure, File, Job, Pin, Target
from shepherd.ledger import (
    aliases,
    chains,
    control,
    deletion,
    lookup,
    queue,
    roster,
    space,
    transfers,
    usage,
    versions,
)
from shepherd.ledger.aliases import Aliases
from shepherd.ledger.backlog import Backlog
from shepherd.ledger.batch_files import BatchFiles
from shepherd.ledger.cluster import Cluster
from shepherd.ledger.database import AT_ONCE, Connection, Lane
from shepherd.ledger.deletion import Deleted
from shepherd.ledger.groups import changes, cursor
from shepherd.ledger.groups.groups import Groups
from shepherd.ledger.marks import Marks
from shepherd.ledger.notices import Outbox
from shepherd.ledger.relay import Relay
from shepherd.ledger.roster import Member
from shepherd.ledger.rows import chunks
from shepherd.ledger.slices import Kind, Slices, Step
from shepherd.ledger.usage import Total
from shepherd.ledger.watch import Watch, Watchers
from shepherd.ledger.writer import Writer
from shepherd.scheduling import Profile

T = TypeVar("T")
logger = logging.getLogger(__name__)

_STEPS: dict[Kind, Step] = {
    Kind.MOVE: aliases.move,
    Kind.FAIL: control.fail,
    Kind.CANCEL: control.cancel_matching,
    Kind.FOLLOW: chains.follow,
    Kind.PURGE: deletion.purge,
    Kind.FEED: cursor.feed,
    Kind.STOP: changes.cancel_items,
}


class Ledger:
    def __init__(
        self,
        ledger_id: str,
        me: Member,
        shared: bool,
        writer: Lane,
        reader: Lane,
        searcher: Lane,
        relay: Lane,
        attempts: Callable[[Target], int],
        on_reserve: Lane | None,
    ) -> None:
        self.id = ledger_id
        self.shared = shared
        self._attempts = attempts
        self.watchers = Watchers()
        self.writer = Writer(writer, me if shared else None, self.watchers)
        self.ended = self.writer.ended
        self.slices = Slices(_STEPS, reader.read, self.writer.write, self.writer.intended)
        self.aliases = Aliases(me.boot, reader, self.writer, self.slices)
        self.cluster = Cluster(me, reader, Relay(me.name, relay), self.writer, self.watchers, self.aliases)
        self.groups = Groups(reader, searcher, self.writer, self.slices)
        self.batch_files = BatchFiles(reader, searcher, self.writer)
        self.outbox = Outbox(me.boot, reader.read, self.writer.write)
        self.marks = Marks(reader.read, self.writer.write)
        self._on_reserve = on_reserve
        self._read = reader.read
        self._search = searcher.read  # What may walk many rows must not hold up the look-up of one.

    @property
    def backlog(self) -> list[Backlog]:
        """The queue, as of the last commit."""
        return self.writer.lines.all()

    def queued(self) -> Counter[str]:
        """By model: all queued jobs, those that wait for another job too."""
        counts = Counter[str]()
        for (model, _), count in self.writer.lines.blocked.items():
            counts[model] += count
        for line in self.backlog:
            counts[line.target.model] += line.queued
        return counts

    def accept(
        self, chain: Sequence[Job], *, unhurried: bool = False, limit: int | None = None
    ) -> tuple[Job, asyncio.Future[bool | None]]:
        """Commit a job with those that come before it, as `Writer.accept` does a single one."""
        if len(chain) == 1:
            return self.writer.accept(chain[0], unhurried=unhurried, limit=limit)
        return chain[-1], self.writer.write(lambda db: chains.insert(db, chain, limit))

    async def accept_in_place_of(self, earlier: Job | None, chain: Sequence[Job], limit: int) -> bool | None:
        """For a classic job, which may have failed already. Its id always names one run or the other."""

        def work(db: Connection) -> bool | None:
            if not queue.has_room(db, len(chain), limit, chain[-1].owner):
                return None
            if earlier is not None:
                deletion.delete(db, [earlier.key])
            return chains.insert(db, chain)

        accepted = await self.writer.write(work)
        if accepted and chain[-1].state.final:
            self.writer.tell_of(chain[-1:])
        return accepted

    async def has_room(self, limit: int, owner: str | None) -> bool:
        return await self.writer.write(lambda db: queue.has_room(db, 1, limit, owner))

    async def find(self, job_id: str, *, contents: bool = False, files: bool = True) -> Job | None:
        """With `contents`, the files that the ledger holds come with their bytes. Without `files`, the job
        comes without its inputs and outputs.
        """
        return await self._read(lambda db: lookup.find(db, job_id, contents=contents, files=files))

    async def find_file(self, job_id: str, role: str, name: str) -> tuple[Job | None, File | None]:
        return await self._read(lambda db: lookup.find_file(db, job_id, role, name))

    async def file_names(self, key: str, role: str, limit: int) -> list[str]:
        return await self._search(lambda db: lookup.file_names(db, key, role, limit))

    async def newest(self, limit: int, filters: lookup.Filters, *, files: bool = True) -> list[Job]:
        return await self._search(lambda db: lookup.newest(db, limit, filters, files=files))

    async def with_files(self, jobs: Sequence[Job]) -> tuple[list[Job], int]:
        return await self._search(lambda db: lookup.with_files(db, jobs))

    async def output_totals(self, keys: Sequence[str]) -> dict[str, tuple[int, int | None]]:
        return await self._search(lambda db: lookup.output_totals(db, keys))

    async def latest_time(self) -> float:
        return await self._read(lookup.latest_time)

    async def holding_tokens(self, keys: Sequence[str]) -> dict[str, str | None]:
        """For each job that exists: the token that holds it, if any does."""
        return await self._read(lambda db: lookup.holding_tokens(db, keys))

    async def holds(self, job: Job) -> bool:
        """Whether that run still holds the job, after all that this node has yet to commit."""
        tokens = await self.writer.write(lambda db: lookup.holding_tokens(db, [job.key]))
        return tokens.get(job.key) == job.token

    async def standings(self, keys: Sequence[str]) -> dict[str, lookup.Standing]:
        return await self._read(lambda db: lookup.standings(db, keys))

    async def unnamed(self, folders: Collection[str]) -> set[str]:
        """Those of the store's folders in which no job has a file."""
        return await self._read(lambda db: lookup.unnamed(db, list(folders)))

    async def outcomes(self, alias: str, target: Target, after: str, limit: int) -> list[bool]:
        return await self._search(lambda db: lookup.outcomes(db, alias, target, after, limit))

    async def run_times(self, alias: str, target: Target, after: str, limit: int) -> list[float]:
        return await self._search(lambda db: lookup.run_times(db, alias, target, after, limit))

    async def all_versions(self) -> list[tuple[str, str]]:
        return await self._search(lookup.all_versions)

    async def sizes(self, before: float | None = None) -> AsyncIterator[list[space.Size]]:
        """Of all jobs, or of the single jobs that finished before that time, a page at a time."""
        after: str | None = ""
        while after is not None:
            sizes, after = await self._search(partial(space.page, after=after, before=before))
            yield sizes

    async def own_size(self) -> int:
        return await self._search(partial(space.of_ledger, shared=self.shared))

    async def targets(self) -> tuple[set[Target], set[Target]]:
        """Those of unfinished jobs; and those to which an alias points, or may after a rollback."""
        return await self._search(lambda db: (space.with_work(db), space.deployed(db)))

    def watch(self, job_id: str) -> Watch:
        """Begin to watch before reading or writing the job, so that its end cannot be missed."""
        return Watch(self.watchers, job_id, self.find)

    async def cancel(self, key: str) -> Job | None:
        """None if the job is final already."""
        return next(iter(await self.writer.write(lambda db: control.cancel(db, [key]))), None)

    async def cancel_all(self, owner: str | None, model: str | None, version: str | None) -> int:
        """Groups' items aside. Say how many there were. It goes on if the caller does not."""
        count = await self._search(lambda db: control.count_unfinished(db, owner, model, version))
        intent = await self.writer.write(lambda db: control.intend_to_cancel(db, owner, model, version))
        await self.slices.finish(intent)
        return count

    async def retry(
        self, key: str, digest: str, limit: int | None = None, owner: str | None = None
    ) -> Job | None:
        """None unless the job has failed or been cancelled, and the queue has room for it."""

        def work(db: Connection) -> list[Job]:
            full = limit is not None and not queue.has_room(db, 1, limit, owner)
            return [] if full else control.retry(db, key, digest)

        return next(iter(await self.writer.write(work)), None)

    async def delete_if_final(self, key: str) -> Deleted | None:
        return next(iter(await self._free(lambda db: deletion.delete_one(db, key))), None)

    async def delete_finished(self, before: float, version: tuple[str, str] | None = None) -> list[Deleted]:
        """Delete a slice of the jobs that finished before that time, or of one model and version."""
        keys = await self._search(lambda db: deletion.finished_before(db, before, AT_ONCE, version))
        return await self._free(lambda db: deletion.delete(db, keys, before)) if keys else []

    async def delete_requests(self, before: float) -> list[Deleted]:
        """As `delete_finished`, but only the gateway's jobs."""
        keys = await self._read(lambda db: deletion.requests_finished_before(db, before, AT_ONCE))
        return await self._free(lambda db: deletion.delete(db, keys, before)) if keys else []

    async def cancel_requests(self, keys: Sequence[str]) -> None:
        for part in chunks(keys, AT_ONCE):
            await self.writer.write(partial(control.cancel, keys=part))

    async def mark_answered(self, job: Job) -> bool:
        """Have the job fail, and not run again, should this run be lost. False if it has been already."""
        return await self.writer.write(lambda db: control.mark_answered(db, job))

    async def unattended_copies(self, limit: int) -> list[str]:
        return await self._read(lambda db: transfers.unattended(db, limit))

    async def take_copies(self, keys: Sequence[str]) -> list[Job]:
        return await self.writer.write(lambda db: transfers.take(db, self.cluster.me.boot, keys))

    async def finish_copies(self, jobs: Sequence[Job]) -> None:
        for part in chunks(jobs, AT_ONCE):
            await self.writer.write(partial(transfers.finish, jobs=part))

    async def fail_queued(self, target: Target, pins: Collection[Pin], failure: Failure) -> None:
        """Fail as many as are queued now."""
        for pin in pins:
            intend = partial(control.intend_to_fail, target=target, pin=pin, failure=failure)
            await self.slices.finish(await self.writer.write(intend))

    async def expire(self) -> None:
        while self.writer.lines.queued:
            if not await self._read(lambda db: control.any_due_to_expire(db, clock.now())):
                break
            await self.writer.write(lambda db: control.expire(db, clock.now()))

    async def reap(self, lapsed_by: float = 0) -> None:
        """Take over from nodes that have started again, or whose lease had lapsed by that `roster.clock`."""

        def work(db: Connection) -> int:
            roster.forget_absent(db)
            versions.fail_orphaned_deployments(db, lapsed_by)
            return control.reap(db, lapsed_by, self._attempts, clock.now())

        def cancel_abandoned(db: Connection) -> list[Job]:
            roster.renew(db, self.cluster.me)  # The renewals wait for this, and there may be many.
            return control.cancel(db, control.abandoned(db, lapsed_by, AT_ONCE))

        while await self._read(lambda db: control.abandoned(db, lapsed_by, 1)):
            await self.writer.write(cancel_abandoned)
        while count := await self.writer.write(work):
            logger.warning("Took over the jobs of a node that was lost: %d.", count)

    async def count_use(self, jobs: Sequence[Job]) -> None:
        await self.writer.write(lambda db: usage.add(db, jobs))

    async def usage(
        self,
        since: float,
        until: float,
        by: Collection[str],
        owner: str | None,
        model: str | None,
        limit: int,
    ) -> list[Total]:
        return await self._search(lambda db: usage.read(db, since, until, by, owner, model, limit))

    async def profiles(self) -> dict[Target, Profile]:
        return await self._read(versions.profiles)

    async def save_profiles(self, changed: Mapping[Target, Profile]) -> None:
        await self.writer.write(lambda db: versions.save_profiles(db, changed))

    async def check(self) -> None:
        """Raise `Unavailable` unless a commit that writes something succeeds."""
        await self.writer.write(lambda db: roster.renew(db, self.cluster.me))

    async def _free(self, work: Callable[[Connection], T]) -> T:
        """Commit what gives room back, even on a full disk."""
        try:
            return await self.writer.write(work)
        except Unavailable:
            if self._on_reserve is None:
                raise
        freed = await self._on_reserve.write(work)
        self.writer.intended.set()  # It may have left the rest of a big job for later.
        return freed
