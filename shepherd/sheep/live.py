"""What can be watched of a job while it runs: its log, its progress, and what it has emitted."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from shepherd.config.settings import MiB
from shepherd.jobs import File, Job
from shepherd.sheep.logs import Log
from shepherd.sheep.workdir import Workdir

EMITTED_SIZE, MOST_EMITTED = 4 * MiB, 100_000


class Emissions:
    """The latest values that a job has emitted, as lines of JSON. They are numbered from 0."""

    def __init__(self, count: int = 0) -> None:
        self.count = count
        self._kept = deque[bytes]()
        self._size = 0

    @classmethod
    def restore(cls, content: bytes) -> Self:
        first, *lines = content.split(b"\n")
        emissions = cls(int(first))
        for line in lines:
            emissions.add(line)
        return emissions

    def add(self, line: bytes) -> None:
        self.count += 1
        self._kept.append(line)
        self._size += len(line)
        while self._size > EMITTED_SIZE or len(self._kept) > MOST_EMITTED:
            self._size -= len(self._kept.popleft())

    def since(self, start: int) -> list[bytes]:
        """Those that are kept, from that number to the last."""
        return list(islice(reversed(self._kept), max(self.count - start, 0)))[::-1]

    def content(self) -> bytes:
        return b"\n".join([b"%d" % (self.count - len(self._kept)), *self._kept])


@dataclass
class Live:
    run: str
    log: Log | None = None
    """The jobs of a batch share one."""
    progress: float | None = None
    emitted: Emissions = field(default_factory=Emissions)
    workdir: Workdir | None = None
    """A task's."""

    def records(self) -> list[File]:
        """What is kept with the job, besides its log."""
        events = self.emitted.content()
        records = [File("events", len(events), "text/plain", None, events)] if self.emitted.count else []
        return records + self.workdir.graphs.records() if self.workdir else records


def run_name(job: Job) -> str:
    """After its batch has raised, a job runs again by itself under the same token."""
    return f"{job.token}{'a' if job.alone else ''}"


class LiveJobs:
    """All that is live on one node. A job that prints and reports nothing is never on it."""

    def __init__(self) -> None:
        self.lives: dict[str | None, Live] = {}
        """By token, from a job's first word until its end is committed."""
        self._followers: dict[str, set[asyncio.Event]] = {}

    def of(self, job: Job) -> Live:
        """For changing it: the job's followers will look."""
        self.notify(job)
        return self.lives.get(job.token) or self.lives.setdefault(job.token, Live(run_name(job)))

    def progress(self) -> dict[str, float]:
        return {str(token): live.progress for token, live in self.lives.items() if live.progress is not None}

    def notify(self, job: Job) -> None:
        for changed in self._followers.get(job.key, ()):
            changed.set()

    @contextmanager
    def follow(self, job: Job) -> Iterator[asyncio.Event]:
        """The event is set when the job starts on this node, or says something."""
        followers = self._followers.setdefault(job.key, set())
        followers.add(changed := asyncio.Event())
        try:
            yield changed
        finally:
            followers.remove(changed)
            if not followers:
                del self._followers[job.key]
