"""Takes a request's inputs into memory or the store, as they arrive."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from posixpath import splitext
from typing import NamedTuple, Self

from shepherd.config.units import format_size
from shepherd.errors import TooLarge, Unavailable
from shepherd.jobs import File
from shepherd.names import check_file_name
from shepherd.sheep.files import IN_MESSAGE
from shepherd.storage import Store

MOST_INPUTS = 1000
_BOUNDARY = re.compile(r'multipart/form-data.*;\s*boundary="?([^";]+)', re.IGNORECASE)


class Part(NamedTuple):
    name: str
    content_type: str
    content: bytes | AsyncIterator[bytes]
    size: int | None = None
    """Of a stream, where it is known beforehand."""
    filename: str | None = None
    """What its sender calls it. Several files under one name are told apart by this."""
    gzip: bool = False
    """That was its `Content-Encoding`."""


@dataclass(frozen=True)
class Form:
    """A multipart body that has yet to be read: as its parts, or else whole, as an HTTP model takes it."""

    parts: AsyncIterator[Part]
    whole: Callable[[], Part]

    def __aiter__(self) -> AsyncIterator[Part]:
        return self.parts


Body = Part | AsyncIterable[Part]


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"The inputs take more than {format_size(limit)}, which is `limits.input_size`.")


@dataclass(frozen=True)
class Uploads:
    store: Store
    inline_below: int
    tasks: asyncio.TaskGroup
    under_way: set[str] = field(default_factory=set)
    """The keys whose files no row names yet."""


class _FormHash:
    """Of a form that is kept whole, but for its boundary: a client makes up a new one for each try."""

    def __init__(self, boundary: bytes) -> None:
        self._boundary = b"--" + boundary
        self._hash = hashlib.sha256()
        self._undecided = b""

    def update(self, data: bytes) -> None:
        data = (self._undecided + data).replace(self._boundary, b"\0" * len(self._boundary))
        self._hash.update(data[: -len(self._boundary)])
        self._undecided = data[-len(self._boundary) :]

    def hexdigest(self) -> str:
        return hashlib.sha256(self._hash.digest() + self._undecided).hexdigest()


class Upload:
    """Small inputs stay in memory until it is known whether they are small together."""

    size = 0
    wanted = False
    """A row may name its files. Otherwise they are removed when the block ends."""
    _stored = False

    def __init__(self, uploads: Uploads, key: str, limit: int, *, hashed: bool) -> None:
        self.key = key
        self.files: list[File] = []
        self._uploads = uploads
        self._limit = limit
        self._hash: hashlib._Hash | _FormHash | None = hashlib.sha256() if hashed else None

    def __enter__(self) -> Self:
        self._uploads.under_way.add(self.key)
        return self

    def __exit__(self, *_: object) -> None:
        self._uploads.under_way.discard(self.key)
        if self._stored and not self.wanted:
            self._uploads.tasks.create_task(self._discard())

    @property
    def digest(self) -> str:
        """Of the inputs' names and bytes."""
        return self._hash.hexdigest() if self._hash else ""

    async def receive(self, body: Body) -> None:
        if isinstance(body, Part):
            if self._hash and (boundary := _BOUNDARY.match(body.content_type)):
                self._hash = _FormHash(boundary[1].encode())
            await self._add(body)
        else:
            filenames: dict[str, str | None] = {}
            async for part in body:
                if len(self.files) == MOST_INPUTS:
                    raise TooLarge(f"A job may have {MOST_INPUTS} inputs. Put the files in an archive.")
                if part.filename and (first := filenames.get(part.name)):
                    part = part._replace(name=self._beside(part.name, first, part.filename))
                else:
                    filenames[part.name] = part.filename
                check_file_name(part.name, [file.name for file in self.files])
                await self._add(part)
        if self.size >= self._uploads.inline_below:
            for position, file in enumerate(self.files):
                if file.key is None:
                    await self._uploads.store.put(key := self._place(position), file.data or b"")
                    self.files[position] = file._replace(key=key)
            await self._uploads.store.check_room(self.size)

    def _beside(self, field: str, first: str, filename: str) -> str:
        """A field with several files is a folder of them. Phones call every picture the same."""
        for position, file in enumerate(self.files):
            if file.name == field:
                self.files[position] = file._replace(name=check_file_name(f"{field}/{first}"))
                if self._hash:
                    self._hash.update(f"\0{self.files[position].name}\0".encode())
        name, taken = f"{field}/{filename}", {file.name for file in self.files}
        stem, suffix = splitext(name)
        numbered = (f"{stem}-{number}{suffix}" for number in count(2))
        return next(each for each in chain([name], numbered) if each not in taken)

    async def _add(self, part: Part) -> None:
        before = self.size
        key, data = None, None
        if isinstance(part.content, bytes):
            data = self._count(part.content)
        else:
            if part.size is not None and before + part.size > self._limit:
                raise too_large(self._limit)
            head = []
            async for chunk in part.content:
                head.append(self._count(chunk))
                if self.size > max(self._uploads.inline_below, IN_MESSAGE):
                    key = self._place(len(self.files))
                    await self._uploads.store.write(key, self._rest(head, part.content))
                    break
            else:
                data = b"".join(head)
        file = File(part.name, self.size - before, part.content_type, key, data)
        self.files.append(file)
        if self._hash:
            self._hash.update(f"\0{file.name}\0{file.size}\0".encode())

    async def _rest(self, head: list[bytes], chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield b"".join(head)
        async for chunk in chunks:
            yield self._count(chunk)

    def _count(self, chunk: bytes) -> bytes:
        self.size += len(chunk)
        if self.size > self._limit:
            raise too_large(self._limit)
        if self._hash:
            self._hash.update(chunk)
        return chunk

    def _place(self, position: int) -> str:
        self._stored = True
        return f"{self.key}/inputs/{position}"

    async def _discard(self) -> None:
        with suppress(Unavailable):  # The sweeper comes later.
            await self._uploads.store.delete(self.key)
