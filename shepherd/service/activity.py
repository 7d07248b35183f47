"""What the flock has done lately, gathered from every node's memory."""

import asyncio
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from shepherd import clock
from shepherd.documents import Document
from shepherd.errors import Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger import Ledger
from shepherd.service.node_calls import NodeCalls
from shepherd.sheep.flock import Flock

WINDOWS = (60, 300, 900, 3600)
STEPS = 60
"""A window is cut into this many."""
MOST_MODELS = 256
"""In one step. A classic job may name any model, even one that does not exist."""

_BINS_PER_E = 16  # So a time is known to about 3%.
_SHORTEST = 1e-5
_DONE, _FAILED = State.DONE, State.FAILED

Histogram = defaultdict[int, int]

SLICES = 300
"""Detail that is finer than this part of the window is averaged."""
_TO_ANSWER = 2.0
_LEFT_ALONE = 5.0
"""A node that did not answer is not waited for again so soon."""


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
    """Counts and times of the jobs that finished lately. They add up exactly across steps and nodes."""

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
                latency = latency if latency > _SHORTEST else _SHORTEST
                tally.latency[round(math.log(latency) * _BINS_PER_E)] += 1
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


class Activity:
    def __init__(self, ledger: Ledger, node_calls: NodeCalls, flock: Flock) -> None:
        self._ledger = ledger
        self._node_calls = node_calls
        self._flock = flock
        self._started = clock.now()
        self._tallies = Tallies()
        self._silent_until: dict[str, float] = {}
        ledger.ended.connect(self._tallies.count)
        node_calls.register("activity", self._own_report)

    async def report(self, window: int) -> Document:
        nodes = [self._node_calls.node, *(peer.name for peer in self._ledger.cluster.peers if peer.live)]
        answers = await asyncio.gather(*(self._report_of(node, window) for node in nodes))
        reports = [answer for answer in answers if answer]
        now = clock.now()
        return {
            "now": round(now, 3),
            "since": round(min(report["since"] for report in reports), 3),
            "window": window,
            "step": window // STEPS,
            "silent": [node for node, answer in zip(nodes, answers, strict=True) if not answer],
            "sheep": [sheep for report in reports for sheep in report["sheep"]],
            "models": await self._models(reports, step_at(now, window)),
        }

    async def _report_of(self, node: str, window: int) -> Any:
        self._silent_until = {name: end for name, end in self._silent_until.items() if end > time.monotonic()}
        if node in self._silent_until:
            return None
        try:
            async with asyncio.timeout(None if self._node_calls.is_here(node) else _TO_ANSWER):
                return json.loads(await self._node_calls.ask(node, "activity", window) or "null")
        except (TimeoutError, Unavailable):
            self._silent_until[node] = time.monotonic() + _LEFT_ALONE
            return None

    async def _own_report(self, window: int) -> bytes:
        self._ledger.writer.tell_the_rest()
        flock = []
        for sheep in list(self._flock.sheep.values()):
            now = clock.now()
            slices = [
                {
                    "start": round(now + each.start, 3),
                    "end": round(now + each.end, 3),
                    "state": each.state,
                    "model": each.target and str(each.target),
                    "busy": each.busy,
                }
                for each in sheep.timesheet.recent(window, window / SLICES)
            ]
            flock.append({"id": sheep.slot.id, "node": self._node_calls.node, "slices": slices})
            await asyncio.sleep(0)  # Jobs go on between the sheep of a large flock.
        tallies = defaultdict[str, list[Any]](list)
        for step, models in self._tallies.recent(window, clock.now()):
            for model, tally in models.items():
                tallies[model].append([step, tally.encode()])
            await asyncio.sleep(0)
        return json.dumps({"since": self._started, "sheep": flock, "tallies": tallies}).encode()

    async def _models(self, reports: list[Any], last_step: int) -> list[Document]:
        lines = defaultdict[str, list[tuple[int, float]]](list)
        for line in self._ledger.backlog:
            lines[line.target.model].append((line.queued, line.oldest))
        models = []
        for name in sorted({*lines, *(name for report in reports for name in report["tallies"])}):
            steps = [Tally() for _ in range(STEPS)]
            for step, fields in (entry for report in reports for entry in report["tallies"].get(name, ())):
                if (age := max(0, last_step - step)) < STEPS:  # Another node's clock may be ahead.
                    steps[-1 - age].add(Tally.decode(fields))
            queued = sum(count for count, _ in lines[name])
            oldest = min((since for _, since in lines[name]), default=None)
            models.append({"name": name, "queued": queued, "oldest_queued": oldest, **_summary(steps)})
            await asyncio.sleep(0)
        return models


def _summary(steps: list[Tally]) -> Document:
    total = Tally()
    for step in steps:
        total.add(step)
    return {
        "done": total.done,
        "failed": total.failed,
        "latency": _spread(total.latency),
        "run": _spread(total.run),
        "steps": [
            {"done": each.done, "failed": each.failed, "p50": quantile(each.latency, 0.5)} for each in steps
        ],
    }


def _spread(times: Histogram) -> Document | None:
    return {f"p{rank}": quantile(times, rank / 100) for rank in (50, 95, 99)} if times else None
