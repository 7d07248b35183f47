"""Sends files, streams and events: with ranges, and never as a page that could run."""

import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

from aiohttp import hdrs, web

from shepherd.api.problems import Problem
from shepherd.errors import ShepherdError
from shepherd.jobs import File, Job
from shepherd.service.following import Event

logger = logging.getLogger(__name__)

Reader = Callable[[File, int, int], AsyncGenerator[bytes, None]]

INERT = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox; default-src 'none'"}
STREAMING = {**INERT, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


def job_headers(job: Job) -> dict[str, str]:
    return {"Shepherd-Job": job.id, "Shepherd-Model": str(job.target)}


async def send_file(
    request: web.Request,
    file: File,
    read: Reader,
    headers: Mapping[str, str] | None = None,
    status: int = 200,
) -> web.StreamResponse:
    headers = {**INERT, "Content-Type": file.content_type, "Accept-Ranges": "bytes", **(headers or {})}
    start, stop = 0, file.size
    if status == 200 and hdrs.RANGE in request.headers and (wanted := _range(request)) is not None:
        start, stop, _ = wanted.indices(file.size)
        if start >= stop:
            reply = Problem(416, "bad_range", f"The file has {file.size} bytes.").reply()
            reply.headers["Content-Range"] = f"bytes */{file.size}"
            return reply
        status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{file.size}"
    if file.data is not None:
        return web.Response(body=file.data[start:stop], status=status, headers=headers)

    stream = web.StreamResponse(status=status, headers=headers)
    stream.content_length = stop - start
    if request.method == hdrs.METH_HEAD:
        return stream
    async with aclosing(read(file, start, stop)) as chunks:
        return await _send(request, stream, await anext(chunks, b""), chunks)


async def send_stream(
    request: web.Request,
    content_type: str,
    pieces: AsyncGenerator[bytes, None],
    headers: Mapping[str, str] | None = None,
) -> web.StreamResponse:
    """Send each piece as it comes. With none at all, the reply is a 204."""
    headers = {**STREAMING, "Content-Type": content_type, **(headers or {})}
    async with aclosing(pieces):
        if (first := await anext(pieces, None)) is None:
            return web.Response(status=204)
        if request.method == hdrs.METH_HEAD:
            return web.StreamResponse(headers=headers)
        return await _send(request, web.StreamResponse(headers=headers), first, pieces)


async def send_events(
    request: web.Request, batches: AsyncGenerator[list[Event], None], headers: Mapping[str, str] | None = None
) -> web.StreamResponse:
    return await send_stream(request, "text/event-stream", _as_event_stream(batches), headers)


async def _as_event_stream(batches: AsyncGenerator[list[Event], None]) -> AsyncGenerator[bytes, None]:
    """An empty batch becomes a comment."""
    async with aclosing(batches):
        async for events in batches:
            frames = b"".join(map(_frame, events)) or b":\n\n"
            events.clear()  # They take several times the room of their frames, and the reader may be slow.
            yield frames


def _frame(event: Event) -> bytes:
    name = f"id: {event.id}\nevent: {event.name}" if event.id else f"event: {event.name}"
    return b"%s\ndata: %s\n\n" % (name.encode(), event.data)


async def _send(
    request: web.Request, stream: web.StreamResponse, first: bytes, rest: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    """An outage can be a problem reply only before the headers go, which is why `first` is read already."""
    try:
        await stream.prepare(request)
        await stream.write(first)
        async for piece in rest:
            await stream.write(piece)
    except (ShepherdError, OSError) as error:
        logger.info("A download broke off: %r", error)
        if request.transport is not None:
            request.transport.abort()  # So that the caller does not take a part for the whole.
    return stream


def _range(request: web.Request) -> "slice[int, int, int] | None":
    """HTTP allows a server to answer with the whole file what it does not support: several ranges, say."""
    if request.method != hdrs.METH_GET or hdrs.IF_RANGE in request.headers:
        return None
    try:
        return request.http_range
    except ValueError:
        return None
