"""The lines of the queue, as counted in the ledger; and this node's copy of those counts."""

from collections import Counter
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import NamedTuple

from shepherd.jobs import Job, Party, Pin, Target
from shepherd.ledger.database import Connection, Version
from shepherd.ledger.queue import LINE
from shepherd.ledger.rows import CHUNK, UNGROUPED

Kind = tuple[Target, Pin, bool]
"""The jobs that compete for a sheep as one. Background work is apart from the rest."""

_NAME = attrgetter("target", "pin", "priority", "party")
_SELECT = f"""
    SELECT blocked, {LINE}, queued, priority, (
        SELECT created_at FROM jobs
        WHERE state = 'queued' AND ({LINE}, blocked_by, priority)
            = (q.model, q.version, q.digest, q.pin_pool, q.pin_sheep, '', q.priority)
            AND coalesce(owner, '') = q.owner || '' AND {UNGROUPED} = 1 - q.grouped
        ORDER BY key LIMIT 1
    ), owner, grouped, entered
    FROM queues AS q
"""


class Backlog(NamedTuple):
    """One line: the queued jobs of one target, pin, priority and party. They start in the order of keys."""

    target: Target
    pin: Pin
    queued: int
    priority: int
    oldest: float
    party: Party = Party()
    entered: int = 0
    """The `place` of the last job that was accepted into it."""

    @property
    def kind(self) -> Kind:
        return self.target, self.pin, self.priority < 0

    def ahead_of(self, job: Job) -> int:
        """About how many of its jobs start before that one of them."""
        if not job.place and not job.past and not job.options.after and job.created_at > self.oldest:
            return self.queued - 1  # It has only just been accepted.
        behind = self.entered - job.place
        return max(self.queued - 1 - behind, 0) if behind >= 0 else 0


class Reading(NamedTuple):
    versions: Collection[Version] | None
    """Those that were read, or None for all."""
    lines: list[Backlog]
    blocked: Counter[Version]
    """How many more jobs wait for another job."""


def read(db: Connection, versions: Collection[Version] | None) -> Reading:
    """Its cost follows the number of lines that it reads, not the number of jobs in them."""
    if versions is None or len(versions) > CHUNK:
        versions, found = None, db.execute(_SELECT).fetchall()
    else:
        select = f"{_SELECT} WHERE model = ? AND version = ?"
        found = [row for version in versions for row in db.execute(select, version)]
    reading = Reading(versions, [], Counter())
    for blocked, model, version, digest, pool, sheep, queued, priority, oldest, owner, grouped, last in found:
        if blocked:
            reading.blocked[model, version] += queued
        else:
            target, party = Target(model, version, digest), Party(owner, bool(grouped))
            reading.lines.append(Backlog(target, Pin(pool, sheep), queued, priority, oldest, party, last))
    return reading


class Lines:
    """The queue as of the last commit. Taking in a commit costs as much as that has changed."""

    def __init__(self) -> None:
        self.by_version: dict[Version, list[Backlog]] = {}
        self.targets: set[Target] = set()
        self.blocked = Counter[Version]()
        self.queued = 0
        """Blocked jobs too."""
        self.claimed_at: dict[Kind, float] = {}
        """When a job of each kind that is still queued was last claimed."""
        self.edition = 0
        """Counts the times that a line has come or gone."""
        self._all: list[Backlog] | None = []

    def all(self) -> list[Backlog]:
        if self._all is None:
            self._all = [line for lines in self.by_version.values() for line in lines]
        return self._all

    def of(self, target: Target) -> list[Backlog]:
        return [line for line in self.by_version.get(target[:2], ()) if line.target == target]

    def take_in(self, reading: Reading, claimed: Iterable[Job]) -> bool:
        """Say whether anything has changed."""
        fresh: dict[Version, list[Backlog]] = {}
        for line in reading.lines:
            fresh.setdefault(line.target[:2], []).append(line)
        versions = reading.versions
        if versions is None:
            versions = {*self.by_version, *self.blocked, *fresh, *reading.blocked}
        claimed_at = {(job.target, job.pin, job.priority < 0): job.started_at or 0 for job in claimed}
        changed = bool(claimed_at)
        for version in versions:
            self.queued += reading.blocked[version] - self.blocked.pop(version, 0)
            if version in reading.blocked:
                self.blocked[version] = reading.blocked[version]
            if (lines := fresh.get(version, [])) != self.by_version.get(version, []):
                self._replace(version, lines)
                changed = True
        self.claimed_at |= {kind: at for kind, at in claimed_at.items() if kind in self.claimed_at}
        return changed

    def _replace(self, version: Version, lines: list[Backlog]) -> None:
        before, self._all = self.by_version.pop(version, []), None
        self.queued += sum(line.queued for line in lines) - sum(line.queued for line in before)
        self.edition += list(map(_NAME, before)) != list(map(_NAME, lines))
        self.targets.difference_update(line.target for line in before)
        self.targets.update(line.target for line in lines)
        for kind in {line.kind for line in before} - {line.kind for line in lines}:
            del self.claimed_at[kind]
        for line in lines:
            self.claimed_at.setdefault(line.kind, 0)
        if lines:
            self.by_version[version] = lines
