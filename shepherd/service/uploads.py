"""Takes a request's inputs into memory or the store, as they arrive."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator
from typing import NamedTuple

from shepherd.config.units import format_size
from shepherd.errors import TooLarge
from shepherd.jobs import File, check_file_name
from shepherd.sheep.staging import IN_MESSAGE
from shepherd.storage import Store

MOST_INPUTS = 1000


class Part(NamedTuple):
    name: str
    content_type: str
    content: bytes | AsyncIterator[bytes]
    size: int | None = None
    """Of a stream, where it is known beforehand."""


Body = Part | AsyncIterable[Part]


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"The inputs take more than {format_size(limit)}, which is `limits.input_size`.")


class Upload:
    """Small inputs stay in memory until it is known whether they are small together."""

    def __init__(self, store: Store, key: str, inline_below: int, limit: int, *, hashed: bool) -> None:
        self.stored = False
        """Whether anything may have reached the store."""
        self._store = store
        self._key = key
        self._inline_below = inline_below
        self._limit = limit
        self._hash = hashlib.sha256() if hashed else None
        self._files: list[File] = []
        self._size = 0

    @property
    def digest(self) -> str:
        """Of the inputs' names and bytes."""
        return self._hash.hexdigest() if self._hash else ""

    async def receive(self, body: Body) -> tuple[File, ...]:
        if isinstance(body, Part):
            await self._add(body)
        else:
            async for part in body:
                if len(self._files) == MOST_INPUTS:
                    raise TooLarge(f"A job may have {MOST_INPUTS} inputs. Put the files in an archive.")
                check_file_name(part.name, [file.name for file in self._files])
                await self._add(part)
        if self._size >= self._inline_below:
            for position, file in enumerate(self._files):
                if file.key is None:
                    await self._store.put(key := self._place(position), file.data or b"")
                    self._files[position] = file._replace(key=key)
        return tuple(self._files)

    async def _add(self, part: Part) -> None:
        before = self._size
        key, data = None, None
        if isinstance(part.content, bytes):
            data = self._count(part.content)
        else:
            if part.size is not None and before + part.size > self._limit:
                raise too_large(self._limit)
            head = []
            async for chunk in part.content:
                head.append(self._count(chunk))
                if self._size > max(self._inline_below, IN_MESSAGE):
                    key = self._place(len(self._files))
                    await self._store.write(key, self._rest(head, part.content))
                    break
            else:
                data = b"".join(head)
        file = File(part.name, self._size - before, part.content_type, key, data)
        self._files.append(file)
        if self._hash:
            self._hash.update(f"\0{file.name}\0{file.size}\0".encode())

    async def _rest(self, head: list[bytes], chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        yield b"".join(head)
        async for chunk in chunks:
            yield self._count(chunk)

    def _count(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        if self._size > self._limit:
            raise too_large(self._limit)
        if self._hash:
            self._hash.update(chunk)
        return chunk

    def _place(self, position: int) -> str:
        self.stored = True
        return f"{self._key}/inputs/{position}"
