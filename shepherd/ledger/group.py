"""One group commit: all that arrived while the last one ran, as one transaction."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shepherd.jobs import Job
from shepherd.ledger import queue
from shepherd.ledger.claims import Share
from shepherd.ledger.sqlite import Connection


class JobWrite(NamedTuple):
    job: Job
    done: asyncio.Future[bool]
    ended: asyncio.Future[bool] | None = None
    """For an accept that is the end of the job's run as well."""


class OtherWrite(NamedTuple):
    work: Callable[[Connection], Any]
    done: asyncio.Future[Any]


class Outcome(NamedTuple):
    results: list[Any]
    """One for each of the group's `writes`."""
    claimed: list[list[Job]]
    """One for each share."""
    backlog: list[queue.Backlog] | None
    """None if the queue was not touched."""


@dataclass
class Group:
    accepts: list[JobWrite] = field(default_factory=list)
    ends: list[JobWrite] = field(default_factory=list)
    others: list[OtherWrite] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    queueing: list[Job] = field(default_factory=list)
    """Those of the accepts and ends that put a job in the queue."""

    def __bool__(self) -> bool:
        return bool(self.accepts or self.ends or self.others or self.shares)

    def writes(self) -> list[JobWrite | OtherWrite]:
        return [*self.accepts, *self.ends, *self.others]

    def singles(self) -> Iterator["Group"]:
        """The same writes, each by itself."""
        yield from (Group(accepts=[write], queueing=[write.job]) for write in self.accepts)
        yield from (Group(ends=[write], queueing=[write.job]) for write in self.ends)
        yield from (Group(others=[write]) for write in self.others)

    def apply(self, db: Connection) -> Outcome:
        """Accepts come first and claims last, so that one commit can accept a job and claim or end it."""
        results: list[Any] = []
        if self.accepts:
            results += queue.insert(db, [write.job for write in self.accepts])
        if self.ends:
            results += queue.end_runs(db, [write.job for write in self.ends])
        results += [write.work(db) for write in self.others]
        claimed = [_claim(db, share) for share in self.shares]
        touched = self.queueing or self.others or self.shares
        return Outcome(results, claimed, queue.backlog(db) if touched else None)


def _claim(db: Connection, share: Share) -> list[Job]:
    now = time.time()
    queued = queue.first_in_line(db, share.claim.target, share.pins, share.limit, contents=True)
    jobs = [share.claim.take(job, now) for job in queued]
    queue.dequeue(db, jobs)
    return jobs
