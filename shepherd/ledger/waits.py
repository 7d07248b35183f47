"""What the jobs of each line have been waiting for, so that one that leaves it can be told in seconds."""

import json
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from shepherd.jobs import Job, Pin, Target

Level = tuple[Target, Pin, int]
"""Jobs of one version, pin and priority wait for the same reason."""

_MOST_SPELLS = 64


class Spell(NamedTuple):
    since: float
    reason: str
    before: Mapping[str, float]
    """The seconds of all earlier spells, by reason."""


class Waits:
    """The scheduler writes it and commits read it, on another thread; so its parts are replaced whole."""

    def __init__(self) -> None:
        self._spells: Mapping[Level, Sequence[Spell]] = {}

    def note(self, now: float, reasons: Mapping[Level, str]) -> None:
        """The reasons of all that is queued now."""
        spells = {}
        for level, reason in reasons.items():
            past = spells[level] = self._spells.get(level, ())
            if not past or past[-1].reason != reason:
                if len(past) >= _MOST_SPELLS:  # The older half loses detail, but no seconds.
                    past = [*past[: _MOST_SPELLS // 2 : 2], *past[_MOST_SPELLS // 2 :]]
                spells[level] = [*past, Spell(now, reason, _totals(past, now))]
        self._spells = spells

    def of(self, jobs: Sequence[Job], now: float) -> list[str | None]:
        """For queued jobs: `Job.waited`, if they leave the queue now."""
        known: dict[tuple[object, ...], str | None] = {}
        found = []
        for job in jobs:
            alike = (job.target, job.pin, job.priority, job.queued_at, job.waited, job.blocked_by)
            if alike not in known:
                known[alike] = self._of(job, now)
            found.append(known[alike])
        return found

    def _of(self, job: Job, now: float) -> str | None:
        since = job.queued_at
        if job.blocked_by:
            return json.dumps({"dependency": round(now - since, 3)})
        if not (spells := self._spells.get((job.target, job.pin, job.priority))):
            return job.waited
        seconds: dict[str, float] = json.loads(job.waited or "{}")  # What it has waited for another job.
        since += sum(seconds.values())
        before = _totals(spells, since)
        seconds |= {reason: total - before.get(reason, 0.0) for reason, total in _totals(spells, now).items()}
        if (unseen := spells[0].since - since) > 0:
            seconds[spells[0].reason] = seconds.get(spells[0].reason, 0.0) + unseen
        return json.dumps({reason: round(each, 3) for reason, each in seconds.items() if each >= 0.005})


def _totals(spells: Sequence[Spell], moment: float) -> Mapping[str, float]:
    """The seconds by reason up to that moment."""
    if (index := bisect_right(spells, moment, key=attrgetter("since")) - 1) < 0:
        return {}
    since, reason, before = spells[index]
    if index == len(spells) - 1:
        return {**before, reason: before.get(reason, 0.0) + moment - since}
    until, _, after = spells[index + 1]
    done = (moment - since) / (until - since)
    return {each: before.get(each, 0.0) * (1 - done) + total * done for each, total in after.items()}
