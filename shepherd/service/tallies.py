"""Counts and times of the jobs that finished lately, by model. They add up exactly across steps and nodes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from shepherd.jobs import Job, State

WINDOWS = (60, 300, 900, 3600)
STEPS = 60
"""A window is cut into this many."""
MOST_MODELS = 256
"""In one step. A classic job may name any model, even one that does not exist."""

_BINS_PER_E = 16  # So a time is known to about 3%.
_SHORTEST = 1e-5
_DONE, _FAILED = State.DONE, State.FAILED

Histogram = defaultdict[int, int]


@dataclass(slots=True)
class Tally:
    failed: int = 0
    latency: Histogram = field(default_factory=lambda: defaultdict(int))
    """Of the jobs that are done, as is `run`."""
    run: Histogram = field(default_factory=lambda: defaultdict(int))

    @property
    def done(self) -> int:
        return sum(self.latency.values())

    def add(self, other: Self) -> None:
        self.failed += other.failed
        for mine, theirs in ((self.latency, other.latency), (self.run, other.run)):
            for index, count in theirs.items():
                mine[index] += count

    def encode(self) -> list[Any]:
        return [self.failed, list(self.latency.items()), list(self.run.items())]

    @classmethod
    def decode(cls, fields: list[Any]) -> Self:
        return cls(fields[0], defaultdict(int, fields[1]), defaultdict(int, fields[2]))


def quantile(histogram: Histogram, share: float) -> float | None:
    left = share * sum(histogram.values())
    for index in sorted(histogram):
        if (left := left - histogram[index]) <= 0:
            return float(f"{math.exp(index / _BINS_PER_E):.3g}")
    return None


def step_at(moment: float, window: int) -> int:
    return int(moment) // (window // STEPS)


class Tallies:
    def __init__(self) -> None:
        self._second = 0
        self._fresh: dict[str, Tally] = {}
        """Of `_second`, and in no window yet."""
        self._windows: dict[int, dict[int, dict[str, Tally]]] = {window: {} for window in WINDOWS}

    def count(self, jobs: list[Job]) -> None:
        """Each job touches one tally. That reaches the windows once a second."""
        for job in jobs:
            ended = job.finished_at or job.created_at
            if ended >= self._second + 1 or ended < self._second - 1:  # Jobs come only roughly in order.
                self._settle()
                self._second = int(ended)
            if (tally := self._fresh.get(job.target.model)) is None:
                tally = self._fresh[job.target.model] = Tally()
            if job.state is _DONE:
                latency, run = ended - job.created_at, ended - (job.started_at or ended)
                tally.latency[
                    round(math.log(latency if latency > _SHORTEST else _SHORTEST) * _BINS_PER_E)
                ] += 1
                tally.run[round(math.log(run if run > _SHORTEST else _SHORTEST) * _BINS_PER_E)] += 1
            elif job.state is _FAILED:
                tally.failed += 1

    def recent(self, window: int, now: float) -> Iterable[tuple[int, dict[str, Tally]]]:
        """The window's steps in which something finished, each with its tallies by model."""
        self._settle()
        last = step_at(now, window)
        return [(step, models) for step, models in self._windows[window].items() if step > last - STEPS]

    def _settle(self) -> None:
        fresh, self._fresh = self._fresh, {}
        for window, steps in self._windows.items() if fresh else ():
            step = step_at(self._second, window)
            if step not in steps and len(steps) == STEPS:
                del steps[min(steps)]
            models = steps.setdefault(step, {})
            for model, tally in fresh.items():
                if model in models or len(models) < MOST_MODELS:
                    models.setdefault(model, Tally()).add(tally)
