"""Copies of what jobs say on other nodes, for their followers here.

One question to each node covers all its followed runs. It is held there until one of them has news, and
asked again at once.
"""

import asyncio
import json
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shepherd.errors import Unavailable
from shepherd.jobs import Job
from shepherd.service.node_calls import NodeCalls
from shepherd.sheep.live import KEPT_SIZE, Emissions, Head, Live, LiveJobs, Reply

PACE = 0.025
"""Between two questions to one node."""
_HELD_FOR = 2.0
_AFTER_SILENCE = 0.25


class Mark(NamedTuple):
    """How far a run has come."""

    run: str = ""
    emitted: int = 0
    replied: int = 0
    logged: int = 0
    progress: float | None = None

    @classmethod
    def of(cls, live: Live) -> "Mark":
        replied, logged = live.reply.end if live.reply else 0, live.log.written if live.log else 0
        return cls(live.run, live.emitted.end, replied, logged, live.progress)


@dataclass
class Copy:
    """All of a run but its log, which is too large to copy for nobody."""

    key: str
    live: Live | None = None
    mark: Mark = field(default_factory=Mark)
    listeners: set[Callable[[Live], None]] = field(default_factory=set)

    def add(self, mark: Mark, head: Any, lines: bytes, body: bytes) -> None:
        """Answers may overlap, and a source may have dropped what was not fetched in time."""
        if self.live is None or self.live.run != mark.run:
            self.live = Live(mark.run)
        live, self.mark = self.live, mark
        live.progress = mark.progress
        values = lines.split(b"\n") if lines else []
        if (start := mark.emitted - len(values)) > live.emitted.end:
            live.emitted = Emissions(start)
        for value in values[live.emitted.end - start :]:
            live.emitted.add(value)
        if head is not None:
            start = mark.replied - len(body)
            if live.reply is None or start > live.reply.end:
                live.reply = Reply(Head(*head), start)
            live.reply.add(body[live.reply.end - start :])
        for listener in self.listeners:
            listener(live)


@dataclass
class _Peer:
    copies: dict[str, Copy] = field(default_factory=dict)
    """By token."""
    due: asyncio.Event = field(default_factory=asyncio.Event)
    asked: int = 0
    answered: int = 0


class RemoteRuns:
    def __init__(self, node_calls: NodeCalls, live_jobs: LiveJobs, tasks: asyncio.TaskGroup) -> None:
        self._node_calls = node_calls
        self._live_jobs = live_jobs
        self._tasks = tasks
        self._peers: dict[str, _Peer] = {}
        node_calls.register("runs", self._answer)

    @contextmanager
    def listen(self, job: Job, listener: Callable[[Live], None]) -> Iterator[None]:
        """It is called with the copy of the job's present run, whenever that has changed."""
        node, token = str(job.node), str(job.token)
        if (peer := self._peers.get(node)) is None:
            peer = self._peers[node] = _Peer()
            self._tasks.create_task(self._keep_asking(node, peer))
        if (copy := peer.copies.get(token)) is None:
            copy = peer.copies[token] = Copy(job.key)
            peer.due.set()
        elif copy.live is not None:
            listener(copy.live)
        copy.listeners.add(listener)
        try:
            yield
        finally:
            copy.listeners.remove(listener)
            if not copy.listeners:
                del peer.copies[token]
            if not peer.copies:
                peer.due.set()

    async def winding_down(self, job: Job) -> Live | None:
        """The run of a cancelled job, on any node, while it is not stored yet."""
        if self._node_calls.is_here(job.node):
            return self._live_jobs.lives.get(job.token)
        copies = {str(job.token): Copy(job.key)}
        if self._node_calls.may_have_run(job):
            with suppress(Unavailable):
                apply(await self._ask(str(job.node), copies, 0), copies)
        return copies[str(job.token)].live

    async def _keep_asking(self, node: str, peer: _Peer) -> None:
        """A run that is newly followed cannot wait for the question that is held, so it gets another."""
        while True:
            await peer.due.wait()
            peer.due.clear()
            if not peer.copies:
                del self._peers[node]
                return
            peer.asked += 1
            self._tasks.create_task(self._ask_once(node, peer, peer.asked))
            await asyncio.sleep(PACE)

    async def _ask_once(self, node: str, peer: _Peer, number: int) -> None:
        copies, answer = dict(peer.copies), b""
        with suppress(Unavailable):
            answer = await self._ask(node, copies, _HELD_FOR)
        if not answer:
            await asyncio.sleep(_AFTER_SILENCE)
        elif number > peer.answered:
            peer.answered = number
            apply(answer, copies)
        if number == peer.asked:
            peer.due.set()

    async def _ask(self, node: str, copies: dict[str, Copy], hold: float) -> bytes:
        seen = [(copy.key, token, copy.mark) for token, copy in copies.items()]
        return await self._node_calls.ask(node, "runs", seen, hold)

    async def _answer(self, seen: list[tuple[str, str, list[Any]]], hold: float) -> bytes:
        marks, lives = {token: Mark(*mark) for _, token, mark in seen}, self._live_jobs.lives
        if not any(token in lives and Mark.of(lives[token]) != mark for token, mark in marks.items()):
            changed = asyncio.Event()
            with ExitStack() as stack, suppress(TimeoutError):
                for key in {key for key, _, _ in seen}:
                    stack.enter_context(self._live_jobs.listen(key, lambda *_: changed.set()))
                async with asyncio.timeout(hold):
                    await changed.wait()
        return news([(token, lives[token], mark) for token, mark in marks.items() if token in lives])


def news(runs: list[tuple[str, Live, Mark]]) -> bytes:
    """What is past their marks. If that is much, some must wait, and not always the same."""
    entries, parts, size = [], [], 0
    for token, live, seen in random.sample(runs, len(runs)):
        if (mark := Mark.of(live)) != seen and size < KEPT_SIZE:
            seen = seen if seen.run == live.run else Mark()
            lines = b"\n".join(live.emitted.since(seen.emitted))
            body = live.reply.read(seen.replied, live.reply.end) if live.reply else b""
            entries.append([token, mark, live.reply.head if live.reply else None, len(lines), len(body)])
            parts += [lines, body]
            size += len(lines) + len(body)
    return b"".join([json.dumps(entries).encode(), b"\n", *parts])


def apply(answer: bytes, copies: dict[str, Copy]) -> None:
    entries, _, data = answer.partition(b"\n")
    start = 0
    for token, mark, head, lines, body in json.loads(entries or "[]"):
        middle, end = start + lines, start + lines + body
        copies[token].add(Mark(*mark), head, data[start:middle], data[middle:end])
        start = end
