"""One group commit: all that arrived while the last one ran, as one transaction."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from shepherd.jobs import NO_OPTIONS, Job
from shepherd.ledger import backlog, chains, notices, queue, roster
from shepherd.ledger.claims import Claims, Share
from shepherd.ledger.database import AT_ONCE, Connection, Version
from shepherd.ledger.groups import cursor
from shepherd.ledger.roster import Member

_JOB, _KEY, _OPTIONS = attrgetter("job"), attrgetter("key"), attrgetter("options")


class JobWrite(NamedTuple):
    job: Job
    done: asyncio.Future[Any] | None
    ended: asyncio.Future[bool | None] | None = None
    """For an accept that is the end of the job's run as well."""


class OtherWrite(NamedTuple):
    work: Callable[[Connection], Any]
    done: asyncio.Future[Any]


class Outcome(NamedTuple):
    results: list[Any]
    """One for each of the group's `writes`."""
    overruled: list[Job]
    """The jobs that it has made final other than by the end of a run."""
    ended_groups: list[str]
    intended: bool
    backlog: backlog.Reading | None
    """None if it is as it was."""


@dataclass
class Commit:
    accepts: list[JobWrite] = field(default_factory=list)
    ends: list[JobWrite] = field(default_factory=list)
    others: list[OtherWrite] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    queueing: list[Job] = field(default_factory=list)
    """Those of the accepts and ends that put a job in the queue."""
    limit: int | None = None
    """How many jobs may be queued, if any of the accepts is to be."""
    refresh: bool = False
    """Whether the backlog is to be read even if this group leaves it alone."""
    stale: tuple[Version, ...] = ()
    """Likewise, but only these versions' lines."""
    claimed: list[list[Job]] = field(default_factory=list)
    """What `apply` took for each share. It is kept here, since a commit that fails may yet have happened."""

    def writes(self) -> list[JobWrite | OtherWrite]:
        return [*self.accepts, *self.ends, *self.others]

    def singles(self) -> Iterator["Commit"]:
        """The same writes, each by itself."""
        yield from (Commit(accepts=[write], limit=self.limit, refresh=True) for write in self.accepts)
        yield from (Commit(ends=[write], refresh=True) for write in self.ends)
        yield from (Commit(others=[write], refresh=True) for write in self.others)

    def apply(
        self, member: Member | None, claims: Claims, max_queued: Mapping[str, int], db: Connection
    ) -> Outcome:
        """Accepts come first and claims last, so that one commit can accept a job and claim or end it."""
        results: list[Any] = []
        db.max_queued, db.waits = max_queued, claims.waits
        if member is not None and (self.accepts or self.shares):
            roster.renew(db, member)  # A job that is taken under a lapsed lease would be an orphan at once.
        if self.accepts:
            jobs = list(map(_JOB, self.accepts))
            results += queue.insert(db, jobs) if self.limit is None else queue.admit(db, jobs, self.limit)
        if self.ends:
            results += queue.end_runs(db, list(map(_JOB, self.ends)))
        for write in self.others:
            results.append(write.work(db))
        _follow_up(db)
        if claims.dealers:
            claims.note_ends(map(_JOB, self.ends))
        if self.shares:
            self.claimed = [claims.fill(db, share) for share in self.shares]
        while db.tallies:
            cursor.settle(db)
            _follow_up(db, db.allowance)
        reading = None
        if self.refresh or self.stale or self.queueing or self.shares or db.queues:
            versions = {*db.queues, *self.stale, *(share.claim.target[:2] for share in self.shares)}
            claims.forget(reading := backlog.read(db, None if self.refresh else versions))
        return Outcome(results, db.overruled, db.ended_groups, db.intended, reading)


def _follow_up(db: Connection, allowance: int = AT_ONCE) -> None:
    """What follows from a job's end is committed with it; or, where that is much, the intent to do it."""
    db.allowance = allowance
    while db.ended or db.awaited:
        ended, awaited, db.ended, db.awaited = db.ended, db.awaited, [], []
        if list(map(_OPTIONS, ended)).count(NO_OPTIONS) < len(ended):
            notices.post(db, ended)
        if db.execute("SELECT 1 FROM queues WHERE blocked = 1").fetchone():
            chains.advance(db, list({*awaited, *map(_KEY, ended)}))
