"""Where a store's bytes come from: a client's stream, or a file that a model left."""

import os
import stat
from collections.abc import AsyncIterable
from pathlib import Path
from typing import BinaryIO

from shepherd.errors import NotFound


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
