"""What the folder store and the S3 store have in common."""

import os
import stat
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

from shepherd.config.settings import KiB
from shepherd.errors import NotFound

T = TypeVar("T")

READ_BLOCK = 256 * KiB
PAGE = 1000


class Store(Protocol):
    """Bytes by key, under one ledger's prefix.

    Keys are Shepherd's own (`JOB_KEY/inputs/0`), never a user's text. A write is durable when it returns,
    and leaves either the whole file or nothing. Every operation raises `Unavailable` when the store is
    down or full, and those that read raise `NotFound` for a key that is not there.
    """

    async def put(self, key: str, data: bytes) -> None:
        """Write a small file from memory."""

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        """Write a stream of unknown length. What `chunks` raises is passed on unchanged."""

    async def adopt(self, key: str, path: Path) -> None:
        """Take over a local file. It is gone on success, and still there on failure."""

    async def get(self, key: str) -> bytes:
        """Read a small file into memory."""

    def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """Stream the bytes from `start` up to, but not including, `stop`."""

    async def copy_to(self, key: str, path: Path) -> None:
        """Make a local copy, and its parent folders. Changing the copy leaves the stored file alone."""

    async def delete(self, folder: str) -> None:
        """Remove every key under `folder/`. That there is none is no error."""

    def folders(self) -> AsyncGenerator[list[str], None]:
        """List the distinct first segments of all keys, a page at a time."""

    async def check_room(self, size: int) -> None:
        """Raise `Unavailable` if inputs of that size, just written, leave no room to run their job."""

    async def check(self) -> None:
        """Raise `Unavailable`, within a few seconds, unless a write could succeed now."""


class Blocks:
    """Regroups a stream's chunks into blocks of one size. The first short block is the last."""

    def __init__(self, chunks: AsyncIterable[bytes], size: int) -> None:
        self._chunks = aiter(chunks)
        self._size = size
        self._rest = memoryview(b"")

    async def take(self) -> bytearray:
        block = bytearray()
        while room := self._size - len(block):
            if not self._rest:
                if (chunk := await anext(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            block += self._rest[:room]
            self._rest = self._rest[room:]
        return block


def open_plain_file(path: Path) -> BinaryIO:
    """Open a file that a model may have swapped for a link or a pipe since it was listed."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if path.is_symlink() or not path.is_file():
            raise NotFound(f"There is no plain file at {path} to store.") from error
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise NotFound(f"There is no plain file at {path} to store.")
    return os.fdopen(descriptor, "rb")


def pages(entries: Iterator[T]) -> Generator[list[T], None, None]:
    while page := list(islice(entries, PAGE)):
        yield page
