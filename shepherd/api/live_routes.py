"""The routes that follow a job while it runs: its log, and its server-sent events."""

import codecs
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.downloads import send_stream
from shepherd.api.query import flag, integer, job_id, read_query
from shepherd.service.following import Event, Following
from shepherd.service.jobs import Jobs


class LiveRoutes:
    def __init__(self, jobs: Jobs, following: Following) -> None:
        self._jobs = jobs
        self._following = following

    def table(self) -> list[web.RouteDef]:
        return [web.get("/v1/jobs/{id}/logs", self.logs), web.get("/v1/jobs/{id}/events", self.events)]

    async def logs(self, request: web.Request) -> web.StreamResponse:
        query = read_query(request, ["tail", "follow"])
        tail, follow = integer(query, "tail", 0, 100_000), flag(query, "follow")
        job = await self._jobs.get(job_id(request), files=False, owner=request[CALLER].sees)
        pieces = self._following.follow_log(job, tail) if follow else self._following.log(job, tail)
        return await send_stream(request, "text/plain; charset=utf-8", _as_text(pieces))

    async def events(self, request: web.Request) -> web.StreamResponse:
        read_query(request)
        job = await self._jobs.get(job_id(request), files=False, owner=request[CALLER].sees)
        events = self._following.events(job, request.headers.get("Last-Event-ID", ""))
        return await send_events(request, events)


async def send_events(
    request: web.Request, batches: AsyncGenerator[list[Event], None], headers: Mapping[str, str] | None = None
) -> web.StreamResponse:
    return await send_stream(request, "text/event-stream", as_event_stream(batches), headers)


async def as_event_stream(batches: AsyncGenerator[list[Event], None]) -> AsyncGenerator[bytes, None]:
    """An empty batch becomes a comment."""
    async with aclosing(batches):
        async for events in batches:
            frames = b"".join(map(_frame, events)) or b":\n\n"
            events.clear()  # They take several times the room of their frames, and the reader may be slow.
            yield frames


def _frame(event: Event) -> bytes:
    name = f"id: {event.id}\nevent: {event.name}" if event.id else f"event: {event.name}"
    return b"%s\ndata: %s\n\n" % (name.encode(), event.data)


async def _as_text(pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async with aclosing(pieces):
        async for piece in pieces:
            yield decoder.decode(piece).encode()
    yield decoder.decode(b"", final=True).encode()
