"""A job as it goes: its log so far, and streams of its log and its events."""

import asyncio
import json
import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Literal, NamedTuple

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger import Ledger
from shepherd.service.admission import Admission
from shepherd.service.jobs import Jobs
from shepherd.service.node_calls import NodeCalls
from shepherd.sheep.live import Emissions, Live, LiveJobs, run_name
from shepherd.sheep.logs import Log

_GATHER = 0.02
"""What a model says within this long is sent together."""
_ELSEWHERE, _AT_LEAST_EVERY = 0.25, 1.0

Subject = Literal["log", "events"]


class Event(NamedTuple):
    name: str
    data: bytes
    id: str | None = None


class Cursor(NamedTuple):
    """How much of one run's log or emitted values has been seen. Another run starts from nothing."""

    run: str = ""
    position: int = 0


class News(NamedTuple):
    cursor: Cursor
    progress: float | None = None
    data: bytes = b""


class Following:
    def __init__(
        self, ledger: Ledger, jobs: Jobs, node_calls: NodeCalls, live_jobs: LiveJobs, admission: Admission
    ) -> None:
        self._ledger = ledger
        self._jobs = jobs
        self._node_calls = node_calls
        self._live_jobs = live_jobs
        self._admission = admission
        node_calls.answers["news"] = self._answer

    async def log(self, job: Job) -> bytes:
        """What the job has printed so far."""
        return (await self._news(job, "log", Cursor())).data

    async def follow_log(self, job: Job) -> AsyncGenerator[bytes, None]:
        """The first piece is the log so far. Raises `Unavailable` if the node stops before the job."""
        cursor = Cursor()
        async with aclosing(self._changes(job)) as changes:
            async for job in changes:
                cursor, _, data = await self._news_or_nothing(job, "log", cursor)
                yield data

    async def events(self, job: Job, last_id: str) -> AsyncGenerator[list[Event], None]:
        """Yields nothing at all to a caller who has seen the end, and an empty list while all is quiet."""
        if job.state.final and last_id == _end_id(job):
            return
        cursor, shown, progress = _cursor(last_id), None, None
        async with aclosing(self._changes(job)) as changes:
            async for job in changes:
                news, document = await self._news_or_nothing(job, "events", cursor), self._jobs.document(job)
                cursor, events = news.cursor, _outputs(news)
                if news.progress not in (None, progress):
                    progress = news.progress
                    events.append(Event("progress", json.dumps({"progress": progress}).encode()))
                if job.state.final:
                    events.append(Event("state", json.dumps(document).encode(), _end_id(job)))
                elif shown != (shown := {**document, "progress": None}):
                    events.insert(0, Event("state", json.dumps(document).encode()))
                yield events

    async def _changes(self, job: Job) -> AsyncGenerator[Job, None]:
        """The job, whenever there may be news of it, until it is final."""
        if not job.state.final:
            self._admission.check_waiter()
        read_at = -math.inf

        def wake() -> None:
            nonlocal read_at
            read_at = -math.inf
            changed.set()

        changed = asyncio.Event()
        listening = self._live_jobs.listen(job.key, lambda *_: changed.set())
        with self._ledger.watch(job.id) as watch, listening, watch.following(lambda _: wake()):
            while True:
                changed.clear()
                if job.state is State.QUEUED or time.monotonic() - read_at >= _AT_LEAST_EVERY:
                    read_at = time.monotonic()
                    with suppress(Unavailable):
                        job = await self._again(job)
                yield job
                if job.state.final:
                    return
                if self._ledger.watchers.dismissed:
                    self._admission.check_open()
                await asyncio.sleep(_GATHER)
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        _AT_LEAST_EVERY if self._node_calls.is_here(job.node) else _ELSEWHERE
                    ):
                        await changed.wait()

    async def _again(self, job: Job, *, contents: bool = False) -> Job:
        now = await self._jobs.get(job.id, contents=contents)
        if now.key != job.key:
            raise NotFound(f"Job `{job.id}` has been deleted.", code="unknown_job")
        return now

    async def _news_or_nothing(self, job: Job, subject: Subject, cursor: Cursor) -> News:
        """A stream outlasts the loss of the job's node, but may not end without what is stored."""
        try:
            return await self._news(job, subject, cursor)
        except Unavailable:
            if job.state.final:
                raise
            return News(cursor)

    async def _news(self, job: Job, subject: Subject, cursor: Cursor) -> News:
        if job.state is State.QUEUED:
            return News(cursor)
        if answer := await self._node_calls.ask_about(job, "news", subject, cursor):
            head, _, data = answer.partition(b"\n")
            run, position, progress = json.loads(head)
            return News(Cursor(run, position), progress, data)
        job = await self._again(job, contents=True)  # It may have finished in between.
        live = Live(run_name(job))
        if subject == "log" and job.log:
            live.log = Log.restore(await self._jobs.content(job.log))
        for record in job.records:
            if subject == record.name == "events":
                first, *lines = (await self._jobs.content(record)).split(b"\n")
                live.emitted = Emissions(int(first))
                for line in lines:
                    live.emitted.add(line)
        return _since(live, subject, cursor) if job.state.final else News(cursor)

    async def _answer(self, token: str, subject: Subject, cursor: tuple[str, int]) -> bytes:
        if (live := self._live_jobs.lives.get(token)) is None:
            return b""
        news = _since(live, subject, Cursor(*cursor))
        return json.dumps([*news.cursor, news.progress]).encode() + b"\n" + news.data


def _since(live: Live, subject: Subject, cursor: Cursor) -> News:
    start = cursor.position if cursor.run == live.run else 0
    if subject == "events":
        return News(
            Cursor(live.run, live.emitted.end), live.progress, b"\n".join(live.emitted.read(start, 2**30))
        )
    log = live.log or Log()
    return News(Cursor(live.run, log.written), live.progress, log.content(start))


def _outputs(news: News) -> list[Event]:
    lines = news.data.split(b"\n") if news.data else []
    run, count = news.cursor
    return [Event("output", line, f"{run}.{n}") for n, line in enumerate(lines, count - len(lines) + 1)]


def _cursor(event_id: str) -> Cursor:
    run, _, position = event_id.partition(".")
    return Cursor(run, int(position)) if position.isdecimal() and len(event_id) < 60 else Cursor()


def _end_id(job: Job) -> str:
    return f"end-{job.finished_at}"
