"""A job as it goes: streams of its log and its events. A reader is handed a bounded piece at a time."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from shepherd.errors import Unavailable
from shepherd.jobs import Job, State
from shepherd.service.followers import Follower, Followers
from shepherd.service.jobs import Jobs
from shepherd.service.node_calls import NodeCalls
from shepherd.service.remote_runs import RemoteRuns
from shepherd.service.replay import Replay, record
from shepherd.sheep.live import HEAD, KEPT_SIZE, PIECE, Head, Live, LiveJobs, run_name

KEEP_AWAKE = 10.0
"""Proxies drop a connection that has been silent for long."""
_GATHER = 0.02
"""What a model prints within this long is sent together."""

_BLANK_LINE = re.compile(rb"\r?\n\r?\n|\r\r")
_LINE_END = re.compile(rb"\r?\n")
_DONE = b"[DONE]"
"""OpenAI's mark of the end. It is no value, and only the job's final state may say that it is done."""


class Event(NamedTuple):
    name: str
    data: bytes
    id: str | None = None


_GAP = Event("gap", b"{}")


class BodyEvents:
    """Finds the server-sent events or JSON Lines in an HTTP model's reply, only for a reader who asks.

    It is fed the body from `offset` on, which if `torn` may be inside an event.
    """

    def __init__(self, head: Head, offset: int = 0, *, torn: bool = False) -> None:
        self._is_sse = head.is_event_stream
        self._offset = offset
        self._torn = torn
        self._rest = b""

    def feed(self, piece: bytes) -> list[tuple[int, bytes]]:
        """The events that are now whole: the offset at which each ends, and its data as a line of JSON."""
        text, start, found = self._rest + piece, 0, []
        for end in (_BLANK_LINE if self._is_sse else _LINE_END).finditer(text, max(len(self._rest) - 3, 0)):
            block, start = text[start : end.start()], end.end()
            if not self._torn and (data := _data(block) if self._is_sse else block) and data != _DONE:
                found.append((self._offset + start, _as_json(data)))
            self._torn = False
        if len(text) - start > KEPT_SIZE:
            start, self._torn = len(text), True
        self._offset += start
        self._rest = text[start:]
        return found


@dataclass
class Cursor:
    """How much of one run has been read: bytes of its log or its reply, or emitted values."""

    run: str = ""
    position: int = 0
    _body: BodyEvents | None = None

    @classmethod
    def after(cls, event_id: str) -> "Cursor":
        run, _, position = event_id.partition(".")
        return cls(run, int(position)) if position.isdecimal() and len(event_id) < 60 else cls()

    def enter(self, run: str) -> None:
        """Another run starts from nothing."""
        if run != self.run:
            self.run, self.position, self._body = run, 0, None

    def emitted(self, start: int, values: list[bytes]) -> list[Event]:
        gap, self.position = [_GAP] if start > self.position else [], start + len(values)
        return gap + [Event("output", value, f"{self.run}.{n}") for n, value in enumerate(values, start + 1)]

    def replied(self, head: Head, start: int, piece: bytes) -> list[Event]:
        gap, self.position = [_GAP] if start > self.position else [], start + len(piece)
        if gap or self._body is None:
            self._body = BodyEvents(head, start, torn=bool(gap))
        return gap + [Event("output", value, f"{self.run}.{end}") for end, value in self._body.feed(piece)]

    def read(self, live: Live) -> list[Event] | None:
        """The next of the run's outputs, or None if there is no more of it for now."""
        self.enter(live.run)
        if (reply := live.reply) is None:
            values = live.emitted.read(self.position)
            return self.emitted(max(self.position, live.emitted.start), values) if values else None
        piece = reply.read(self.position) if reply.head.has_events else b""
        return self.replied(reply.head, max(self.position, reply.start), piece) if piece else None


class Following:
    def __init__(
        self,
        jobs: Jobs,
        followers: Followers,
        live_jobs: LiveJobs,
        node_calls: NodeCalls,
        remote_runs: RemoteRuns,
    ) -> None:
        self._jobs = jobs
        self._followers = followers
        self._live_jobs = live_jobs
        self._node_calls = node_calls
        self._remote_runs = remote_runs
        self._replay = Replay(jobs)
        self._turn = asyncio.Lock()
        node_calls.register("log", self._answer_log)

    async def log(self, job: Job, tail: int | None = None) -> AsyncGenerator[bytes, None]:
        """What the job has printed so far. Its reader is a waiter, but for a short log is never refused."""
        async with aclosing(self._log(job, Cursor(), tail)) as pieces:
            piece = await anext(pieces, b"")
            with self._followers.counted(refusable=len(piece) >= PIECE):
                yield piece
                async for piece in pieces:
                    yield piece

    async def follow_log(self, job: Job, tail: int | None) -> AsyncGenerator[bytes, None]:
        """The first piece may be empty. Raises `Unavailable` if the node stops before the job."""
        cursor = Cursor()
        async with self._follow(job, files=False) as follower:
            yield b""
            while True:
                job = follower.job
                try:
                    async with aclosing(self._log(job, cursor, tail)) as pieces:
                        async for piece in pieces:
                            yield piece
                    tail = None
                except Unavailable:  # It outlasts the loss of the job's node, but needs what is stored.
                    if job.state.final:
                        raise
                    tail = None if cursor.run else tail
                    follower.wake()
                if job.state.final:
                    return
                await asyncio.sleep(_GATHER)
                await follower.changed()

    async def events(self, job: Job, last_id: str) -> AsyncGenerator[list[Event], None]:
        """Yields nothing at all to a caller who has seen the end."""
        if not (job.state.final and last_id == _end_id(job)):
            async with self._follow(job) as follower, aclosing(self.events_of(follower, last_id)) as batches:
                async for events in batches:
                    yield events

    async def events_of(self, follower: Follower, last_id: str = "") -> AsyncGenerator[list[Event], None]:
        """An empty list comes after each `KEEP_AWAKE` seconds of silence."""
        cursor, loop = Cursor.after(last_id), asyncio.get_running_loop()
        told, shown, progress, spoke_at = None, None, None, loop.time()
        while not (job := follower.job).state.final:
            events = []
            if job is not told or job.state is State.QUEUED:
                told, document = job, self._jobs.document(job)
                if shown != (shown := {**document, "progress": None}):
                    events.append(Event("state", json.dumps(document).encode()))
            live, is_behind = follower.live, False
            if live is not None:
                if (outputs := cursor.read(live)) is not None:
                    events += outputs
                    is_behind = cursor.position < (live.reply or live.emitted).end
                if live.progress not in (None, progress):
                    progress = live.progress
                    events.append(Event("progress", json.dumps({"progress": progress}).encode()))
            del live  # The reader may be slower than the job.
            if events or loop.time() >= spoke_at + KEEP_AWAKE:
                yield events
                spoke_at = loop.time()
            await (self._take_turn() if is_behind else follower.changed(spoke_at + KEEP_AWAKE))
        async with aclosing(self._last_outputs(job, cursor)) as batches:
            async for events in batches:
                if events:
                    yield events
                await self._take_turn()
        yield [Event("state", json.dumps(self._jobs.document(job)).encode(), _end_id(job))]

    @asynccontextmanager
    async def _follow(self, job: Job, *, files: bool = True) -> AsyncIterator[Follower]:
        """A job that has ended, and has little to tell, is read however many wait."""
        little = not record(job, HEAD) and sum(file.size for file in (*job.records, job.log) if file) <= PIECE
        with self._followers.follow(job.id, job.key, refusable=not (job.state.final and little)) as follower:
            follower.begin(await self._jobs.again(job, files=files))
            yield follower

    async def _take_turn(self) -> None:
        """Of all readers who have much to catch up on, one gets a piece in each pass of the event loop."""
        async with self._turn:
            await asyncio.sleep(0)

    async def _last_outputs(self, job: Job, cursor: Cursor) -> AsyncGenerator[list[Event], None]:
        if job.state is State.CANCELLED and not job.records:
            if live := await self._remote_runs.winding_down(job):
                while (events := cursor.read(live)) is not None:
                    yield events
                return
            job = await self._jobs.again(job)
        cursor.enter(run_name(job))
        if (stored := await self._replay.reply(job)) is None:
            async with aclosing(self._replay.emitted(job, cursor.position)) as lists:
                async for start, values in lists:
                    yield cursor.emitted(start, values)
        elif (reply := stored[0]).head.has_events:
            skipped = max(cursor.position - reply.start, 0)
            async with aclosing(self._replay.pieces(stored[1], skipped)) as pieces:
                async for piece in pieces:
                    yield cursor.replied(reply.head, max(cursor.position, reply.start), piece)

    async def _log(self, job: Job, cursor: Cursor, tail: int | None) -> AsyncGenerator[bytes, None]:
        """From the cursor, or the last `tail` lines, to the end that the log has now."""
        if job.state is State.QUEUED:
            return
        size, end = PIECE if self._node_calls.is_here(job.node) else 2 * PIECE, None
        while answer := await self._node_calls.ask_about(job, "log", cursor.run, cursor.position, tail, size):
            head, _, answer = answer.partition(b"\n")
            cursor.run, cursor.position, written = json.loads(head)
            tail, end = None, min(end or written, written)
            for start in range(0, len(answer), PIECE):
                yield answer[start : start + PIECE]
            if cursor.position >= end:
                return
            await self._take_turn()
        job = await self._jobs.again(job, files=False)  # It may have finished in between.
        if job.state.final and job.log is not None:
            cursor.enter(run_name(job))
            async with aclosing(self._replay.log(job.log, cursor.position, tail)) as pieces:
                async for piece in pieces:
                    yield piece
                    await self._take_turn()
            cursor.position = sys.maxsize  # A follower has yet to hear of the end.

    async def _answer_log(self, token: str, run: str, start: int, tail: int | None, size: int) -> bytes:
        if (live := self._live_jobs.lives.get(token)) is None:
            return b""
        if (log := live.log) is None:
            return json.dumps([live.run, 0, 0]).encode()
        start = log.start_of_last(tail) if tail is not None else start if run == live.run else 0
        piece, position = log.read(start, size)
        return json.dumps([live.run, position, log.written]).encode() + b"\n" + piece


def _end_id(job: Job) -> str:
    return f"end-{job.finished_at}"


def _data(block: bytes) -> bytes:
    lines = block.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


def _as_json(data: bytes) -> bytes:
    text = data.decode(errors="replace")
    try:
        json.loads(text, parse_constant=int)  # Which refuses NaN.
    except (ValueError, RecursionError):
        return json.dumps(text).encode()
    return text.replace("\n", " ").replace("\r", " ").encode()
