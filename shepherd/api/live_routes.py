"""The routes that follow a job while it runs: its log, and its server-sent events."""

import codecs
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.downloads import last_lines, send_log, send_stream
from shepherd.api.query import flag, integer, job_id, read_query
from shepherd.service.following import Event, Following
from shepherd.service.jobs import Jobs

KEEP_AWAKE = 10.0
"""Proxies drop a connection that has been silent for long."""


class LiveRoutes:
    def __init__(self, jobs: Jobs, following: Following) -> None:
        self._jobs = jobs
        self._following = following

    def table(self) -> list[web.RouteDef]:
        return [web.get("/v1/jobs/{id}/logs", self.logs), web.get("/v1/jobs/{id}/events", self.events)]

    async def logs(self, request: web.Request) -> web.StreamResponse:
        query = read_query(request, ["tail", "follow"])
        tail, follow = integer(query, "tail", 0, 100_000), flag(query, "follow")
        job = await self._jobs.get(job_id(request), owner=request[CALLER].sees)
        if not follow:
            return send_log(await self._following.log(job), tail)
        text = _as_text(self._following.follow_log(job), tail)
        return await send_stream(request, "text/plain; charset=utf-8", text)

    async def events(self, request: web.Request) -> web.StreamResponse:
        read_query(request)
        job = await self._jobs.get(job_id(request), owner=request[CALLER].sees)
        events = self._following.events(job, request.headers.get("Last-Event-ID", ""))
        return await send_stream(request, "text/event-stream", as_event_stream(events))


async def as_event_stream(batches: AsyncGenerator[list[Event], None]) -> AsyncGenerator[bytes, None]:
    spoke_at = time.monotonic()
    async with aclosing(batches):
        async for events in batches:
            if events or time.monotonic() - spoke_at >= KEEP_AWAKE:
                spoke_at = time.monotonic()
                yield b"".join(map(_frame, events)) or b":\n\n"


def _frame(event: Event) -> bytes:
    name = f"id: {event.id}\nevent: {event.name}" if event.id else f"event: {event.name}"
    return b"%s\ndata: %s\n\n" % (name.encode(), event.data)


async def _as_text(pieces: AsyncGenerator[bytes, None], tail: int | None) -> AsyncGenerator[bytes, None]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with aclosing(pieces):
        async for piece in pieces:
            yield decoder.decode(last_lines(piece, tail)).encode()
            tail = None
    yield decoder.decode(b"", final=True).encode()
