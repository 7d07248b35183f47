"""Standing claims: sheep with room say so once, and the ledger hands them jobs as they come."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shepherd.jobs import ANYWHERE, Job, Pin, State, Target
from shepherd.names import new_key


@dataclass(eq=False)
class StandingClaim:
    """The sheep keeps `room` and `held` up to date; `reserved` is the ledger's."""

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
    held: int = 0
    reserved: int = 0
    """How much of the room the commit under way may fill."""

    def may_run(self, pin: Pin) -> bool:
        return pin.allows(self.pool, self.node, self.sheep)

    def take(self, job: Job, now: float) -> Job:
        return job._replace(
            state=State.RUNNING,
            attempts=job.attempts + 1,
            token=new_key(now),
            holder=self.holder,
            node=self.node,
            sheep=self.sheep,
            revision=self.revision,
            started_at=now,
        )


class Share(NamedTuple):
    """What one commit claims for one sheep."""

    claim: StandingClaim
    pins: set[Pin]
    limit: int


def choose(claims: Iterable[StandingClaim], pin: Pin) -> StandingClaim | None:
    """Of the sheep that have room for one more job, the one with the least to do."""
    best = None
    for claim in claims:
        lighter = best is None or claim.held + claim.reserved < best.held + best.reserved
        if lighter and claim.room > claim.reserved and (pin == ANYWHERE or claim.may_run(pin)):
            best = claim
    return best


def share_out(claims: Collection[StandingClaim], queued: Counter[Pin]) -> Iterator[Share]:
    """Deal one target's queued jobs among its sheep, like cards, and reserve the room for them."""
    for pin in sorted(queued, key=lambda pin: pin[::-1], reverse=True):  # Those with the least choice first.
        for _ in range(queued[pin]):
            if (claim := choose(claims, pin)) is None:
                break
            claim.reserved += 1
    for claim in claims:
        if claim.reserved:
            yield Share(claim, {pin for pin in queued if claim.may_run(pin)}, claim.reserved)
