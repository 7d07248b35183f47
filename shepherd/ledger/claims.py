"""Standing claims: sheep with room say so once, and the ledger hands them jobs as they come."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

from shepherd import clock
from shepherd.jobs import ANYWHERE, Job, Party, Pin, State, Target
from shepherd.ledger import queue
from shepherd.ledger.backlog import Reading
from shepherd.ledger.database import Connection
from shepherd.ledger.waits import Waits
from shepherd.names import new_key
from shepherd.scheduling import Dealer


@dataclass(eq=False)
class StandingClaim:
    """The sheep keeps its room and `held` up to date; `reserved` is the ledger's."""

    target: Target
    holder: str
    node: str
    pool: str
    sheep: str
    revision: str
    deliver: Callable[[list[Job]], None]
    limit: int | None = None
    """How many sheep may run the model at once, where other nodes' sheep must be counted."""
    room: int = 0
    spare: int = 0
    """More room, for single jobs only."""
    eager: bool = False
    """A job in the spare room would start at once, and so hold up nobody."""
    held: int = 0
    reserved: int = 0
    """How much of the room the commit under way may fill."""

    def may_run(self, pin: Pin) -> bool:
        return pin.allows(self.pool, self.node, self.sheep)

    def take(self, job: Job, now: float, waited: str | None = None) -> Job:
        return job._replace(
            state=State.RUNNING,
            attempts=job.attempts + 1,
            token=new_key(now),
            holder=self.holder,
            node=self.node,
            sheep=self.sheep,
            revision=self.revision,
            started_at=now,
            waited=waited,
        )


class Share(NamedTuple):
    """What one commit claims for one sheep."""

    claim: StandingClaim
    limit: int
    spare: int


def choose(claims: Iterable[StandingClaim], pin: Pin) -> StandingClaim | None:
    """Of the sheep that have room for one more job, the one with the least to do."""
    best = None
    for claim in claims:
        lighter = best is None or claim.held + claim.reserved < best.held + best.reserved
        if lighter and claim.room > claim.reserved and (pin == ANYWHERE or claim.may_run(pin)):
            best = claim
    return best


def share_out(claims: Collection[StandingClaim], queued: Counter[Pin], singles: int) -> Iterator[Share]:
    """Deal one target's queued jobs among its sheep, like cards, and reserve the room for them."""
    for pin in sorted(queued, key=lambda pin: pin[::-1], reverse=True):  # Those with the least choice first.
        for _ in range(queued[pin]):
            if (claim := choose(claims, pin)) is None:
                break
            claim.reserved += 1
    for claim in claims:
        spare = min(claim.spare, singles) if claim.reserved >= claim.room else 0
        if claim.reserved or spare:
            yield Share(claim, claim.reserved, spare)


class Claims:
    """Chooses the jobs of each share. It is used only inside commits, which run one at a time."""

    def __init__(self) -> None:
        self.waits = Waits()
        self.weights: Mapping[tuple[Target, int], Mapping[str, float]] = {}
        """By version and priority: what each owner weighs there. It is replaced, never changed."""
        self.dealers: dict[Target, dict[int, Dealer]] = {}
        """By priority, for the versions that more than one party has wanted since their queue was empty."""

    def fill(self, db: Connection, share: Share) -> list[Job]:
        """The highest priority first; within it by fair shares; within a party, the oldest."""
        claim, now = share.claim, clock.now()
        target = claim.target
        if (
            claim.limit
            and queue.other_sheep_running(db, target.model, claim.holder, claim.sheep) >= claim.limit
        ):
            return []
        levels: dict[int, dict[Party, Counter[Pin]]] = {}
        for pin, priority, party, count in queue.lines_of(db, target):
            if claim.may_run(pin):
                levels.setdefault(priority, {}).setdefault(party, Counter())[pin] = count
        jobs: list[Job] = []
        for priority, parties in sorted(levels.items(), reverse=True):
            while parties and len(jobs) < share.limit + share.spare:
                before = len(parties)
                dealt = self._deal(share, len(jobs), priority, parties)
                for party, count in sorted(dealt.items(), key=lambda entry: entry[0].grouped):
                    found = queue.first_in_line(db, target, parties[party], priority, party, count, now)
                    taken = list(map(claim.take, found, repeat(now), self.waits.of(found, now)))
                    queue.overwrite(db, found, taken)
                    jobs += taken
                    if len(found) < count or count == parties[party].total():  # The rest may have expired.
                        del parties[party]
                if len(parties) == before:
                    return jobs
        return jobs

    def note_ends(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            dealer = self.dealers.get(job.target, {}).get(job.priority)
            if dealer and job.sheep_seconds and job.finished_at is not None:
                dealer.timed(job.party, job.sheep_seconds)

    def forget(self, reading: Reading) -> None:
        """Once nobody waits for a version, nobody owes anything there."""
        queued = {line.target for line in reading.lines}
        for target in self.dealers.keys() - queued:
            if reading.versions is None or target[:2] in reading.versions:
                del self.dealers[target]

    def _deal(
        self, share: Share, taken: int, priority: int, parties: Mapping[Party, Counter[Pin]]
    ) -> Mapping[Party, int]:
        target, room = share.claim.target, max(share.limit - taken, 0)
        spare = share.limit + share.spare - taken - room
        queued = {party: pins.total() for party, pins in parties.items()}
        if (dealer := self.dealers.get(target, {}).get(priority)) is None:
            if len(queued) == 1:
                [(party, count)] = queued.items()
                count = min(count, room if party.grouped else room + spare)
                return {party: count} if count else {}
            dealer = self.dealers.setdefault(target, {})[priority] = Dealer()
        weights = self.weights.get((target, priority), {})
        return dealer.deal(
            queued, lambda owner: weights.get(owner, 1.0), room, spare, eager=share.claim.eager
        )
