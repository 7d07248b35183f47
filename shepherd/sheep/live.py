"""What can be watched of a job while it runs: its log, its progress, what it emits, and a server's reply."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from shepherd.config.settings import MiB
from shepherd.jobs import ContainerReport, File, Job
from shepherd.sheep.logs import Log
from shepherd.sheep.workdir import Workdir
from shepherd.signals import Signal

KEPT_SIZE, MOST_EMITTED = 4 * MiB, 100_000
"""How far a reader may fall behind."""
PIECE, MOST_AT_ONCE = 64 * 1024, 500
"""About the most bytes, and the most values, that a reader is handed at once."""
EVENTS, HEAD, BODY = "events", "head", "body"
"""The names of a finished job's records."""
_JSON_LINES = ("application/x-ndjson", "application/jsonl")


class Emissions:
    """The latest values that a job has emitted, as lines of JSON. They are numbered from 0."""

    def __init__(self, start: int = 0, on_first: Callable[[], None] = lambda: None) -> None:
        self.start = self.end = start
        self.on_first = on_first
        self._kept: dict[int, bytes] = {}
        self._size = 0

    def add(self, line: bytes) -> None:
        if not self.end:
            self.on_first()
        self._kept[self.end] = line
        self.end += 1
        self._size += len(line)
        while self._size > KEPT_SIZE or len(self._kept) > MOST_EMITTED:
            self._size -= len(self._kept.pop(self.start))
            self.start += 1

    def since(self, start: int) -> list[bytes]:
        """From that number, or from the first that is kept, to the last."""
        return [self._kept[number] for number in range(max(start, self.start), self.end)]

    def read(self, start: int) -> list[bytes]:
        """The first of those, as many as make a piece."""
        lines: list[bytes] = []
        size, start = 0, max(start, self.start)
        for number in range(start, min(self.end, start + MOST_AT_ONCE)):
            lines.append(line := self._kept[number])
            if (size := size + len(line)) >= PIECE:
                break
        return lines

    def content(self) -> bytes:
        return b"\n".join([b"%d" % self.start, *self._kept.values()])


class Head(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Their names are in lower case."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_event_stream(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    @property
    def has_events(self) -> bool:
        """The body is a stream of events that Shepherd can read: server-sent, or as JSON Lines."""
        is_lines = self.headers.get("content-type", "").lower().startswith(_JSON_LINES)
        is_plain = self.headers.get("content-encoding", "identity") == "identity"
        return self.ok and is_plain and (self.is_event_stream or is_lines)


class Reply:
    """What an HTTP model's server has answered: the head, and the latest of the body's bytes."""

    def __init__(self, head: Head, start: int = 0) -> None:
        self.head = head
        self.start = self.end = start
        self._kept = bytearray()

    @classmethod
    def restore(cls, record: bytes) -> Self:
        """Without the body, which is in a file of its own."""
        status, headers, start = json.loads(record)
        return cls(Head(status, headers), start)

    def add(self, piece: bytes) -> None:
        if (excess := len(self._kept) - KEPT_SIZE) > 0:
            del self._kept[:excess]
            self.start += excess
        self._kept += piece
        self.end += len(piece)

    def read(self, start: int, size: int = PIECE) -> bytes:
        """From that offset on, or from the first byte that is kept."""
        skipped = max(start - self.start, 0)
        return bytes(self._kept[skipped : skipped + size])

    def records(self, *, is_output: bool) -> list[File]:
        head = _record(HEAD, json.dumps([*self.head, 0 if is_output else self.start]).encode())
        return [head] if is_output else [head, _record(BODY, bytes(self._kept))]


@dataclass
class Live:
    run: str
    notify: Callable[[], None] = lambda: None
    log: Log | None = None
    """The jobs of a batch share one."""
    progress: float | None = None
    emitted: Emissions = field(default_factory=Emissions)
    reply: Reply | None = None
    workdir: Workdir | None = None
    """A task's, as is `container`."""
    container: ContainerReport | None = None

    job: Job | None = None
    """As it was when this run began."""

    def instead_of(self, requeued: Job, now: float) -> Job:
        """A job whose pieces go straight to its caller fails, and is not run again, once there are any."""
        spoken = self.emitted.end or (self.reply and self.reply.head.ok and self.reply.end)
        if not (spoken and self.job and self.job.options.streamed):
            return requeued
        reason = requeued.past[-1].reason if requeued.past != self.job.past else None
        options = self.job.options._replace(answered=True)
        ran = self.job._replace(options=options, sheep_seconds=requeued.sheep_seconds, use=requeued.use)
        return ran.requeued(now, reason=reason)

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        """Once in a run, for the answer that counts: not for a busy one that will be tried again."""
        self.reply = Reply(Head(status, {name.lower(): value for name, value in headers.items()}))

    def write(self, piece: bytes) -> None:
        assert self.reply is not None
        if piece and not self.reply.end and self.reply.head.has_events:
            self.emitted.on_first()  # Its events count as emitted.
        self.reply.add(piece)
        self.notify()

    def records(self, *, done: bool = True) -> list[File]:
        """What is kept with the job, besides its log. The body of a reply that is `done` is its output."""
        records = [_record(EVENTS, self.emitted.content())] if self.emitted.end else []
        if self.reply is not None:
            records += self.reply.records(is_output=done and self.reply.head.ok)
        return records + self.workdir.graphs.records() if self.workdir else records


def _record(name: str, content: bytes) -> File:
    return File(name, len(content), "text/plain", None, content)


def run_name(job: Job) -> str:
    """After its batch has raised, a job runs again by itself under the same token."""
    return f"{job.token}{'a' if job.crowd == 1 else ''}"


Listener = Callable[[Job, Live | None], None]


class LiveJobs:
    """All that is live on one node. A job that prints and reports nothing is never on it."""

    def __init__(self) -> None:
        self.lives: dict[str | None, Live] = {}
        """By token, from a job's first word until its end is committed."""
        self.began_to_stream = Signal[[Job]]()
        self.listeners: dict[str, set[Listener]] = {}

    def of(self, job: Job) -> Live:
        """For changing it at once: the job's followers will look."""
        if (live := self.lives.get(job.token)) is None:
            emitted = Emissions(on_first=partial(self.began_to_stream, job))
            live = self.lives[job.token] = Live(
                run_name(job), partial(self.notify, job), emitted=emitted, job=job
            )
        self.notify(job)
        return live

    def progress(self) -> dict[str, float]:
        return {str(token): live.progress for token, live in self.lives.items() if live.progress is not None}

    def notify(self, job: Job) -> None:
        for listener in self.listeners.get(job.key, ()):
            listener(job, self.lives.get(job.token))

    @contextmanager
    def listen(self, key: str, listener: Listener) -> Iterator[None]:
        """It is called when the job starts on this node, or says something."""
        listeners = self.listeners.setdefault(key, set())
        listeners.add(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self.listeners[key]
