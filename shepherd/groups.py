"""A group: a list of items that is turned into jobs a slice at a time, and counted as one thing."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from shepherd.jobs import ANYWHERE, NO_OPTIONS, Options, Pin, State, Target

MOST_ITEMS = 10_000_000
IDLE = 3600.0
"""Seconds without an item, after which an open group closes, and a list that was arriving is given up."""
_PACE_OVER = 30.0


class GroupState(StrEnum):
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    FAILED = "failed"
    ARRIVING = "arriving"
    """Its list is being stored. No request finds it, nor one that is deleted."""
    DELETED = "deleted"


SHOWN = (GroupState.RUNNING, GroupState.DONE, GroupState.CANCELLED, GroupState.FAILED)


class Intake(StrEnum):
    """How more items may come."""

    CLOSED = ""
    OPEN = "open"
    """One by one, each as a job."""
    LISTING = "listing"
    """A page at a time, from a source that any node can go on reading."""


class Stop(StrEnum):
    NONE = ""
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class Item(NamedTuple):
    """One entry of a list, as it is stored until it becomes a job."""

    name: str
    content_type: str
    content: str | tuple[str, int] | None
    """Its input: as text, or as a key and a size in the store. None for no input at all."""
    params: str | None = None
    """All of them, if they are not the group's."""
    model: str | None = None
    """As the caller wrote it, if that is not the group's."""
    options: dict[str, Any] | None = None
    """Fields of `Options` that are laid over the group's."""


class Template(NamedTuple):
    """What a group's jobs have in common."""

    model: str | None
    """As the caller wrote it."""
    routes: Mapping[str, tuple[Target, ...]]
    """For each model as it was written: the version that it stood for, after its pre-processing."""
    queue_limit: int
    """Groups together fill no more than half of a queue of this length."""
    params: str = "{}"
    priority: int = 0
    timeout: float | None = None
    pin: Pin = ANYWHERE
    options: Options = NO_OPTIONS
    webhook: str | None = None
    """The group's own. Its jobs have none."""
    extra: Mapping[str, Any] = MappingProxyType({})
    """Whatever JSON its source or its adapter needs to keep."""


class Group(NamedTuple):
    key: str
    id: str
    kind: str
    """Empty, or the name of the adapter that made it."""
    owner: str | None
    created_at: float
    template: Template
    fingerprint: str | None = None
    expires_at: float | None = None
    state: GroupState = GroupState.ARRIVING
    intake: Intake = Intake.CLOSED
    bookmark: str = ""
    """How far its listing has got."""
    stopped: Stop = Stop.NONE
    error: str | None = None
    """Why the rest of its list could not be read."""
    listed: int = 0
    made: int = 0
    """Items are numbered from 1. Those up to this one have been turned into jobs."""
    retry_after: int | None = None
    """The jobs after this item that have failed or been cancelled are yet to be retried."""
    queued: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    pace: tuple[tuple[float, int], ...] = ()
    """Up to two earlier times, each with how many items were final then."""
    due_at: float | None = None
    finished_at: float | None = None

    @property
    def final(self) -> bool:
        return self.finished_at is not None

    @property
    def targets(self) -> set[Target]:
        """What its items run on, without their pre-processing."""
        return {route[-1] for route in self.template.routes.values()}

    @property
    def total(self) -> int | None:
        """Without the items that were deleted."""
        return None if self.intake else sum(self.counts.values())

    @property
    def counts(self) -> dict[State, int]:
        """Items that are not jobs yet count as queued, or in a group that was stopped as cancelled."""
        counts = {state: getattr(self, state) for state in State}
        counts[State.CANCELLED if self.stopped else State.QUEUED] += self.listed - self.made
        return counts

    @property
    def has_more(self) -> bool:
        """Whether there are items that it could queue."""
        left = self.made < self.listed or self.retry_after is not None
        return left and not self.stopped and self.state in SHOWN

    def eta(self, now: float) -> float | None:
        """Seconds until its end, at the pace of the last minute or so."""
        if self.final or self.intake or not self.pace:
            return None
        since, before = self.pace[0]
        if (ended := self._ended - before) <= 0:
            return None
        counts = self.counts
        return (counts[State.QUEUED] + counts[State.RUNNING]) * max(now - since, 0) / ended

    def settled(self, now: float) -> Self:
        """With the state that follows from its counts. A job that is retried makes it run again."""
        if self.state not in SHOWN:
            return self
        expects = self.intake and not self.stopped and self.error is None
        if self.queued or self.running or self.has_more or expects:
            due_at = self.expires_at if self.final else self.due_at
            return self._replace(
                state=GroupState.RUNNING, finished_at=None, pace=self._pace(now), due_at=due_at
            )
        state = GroupState.DONE if self.error is None else GroupState.FAILED
        return self._replace(
            state=GroupState.CANCELLED if self.stopped else state,
            finished_at=self.finished_at or now,
            pace=(),
            due_at=None,
        )

    def touched(self, now: float) -> Self:
        """It has been given an item, or been opened or closed."""
        idles = self.intake is Intake.OPEN or self.state is GroupState.ARRIVING
        times = [time for time in (now + IDLE if idles else None, self.expires_at) if time is not None]
        return self._replace(due_at=min(times, default=None))

    @property
    def _ended(self) -> int:
        return self.done + self.failed + self.cancelled

    def _pace(self, now: float) -> tuple[tuple[float, int], ...]:
        """The time before its first job started says nothing, nor the time before a retry."""
        if not self.pace or self._ended < self.pace[-1][1]:
            return ((now, self._ended),) if self.running else ()
        since, before = self.pace[-1]
        if now - since > _PACE_OVER and self._ended > before:
            return self.pace[-1], (now, self._ended)
        return self.pace
