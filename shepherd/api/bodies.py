"""Reads a submission's body as inputs: one for a raw body, or one for each part."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import lru_cache, partial
from typing import TypeVar

from aiohttp import BodyPartReader, HttpVersion11, hdrs, web
from aiohttp.http import HttpProcessingError

from shepherd.config.settings import KiB
from shepherd.errors import Malformed, QueueFull
from shepherd.names import quoted
from shepherd.service.uploads import Body, Form, Part

T = TypeVar("T")

SILENCE = 60.0
SLOWEST = 1 * KiB
"""Bytes a second. An upload may fall `SILENCE` behind this pace, and cannot get ahead of it."""
MOST_UPLOADS = 512
SMALL = 256 * KiB
"""A body up to this size costs no more than its connection does, and is not counted as an upload."""
_WHOLE = 16 * KiB
"""A body up to this size is passed on as bytes, which stay in memory for as long as its caller waits."""
_CHUNK = 256 * KiB
_ABSOLUTE = re.compile(r';\s*name=\s*"((?:/|\\(?!"))[^"]*)"', re.IGNORECASE)
"""aiohttp drops the slashes that begin a part's name."""
_BROKEN = (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError, OSError)


def ask_for_body(request: web.Request) -> None:
    waits = request.headers.get(hdrs.EXPECT, "").lower() == "100-continue"
    if waits and request.version == HttpVersion11 and request.transport is not None:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


class Arrival:
    """One body on its way in. While it is a large one, it is among the node's `UPLOADS`."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._time_left = SILENCE
        self._received = 0
        self._counted_in: set[Arrival] | None = None

    def __enter__(self) -> Body:
        request = self._request
        content_type = request.headers.get(hdrs.CONTENT_TYPE, "")
        if content_type[:19].lower() == "multipart/form-data":
            whole = partial(Part, "input", fit_content_type(content_type))
            return Form(self._parts(), lambda: whole(self.chunks(), request.content_length))
        content_type = fit_content_type(content_type)
        gzip = request.headers.get(hdrs.CONTENT_ENCODING, "").lower() in ("gzip", "x-gzip")
        if request.content.is_eof() and request.content.total_bytes <= _WHOLE:  # It came with the headers.
            return Part("input", content_type, request.content.read_nowait(), gzip=gzip)
        return Part("input", content_type, self.chunks(), request.content_length, gzip=gzip)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._counted_in is not None:
            self._counted_in.remove(self)
            self._counted_in = None

    async def chunks(self) -> AsyncIterator[bytes]:
        self._begin()
        while chunk := await self._receive(self._request.content.readany):
            yield chunk
        self.close()  # The request may go on, as a wait for its job.

    async def _parts(self) -> AsyncIterator[Part]:
        self._begin()
        reader = await self._receive(self._request.multipart)
        while (part := await self._receive(reader.next)) is not None:
            if not isinstance(part, BodyPartReader) or not part.name:
                raise Malformed(
                    "Every part of a multipart body needs a field name, and may not itself be multipart."
                )
            if absolute := _ABSOLUTE.search(part.headers[hdrs.CONTENT_DISPOSITION]):
                raise Malformed(f"{quoted(absolute[1])} cannot name a file: it must be a relative path.")
            content_type = fit_content_type(part.headers.get(hdrs.CONTENT_TYPE))
            yield Part(part.name, content_type, self._part_chunks(part), filename=part.filename)
        self.close()

    async def _part_chunks(self, part: BodyPartReader) -> AsyncIterator[bytes]:
        while not part.at_eof():
            yield await self._receive(partial(part.read_chunk, _CHUNK))

    def _begin(self) -> None:
        self._count(self._request.content_length or 0)
        ask_for_body(self._request)

    def _count(self, size: int) -> None:
        if size > SMALL and self._counted_in is None:
            if len(uploads := self._request.app[UPLOADS]) >= MOST_UPLOADS:
                raise QueueFull(
                    f"This node is taking {MOST_UPLOADS} uploads already. Try later.", code="too_many_uploads"
                )
            uploads.add(self)
            self._counted_in = uploads

    async def _receive(self, read: Callable[[], Awaitable[T]]) -> T:
        """Only the time spent here is the caller's; slow storage is not held against it."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._time_left):
                result = await read()
        except TimeoutError:
            raise Malformed(
                f"The upload was silent for {SILENCE:g} s, or slower than {SLOWEST} bytes a second.",
                code="upload_stalled",
            ) from None
        except _BROKEN as error:
            raise Malformed(f"The body is cut off or malformed: {str(error)[:200]}") from None
        before, self._received = self._received, self._request.content.total_bytes
        gain = (self._received - before) / SLOWEST - (time.monotonic() - began)
        self._time_left = min(SILENCE, self._time_left + gain)
        self._count(self._received)
        return result


UPLOADS = web.AppKey("uploads", set[Arrival])


@lru_cache(maxsize=64)
def fit_content_type(sent: str | None) -> str:
    """It is sent back as a header, so it must be fit for one."""
    fit = sent and len(sent) <= 255 and sent.isascii() and sent.isprintable()
    return sent if sent and fit else "application/octet-stream"
