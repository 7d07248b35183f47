"""What the folder store and the S3 store have in common."""

from collections.abc import AsyncGenerator, AsyncIterable
from pathlib import Path
from typing import Protocol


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
