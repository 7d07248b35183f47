"""The one writer: commits group after group, with no timer, and tells everyone what became true."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from typing import NoReturn, TypeVar

from shepherd.errors import Unavailable
from shepherd.jobs import Job, Pin, Target
from shepherd.ledger.claims import StandingClaim, choose, share_out
from shepherd.ledger.group import Group, OtherWrite, Outcome
from shepherd.ledger.queue import Backlog
from shepherd.ledger.sqlite import Connection, Lane

T = TypeVar("T")
log = logging.getLogger(__name__)

_RETRY_AFTER = 0.5


class Writer:
    def __init__(self, lane: Lane, backlog: list[Backlog], finished: Callable[[Job], None]) -> None:
        self.backlog = backlog
        self.on_backlog: Callable[[], None] = lambda: None
        self.claimed_at: dict[tuple[Target, Pin, bool], float] = {}
        """When each kind of job in the backlog was last claimed."""
        self.outage: Unavailable | None = None
        self._lane = lane
        self._finished = finished
        self._next = Group()
        self._due = asyncio.Event()
        self._claims: dict[Target, list[StandingClaim]] = {}
        self._lined_up = {line.target for line in backlog}
        """The targets that have queued jobs, committed or about to be."""

    def accept(self, job: Job) -> tuple[Job, asyncio.Future[bool]]:
        """Commit a new job. Return it as it will be committed, and a future that says if its id was free.

        If a sheep has room and nobody is ahead, the job starts while its commit is still under way. No
        reply has named it yet, and should the commit fail, its finish finds no row. A job with the caller's
        own id may be a repeat, so it waits to be claimed by the commit that accepts it.
        """
        self._due.set()
        if job.fingerprint is None and job.target not in self._lined_up and self.outage is None:
            claim = choose(self._claims.get(job.target, ()), job.pin)
            if claim is not None:
                job = claim.take(job, job.created_at)
                done = self._next.add(self._next.accepts, job)
                claim.deliver([job])
                return job, done
        self._lined_up.add(job.target)
        return job, self._next.add(self._next.accepts, job)

    def end(self, job: Job) -> asyncio.Future[bool]:
        """Commit the end of a run, outlasting any outage. The result says whether its token still held."""
        self._due.set()
        if not job.state.final:
            self._lined_up.add(job.target)
        return self._next.add(self._next.ends, job)

    def write(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        self._due.set()
        done = asyncio.get_running_loop().create_future()
        self._next.others.append(OtherWrite(work, done))
        return done

    def stand(self, claim: StandingClaim) -> None:
        """Leave a claim, or say that it has more room."""
        claims = self._claims.setdefault(claim.target, [])
        if claim not in claims:
            claims.append(claim)
        if claim.target in self._lined_up and claim.room > claim.reserved:
            self._due.set()

    def withdraw(self, claim: StandingClaim) -> None:
        """Nothing is delivered after this. What a commit under way claims goes back to the queue."""
        self._claims[claim.target].remove(claim)
        if not self._claims[claim.target]:
            del self._claims[claim.target]

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            self._due.clear()
            group, self._next = self._next, Group()
            self._add_shares(group)
            if group:
                await self._commit(group)
            if self.outage is not None:
                await asyncio.sleep(_RETRY_AFTER)

    async def _commit(self, group: Group) -> None:
        try:
            try:
                outcome = await self._lane.run(group.apply)
            finally:
                for share in group.shares:
                    share.claim.reserved = 0
        except Unavailable as error:
            self._put_off(group, error)
        except Exception as error:
            if len(group.futures()) + len(group.shares) > 1:  # One bad write must not take others with it.
                for single in group.singles():
                    await self._commit(single)
                self._due.set()
            elif group.shares:
                raise
            else:
                log.exception("The ledger refused a write.")
                _fail(group, error)
        else:
            self.outage = None
            self._publish(group, outcome)

    def _add_shares(self, group: Group) -> None:
        queued: dict[Target, Counter[Pin]] = {
            target: Counter() for target in self._lined_up & self._claims.keys()
        }
        if queued:
            lines = [(line.target, line.pin, line.queued) for line in self.backlog]
            for target, pin, count in lines + [(job.target, job.pin, 1) for job in group.queueing]:
                if target in queued:
                    queued[target][pin] += count
        for target, pins in queued.items():
            group.shares += share_out(self._claims[target], pins)

    def _publish(self, group: Group, outcome: Outcome) -> None:
        for done, result in zip(group.futures(), outcome.results, strict=True):
            if not done.cancelled():
                done.set_result(result)
        for (job, _), held in zip(group.ends, outcome.results[len(group.accepts) :], strict=False):
            if held and job.state.final:
                self._finished(job)
        if outcome.backlog is None:
            return

        self.backlog = outcome.backlog
        claimed_at = self.claimed_at | {
            (job.target, job.pin, job.priority < 0): job.started_at or 0
            for jobs in outcome.claimed
            for job in jobs
        }
        self.claimed_at = {line.kind: claimed_at.get(line.kind, line.oldest) for line in self.backlog}
        self._lined_up = {line.target for line in self.backlog} | {job.target for job in self._next.queueing}
        for share, jobs in zip(group.shares, outcome.claimed, strict=True):
            if share.claim in self._claims.get(share.claim.target, ()):
                share.claim.deliver(jobs)
            else:
                for job in jobs:
                    self.end(job.requeued(job.created_at))
        if not self._lined_up.isdisjoint(self._claims):
            self._due.set()
        self.on_backlog()

    def _put_off(self, group: Group, error: Unavailable) -> None:
        """Callers who wait are told. Results and requeues have nobody to tell, and are tried again."""
        if self.outage is None:
            log.error("%s", error)
        self.outage = error
        _fail(Group(accepts=group.accepts, others=group.others), error)
        self._next.ends[:0] = group.ends
        self._next.queueing += [job for job, _ in group.ends if not job.state.final]
        self._due.set()


def _fail(group: Group, error: Exception) -> None:
    for done in group.futures():
        if not done.cancelled():
            done.set_exception(error)
