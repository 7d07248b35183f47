"""Reads a request whose model is named somewhere in its body, in bounded memory, and changes none of it."""

import asyncio
import codecs
import json
import mmap
import os
import re
import tempfile
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeVar

from aiohttp import hdrs, web

from shepherd.api.bodies import SMALL
from shepherd.config.settings import KiB, MiB
from shepherd.config.units import format_size
from shepherd.errors import Malformed, TooLarge, Unavailable
from shepherd.names import quoted
from shepherd.service.uploads import MOST_INPUTS, Body, Form, Part

T = TypeVar("T")
Span = tuple[int, int]
View = bytes | bytearray | mmap.mmap

LARGEST_JSON = 64 * MiB
MOST_TOKENS = 4_000_000
"""Strings and brackets in one JSON body."""
LONGEST_FIELD = 64 * KiB
QUICK = 32 * KiB
"""Up to this size, a body is looked through sooner than a thread could be asked to."""
_PIECE = 256 * KiB

STRING = rb'"(?:[^"\\]++|\\.)*+"?'
"""It matches an unfinished one too, or a search would start again at each of its escaped quotes."""
_OUTER = re.compile(STRING + rb"|[][{},:]", re.DOTALL)
_INNER = re.compile(STRING + rb"|[][{}]", re.DOTALL)
_OPENING = re.compile(rb"\s*\{")


async def decoded(request: web.Request, body: Body) -> AsyncIterator[bytes]:
    """The body, with its `Content-Encoding` undone. Whoever reads it counts it."""
    encoding = request.headers.get(hdrs.CONTENT_ENCODING, "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise Malformed(f"The body's encoding is {quoted(encoding)}. Send it plain, or as gzip or deflate.")
    part = body.whole() if isinstance(body, Form) else body
    assert isinstance(part, Part)
    chunks = _once(part.content) if isinstance(part.content, bytes) else part.content
    async for chunk in chunks if encoding == "identity" else _inflated(chunks):
        yield chunk


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
    async for chunk in chunks:
        full = False
        while chunk or (full and not inflater.eof):
            if inflater.eof:  # A gzip file may be several, one after another.
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
            try:
                piece = inflater.decompress(chunk, _PIECE)
            except zlib.error as error:
                raise Malformed(f"The body is not what its `Content-Encoding` says: {error}.") from None
            chunk, full = inflater.unused_data or inflater.unconsumed_tail, len(piece) == _PIECE
            yield piece
            await asyncio.sleep(0)
    if not inflater.eof:
        raise Malformed("The compressed body is cut off.")


class Spool:
    """A body: in memory while it is small, and then in a file that has no name."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self._folder = folder
        self._held = bytearray()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held = bytearray()
        if self._file is not None:  # Closing frees the blocks, which takes long for a large file.
            asyncio.get_running_loop().run_in_executor(None, self._file.close)
            self._file = None

    async def fill(self, chunks: AsyncIterator[bytes], limit: int, refusal: Callable[[], TooLarge]) -> None:
        async for chunk in chunks:
            self.size += len(chunk)
            if self.size > limit:
                raise refusal()
            self._held += chunk
            if len(self._held) > SMALL:
                await asyncio.to_thread(self._flush)
        if self._file is not None:
            await asyncio.to_thread(self._flush)

    def read(self, start: int, stop: int) -> bytes:
        """This may block: see `study`."""
        if self._file is None:
            return bytes(self._held[start:stop])
        return os.pread(self._file.fileno(), max(stop - start, 0), start)

    async def study(self, look: Callable[[], T]) -> T:
        return look() if self.size <= QUICK else await asyncio.to_thread(look)

    def scan(self, look: Callable[[View], T]) -> T:
        if self._file is None:
            return look(self._held)
        return look(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))

    async def drain(self, *pieces: Span | bytes) -> AsyncIterator[bytes]:
        """Those parts of it, and any bytes between. It is then let go of, since the caller may wait long."""
        with self:
            for piece in pieces:
                if isinstance(piece, bytes):
                    yield piece
                    continue
                for start in range(*piece, _PIECE):
                    span = start, min(start + _PIECE, piece[1])
                    yield await asyncio.to_thread(self.read, *span) if self._file else self.read(*span)

    def _flush(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.write(self._held)
            self._file.flush()
        except OSError as error:
            raise Unavailable(f"The body cannot be kept in {self._folder}: {error.strerror}.") from error
        self._held = bytearray()


class JsonBody(NamedTuple):
    spool: Spool
    start: int
    """After any byte order mark."""
    fields: dict[str, Span]

    @classmethod
    def read(cls, spool: Spool) -> Self:
        """A large one is not parsed here, so it costs no memory. Its model has the last word on it."""
        start = len(codecs.BOM_UTF8) if spool.read(0, 3) == codecs.BOM_UTF8 else 0
        if spool.size <= QUICK:
            _parsed(spool.read(start, spool.size), "The body")
        return cls(spool, start, spool.scan(lambda view: json_fields(view, start)))

    def value(self, name: str) -> Any:
        start, stop = self.fields.get(name, (0, 0))
        if stop - start > LONGEST_FIELD:
            raise Malformed(f"{quoted(name)} may take {format_size(LONGEST_FIELD)}.")
        return _parsed(self.spool.read(start, stop), quoted(name)) if stop else None


def json_fields(text: View, start: int = 0) -> dict[str, Span]:
    """Where the value of each of an object's fields is, with the blanks around it."""
    if (opening := _OPENING.match(text, start)) is None:
        raise Malformed('The body must be a JSON object, such as {"model": "chat", ...}.')
    fields: dict[str, Span] = {}
    depth, position, name = 1, opening.end(), None
    since = position
    for _ in range(MOST_TOKENS):
        if (token := (_OUTER if depth == 1 else _INNER).search(text, position)) is None:
            raise Malformed("The body is not JSON: it is cut off.")
        at, position = token.span()
        mark = text[at]
        if mark in b"[{":
            depth += 1
        elif depth > 1:
            depth -= mark in b"]}"
        elif mark in b":":
            name, since = _field_name(bytes(text[since : min(at, since + LONGEST_FIELD)]), fields), position
        elif mark in b",]}":
            if name is not None:
                fields[name] = (since, at)
            if mark not in b",":
                return fields
            name, since = None, position
    raise TooLarge(f"A JSON body may hold {MOST_TOKENS:,} strings and brackets.")


def _field_name(text: bytes, earlier: dict[str, Span]) -> str:
    if not isinstance(name := _parsed(text, "The body"), str):
        raise Malformed("The body is not JSON: a field's name is not in quotes.")
    if name == "model" and name in earlier:  # Its server might go by another one than Shepherd does.
        raise Malformed("The body has `model` twice.")
    if len(earlier) == MOST_INPUTS:
        raise TooLarge(f"The body may have {MOST_INPUTS} fields.")
    return name


def _parsed(text: bytes, what: str) -> Any:
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{what} is not JSON in UTF-8: {error}.") from None


class Field(NamedTuple):
    name: str
    content_type: str
    span: Span


class Multipart(NamedTuple):
    spool: Spool
    fields: list[Field]

    @classmethod
    def read(cls, spool: Spool, boundary: bytes) -> Self:
        delimiter = b"\r\n--" + boundary
        marks = [-2] if spool.read(0, len(delimiter) - 2) == delimiter[2:] else []
        for mark in _occurrences(spool, delimiter):
            marks.append(mark)
            if spool.read(mark + len(delimiter), mark + len(delimiter) + 2) == b"--":
                spans = [(start + len(delimiter), stop) for start, stop in pairwise(marks)]
                return cls(spool, [_field(spool, *span) for span in spans])
            if len(marks) > MOST_INPUTS:
                raise TooLarge(f"A form may have {MOST_INPUTS} fields.")
        raise Malformed("The form is cut off, or its boundary is not that of its `Content-Type`.")

    def one(self, name: str) -> Field | None:
        found = [field for field in self.fields if field.name == name]
        if len(found) > 1:
            raise Malformed(f"The form has `{name}` twice.")
        return found[0] if found else None

    def text(self, field: Field | None) -> str | None:
        if field is None:
            return None
        if field.span[1] - field.span[0] > LONGEST_FIELD:
            raise TooLarge(f"The field {quoted(field.name)} may take {format_size(LONGEST_FIELD)}.")
        try:
            return self.spool.read(*field.span).decode()
        except UnicodeDecodeError:
            raise Malformed(f"The field {quoted(field.name)} is not UTF-8 text.") from None


def form_boundary(content_type: str) -> bytes:
    header = Message()
    header["Content-Type"] = content_type
    if header.get_content_type() != "multipart/form-data" or not (boundary := header.get_boundary()):
        raise Malformed("This route takes `multipart/form-data` with a boundary, as `curl -F` sends it.")
    return boundary.encode()


def _occurrences(spool: Spool, wanted: bytes) -> Iterator[int]:
    for start in range(0, spool.size, MiB):
        window, at = spool.read(start, start + MiB + len(wanted) - 1), -1
        while (at := window.find(wanted, at + 1)) >= 0:
            yield start + at


def _field(spool: Spool, start: int, stop: int) -> Field:
    head, blank, _ = spool.read(start, min(start + 8 * KiB, stop + 2)).partition(b"\r\n\r\n")
    headers = HeaderParser().parsestr(head.decode(errors="replace").lstrip())
    if not blank or not (name := headers.get_param("name", header="content-disposition")):
        raise Malformed("Every part of a form needs a field name, within 8 KiB of headers.")
    content_type = str(headers.get("content-type", ""))
    return Field(collapse_rfc2231_value(name), content_type, (min(start + len(head) + 4, stop), stop))
