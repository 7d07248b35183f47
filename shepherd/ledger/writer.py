"""The one writer: commits group after group, with no timer, and tells everyone what became true."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NoReturn, TypeVar

from shepherd.errors import Unavailable
from shepherd.jobs import NO_OPTIONS, Job, Pin, State, Target
from shepherd.ledger.backlog import Lines
from shepherd.ledger.claims import Claims, StandingClaim, choose, share_out
from shepherd.ledger.commit import Commit, JobWrite, OtherWrite, Outcome
from shepherd.ledger.database import Connection, Lane, Version
from shepherd.ledger.roster import Member
from shepherd.ledger.watch import Watchers
from shepherd.signals import Signal

T = TypeVar("T")
log = logging.getLogger(__name__)

_RETRY_AFTER = 0.5
_UNWRITTEN_FOR = 0.1
_GATHER_FOR = 0.02


class Writer:
    def __init__(self, lane: Lane, member: Member | None, watchers: Watchers) -> None:
        """With a `member`, there may be other nodes, and jobs are held under its lease."""
        self.lines = Lines()
        self.claims = Claims()
        self.backlog_changed = Signal[[]]()
        self.ended = Signal[[list[Job]]]()
        """The jobs that this node makes final. Plain ones are gathered first, which spares their callers."""
        self.outage: Unavailable | None = None
        self.intended = asyncio.Event()
        """Set by a commit that leaves work for later slices."""
        self._lane = lane
        self._max_queued: Mapping[str, int] = {}
        self._member = member
        self._watchers = watchers
        self._untold: list[Job] = []
        self._loop = asyncio.get_running_loop()
        self._next = Commit(refresh=True)
        self._due = asyncio.Event()
        self._unwritten: dict[str, JobWrite] = {}
        self._slow: set[str] = set()
        self._reminder: asyncio.TimerHandle | None = None
        self._claims: dict[Target, dict[StandingClaim, None]] = {}
        """For each target, a set that keeps its order."""
        self._lined_up: set[Target] = set()
        """The targets that have queued jobs, committed or about to be."""

    def accept(
        self, job: Job, *, unhurried: bool = False, limit: int | None = None
    ) -> tuple[Job, asyncio.Future[bool | None]]:
        """Commit a new job. Return it as it will be committed, and a future that says if its id was free;
        or None, if the job would have to be queued and `limit` jobs are.

        If a sheep has room and nobody is ahead, the job starts before it is committed. No reply has named
        it yet, and should the commit fail, its finish finds no row. If it is also `unhurried`, because its
        caller waits for the result anyway, a quick job is written only once, finished.

        A job with the caller's own id may be a repeat, so it is claimed by the commit that accepts it.
        """
        claim = None
        if not (job.fingerprint or job.blocked_by or job.target in self._lined_up or self.outage):
            claim = choose(self._claims.get(job.target, ()), job.pin)
        if claim is not None and claim.limit is not None:
            claim = None  # Only a transaction can count the other nodes' sheep.
        if claim is not None:
            job = claim.take(job, job.created_at)
            claim.deliver([job])
        elif limit is not None:
            self._next.limit = limit
        accepted = self._loop.create_future()
        write = JobWrite(job, accepted)
        if claim is not None and unhurried:
            self._unwritten[job.key] = write
            if self._reminder is None:
                self._reminder = self._loop.call_later(_UNWRITTEN_FOR, self._write_slow_jobs)
        else:
            self._add(self._next.accepts, write)
        return job, accepted

    def end(self, *jobs: Job) -> asyncio.Future[bool | None]:
        """Commit the ends of runs, through any outage. The result says whether the last counts, if known."""
        ended, commit = self._loop.create_future(), self._next
        for job in jobs:
            tell = ended if job is jobs[-1] else None
            if accept := self._unwritten.pop(job.key, None):
                commit.accepts.append(JobWrite(job, accept.done, tell))
            else:
                commit.ends.append(JobWrite(job, tell))
            if job.state is State.QUEUED:
                self._line_up(job)
        self._due.set()
        return ended

    def write(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        self._due.set()
        done = self._loop.create_future()
        self._next.others.append(OtherWrite(work, done))
        return done

    def limit_owners(self, max_queued: Mapping[str, int]) -> None:
        """From the next commit on, these hold wherever the limit on all queued jobs does."""
        self._max_queued = max_queued

    def refresh(self, versions: Iterable[Version] | None = None) -> None:
        """Read the backlog again, or those versions' lines: another node has changed them."""
        if versions is None:
            self._next.refresh = True
        else:
            self._next.stale = tuple({*self._next.stale, *versions})
        self._due.set()

    def stand(self, claim: StandingClaim) -> None:
        """Leave a claim, or say that it has more room."""
        if claim not in self._claims.get(claim.target, ()):
            self._claims.setdefault(claim.target, {})[claim] = None
        if self._lined_up and claim.target in self._lined_up and claim.room + claim.spare > claim.reserved:
            self._due.set()

    def withdraw(self, claim: StandingClaim) -> None:
        """Nothing is delivered after this. What a commit under way claims goes back to the queue."""
        if claim in (claims := self._claims.get(claim.target, {})):
            del claims[claim]
            if not claims:
                del self._claims[claim.target]

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            self._due.clear()
            commit, self._next = self._next, Commit()
            if self._lined_up:
                self._add_shares(commit)
            await self._commit(commit)
            if self.outage is not None:
                await asyncio.sleep(_RETRY_AFTER)

    def tell_of(self, jobs: Sequence[Job]) -> None:
        """They have been committed as final."""
        by_id, urgent = self._watchers.by_id, False
        for job in jobs:
            for watch in by_id.get(job.id, ()):
                watch.tell(job)
            urgent = urgent or job.state is State.CANCELLED or job.options != NO_OPTIONS
        if not self._untold and not urgent:
            self._loop.call_later(_GATHER_FOR, self.tell_the_rest)
        self._untold += jobs
        if urgent:
            self.tell_the_rest()

    def tell_the_rest(self) -> None:
        """Have `ended` say all that has been gathered."""
        if jobs := self._untold:
            self._untold = []
            self.ended(jobs)

    def _add(self, writes: list[JobWrite], write: JobWrite) -> None:
        writes.append(write)
        if write.job.state is State.QUEUED:
            self._line_up(write.job)
        self._due.set()

    def _line_up(self, job: Job) -> None:
        if not job.blocked_by:
            self._next.queueing.append(job)
            self._lined_up.add(job.target)

    def _write_slow_jobs(self) -> None:
        """Those that were already unwritten at the last reminder."""
        for key in self._slow & self._unwritten.keys():
            self._add(self._next.accepts, self._unwritten.pop(key))
        self._slow = set(self._unwritten)
        self._reminder = self._loop.call_later(_UNWRITTEN_FOR, self._write_slow_jobs) if self._slow else None

    async def _commit(self, commit: Commit) -> None:
        writes = bool(commit.accepts or commit.ends or commit.others or commit.shares)
        if not writes and not commit.refresh and not commit.stale:
            return
        try:
            try:
                outcome = await self._lane.run(
                    partial(commit.apply, self._member, self.claims, self._max_queued), write=writes
                )
            finally:
                for share in commit.shares:
                    share.claim.reserved = 0
        except Unavailable as error:
            self._put_off(commit, error)
        except Exception as error:
            if len(commit.writes()) + len(commit.shares) > 1:  # One bad write must not take others with it.
                for single in commit.singles():
                    await self._commit(single)
                self._due.set()
            elif not commit.writes():
                raise
            else:
                log.exception("The ledger refused a write.")
                _fail(commit, error)
        else:
            if self.outage is not None and writes:
                log.warning("The ledger works again.")
                self.outage = None
            self._publish(commit, outcome)

    def _add_shares(self, commit: Commit) -> None:
        queued: dict[Target, Counter[Pin]] = {
            target: Counter()
            for target, claims in self._claims.items()
            if target in self._lined_up and any(claim.room > 0 or claim.spare for claim in claims)
        }
        lines = [(*line[:3], line.party.grouped) for target in queued for line in self.lines.of(target)]
        lines += [(job.target, job.pin, 1, job.group is not None) for job in commit.queueing]
        singles = Counter[Target]()
        for target, pin, count, grouped in lines:
            if target in queued:
                queued[target][pin] += count
                singles[target] += 0 if grouped else count
        for target, pins in queued.items():
            commit.shares += share_out(self._claims[target], pins, singles[target])

    def _publish(self, commit: Commit, outcome: Outcome) -> None:
        final, results = [], iter(outcome.results)
        for (job, done, ended), result in zip(commit.accepts + commit.ends, results, strict=False):
            if done is not None and not done.cancelled():
                done.set_result(result)
            if ended is not None and not ended.cancelled():
                ended.set_result(result)
            if result and (job.state is State.DONE or job.state is State.FAILED):  # A cancel has been told.
                final.append(job)
        for other, result in zip(commit.others, results, strict=True):
            _resolve(other.done, result)
        if final or outcome.overruled:
            self.tell_of(final + outcome.overruled)
        if outcome.ended_groups:
            self._watchers.wake(outcome.ended_groups)
        if outcome.intended:
            self.intended.set()
        if outcome.backlog is None:
            return

        changed = self.lines.take_in(outcome.backlog, chain.from_iterable(commit.claimed))
        self._lined_up = self.lines.targets | {job.target for job in self._next.queueing}
        for share, jobs in zip(commit.shares, commit.claimed, strict=True):
            if share.claim not in self._claims.get(share.claim.target, ()):
                self._give_back(jobs)
            elif jobs:
                share.claim.deliver(jobs)
        in_vain = commit.shares and not any(commit.claimed)  # Trying again at once would be, too.
        if not in_vain and not self._lined_up.isdisjoint(self._claims):
            self._due.set()
        if changed:
            self.backlog_changed()

    def _put_off(self, commit: Commit, error: Unavailable) -> None:
        """Callers who wait are told. Results and requeues have nobody to tell, and are tried again."""
        if self.outage is None:
            log.error("%s", error)
        self.outage = error
        behind, self._next = self._next, Commit(refresh=True)
        _fail(Commit(accepts=commit.accepts + behind.accepts, others=commit.others + behind.others), error)
        for write in commit.ends + behind.ends:
            self._add(self._next.ends, write)
        for jobs in commit.claimed:
            self._give_back(jobs)
        self.write(_probe).cancel()  # Nobody waits for it: it finds out when the outage is over.

    def _give_back(self, jobs: list[Job]) -> None:
        for job in jobs:
            self.end(job.requeued(job.created_at))


def _probe(db: Connection) -> None:
    """A write that changes nothing in the end, but needs the disk."""
    db.execute("INSERT INTO messages VALUES ('probe', '', 0, '', NULL)")
    db.execute("DELETE FROM messages WHERE key = 'probe'")


def _resolve(future: asyncio.Future[T] | None, result: T) -> None:
    if future is not None and not future.cancelled():
        future.set_result(result)


def _fail(commit: Commit, error: Exception) -> None:
    for write in commit.writes():
        if write.done is not None and not write.done.cancelled():
            write.done.set_exception(error)
    for accept in commit.accepts:
        _resolve(accept.ended, None)
