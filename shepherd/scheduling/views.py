"""What the scheduler is told, and what it answers. Times are seconds on any one clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from shepherd.jobs import Party, Target


class SheepState(StrEnum):
    EMPTY = "empty"
    LOADING = "loading"
    IDLE = "idle"
    BUSY = "busy"
    STOPPING = "stopping"
    DRAINING = "draining"


AWAKE = (SheepState.IDLE, SheepState.BUSY)


class Line(NamedTuple):
    """One party's queued jobs of one priority."""

    priority: int
    party: Party
    queued: int
    oldest: float


@dataclass(frozen=True)
class Demand:
    """Queued jobs that have the same target and the same choice of sheep.

    Background jobs (negative priority) are never in one demand with others.
    """

    target: Target
    sheep: frozenset[str]
    """The sheep that may and can run these jobs."""
    queued: int
    priority: int
    """The highest among them."""
    oldest: float
    """When the oldest of them was accepted."""
    claimed: float | None = None
    """When a sheep last claimed a job of this kind, if that is known."""
    lines: tuple[Line, ...] = ()

    @property
    def background(self) -> bool:
        return self.priority < 0

    def levels(self) -> list[Self]:
        """One for each priority, highest first. Each counts the jobs that go before its own, too."""
        if all(line.priority == self.priority for line in self.lines):
            return [self]
        levels, queued = [], 0
        for priority, group in groupby(sorted(self.lines, reverse=True), attrgetter("priority")):
            lines = tuple(group)
            queued += sum(line.queued for line in lines)
            levels.append(replace(self, queued=queued, priority=priority, lines=lines))
        return levels


@dataclass(frozen=True)
class Warm:
    """A wish that `count` of these sheep hold the target when nothing else needs them."""

    target: Target
    sheep: frozenset[str]
    count: int
    reserved: int = 0
    """So many of them hold it always, and run nothing else."""


@dataclass(frozen=True)
class SheepView:
    id: str
    state: SheepState
    target: Target | None = None
    """What it holds awake. While `loading` or `stopping`: what it is going to hold, if anything."""
    since: float = 0
    """When the target became ready; until then, when the switch to it began."""
    took: float = 0
    """How long the switch to the target took: a cold start or a wake."""
    idle_since: float = 0
    held: int = 0
    """Jobs that it has claimed and not yet run to their end."""
    priority: int | None = None
    """The highest among those."""
    next: Target | None = None
    """What the last plan told it to switch to, while it is still finishing the job in hand."""
    parked: tuple[Target, ...] = ()
    parking: int = 0
    """How many runners it may keep parked."""
    size: tuple[float, ...] = ()
    """Orders sheep from the smallest to the largest."""
    unplaced: bool = False
    """It is `loading`, but the cluster has no room for its pod. The target's demand then leaves it out."""
    pool: str = ""
    serves: tuple[tuple[Party, int], ...] = ()
    """Whose jobs it is running, and how many of each."""


@dataclass(frozen=True)
class Claimant:
    """A version's part in the contest for one pool's sheep, among work of one priority."""

    parties: Mapping[Party, float]
    """The standing of each that waits for it or runs it: how far that is ahead of the least served."""
    standing: float
    """The mean of those."""
    weight: float
    """The sum of their weights. Times a difference of standings, it gives seconds of a sheep."""
    due: float
    """The same, but each party's weight is divided among the versions that it wants."""


Contests = Mapping[tuple[str, int], Mapping[Target, Claimant]]
"""By pool and priority, wherever more than one party wants sheep."""


@dataclass(frozen=True)
class Policy:
    max_wait: float = 60
    max_concurrency: Mapping[str, int] = field(default_factory=dict)
    """By model: how many sheep may hold any of its versions awake, or be loading one."""
    warm: tuple[Warm, ...] = ()
    contests: Contests = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    """Switch this sheep to the target; with none, just unload it.

    A busy sheep takes no more jobs, gives back those that it has not started, and switches after the job
    in hand. If a later plan no longer names it before then, it carries on with its version.
    """

    sheep: str
    target: Target | None
