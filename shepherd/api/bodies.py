"""Reads a submission's body as inputs: one for a raw body, or one for each part."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from aiohttp import BodyPartReader, hdrs, web
from aiohttp.http import HttpProcessingError

from shepherd.errors import Malformed
from shepherd.service.uploads import Body, Part

T = TypeVar("T")

SILENCE = 60.0
_CHUNK = 256 * 1024
_BROKEN = (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError, OSError)


def is_multipart(request: web.Request) -> bool:
    return request.headers.get(hdrs.CONTENT_TYPE, "")[:19].lower() == "multipart/form-data"


def read_body(request: web.Request) -> Body:
    if is_multipart(request):
        return _parts(request)
    content_type = _content_type(request.headers.get(hdrs.CONTENT_TYPE))
    if request.content.is_eof():  # It came with the headers.
        return Part("input", content_type, request.content.read_nowait())
    return Part("input", content_type, _raw_chunks(request))


async def _raw_chunks(request: web.Request) -> AsyncIterator[bytes]:
    while chunk := await _receive(request.content.readany()):
        yield chunk


async def _parts(request: web.Request) -> AsyncIterator[Part]:
    reader = await _receive(request.multipart())
    while (part := await _receive(reader.next())) is not None:
        if not isinstance(part, BodyPartReader) or not part.name:
            raise Malformed(
                "Every part of a multipart body needs a field name, and may not itself be multipart."
            )
        yield Part(part.name, _content_type(part.headers.get(hdrs.CONTENT_TYPE)), _part_chunks(part))


async def _part_chunks(part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await _receive(part.read_chunk(_CHUNK))


async def _receive(reading: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(SILENCE):
            return await reading
    except TimeoutError:
        raise Malformed(f"The upload was silent for {SILENCE:g} s.", code="upload_stalled") from None
    except _BROKEN as error:
        raise Malformed(f"The body is cut off or malformed: {str(error)[:200]}") from None


def _content_type(sent: str | None) -> str:
    """It is sent back as a header, so it must be fit for one."""
    fit = sent and len(sent) <= 255 and sent.isascii() and sent.isprintable()
    return sent if sent and fit else "application/octet-stream"
