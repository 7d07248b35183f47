"""What a node and a pod's agent say to each other: frames of one kind, a length, and that many bytes.

The node connects. The agent names its pod, the node gives the pod's token, and its first frame says what the
connection is for: `LINK`, `PUT` or `TAKE`. Both ends run the same release.
"""

import asyncio
import struct
from collections.abc import Mapping
from enum import IntEnum, auto
from pathlib import Path

from shepherd.errors import Malformed, Unavailable
from shepherd.names import check_file_name
from shepherd.runner.protocol import MAX_FRAME
from shepherd.sheep.folders import MOST_OUTPUTS

SILENCE = 60.0
"""A peer that neither speaks nor listens for this long is gone."""
_HEAD = struct.Struct("!BI")
_CHUNK = 2**20


class Kind(IntEnum):
    POD = auto()
    TOKEN = auto()
    LINK = auto()
    MESSAGE = auto()
    """One of the runner protocol's, either way."""
    LOG = auto()
    CLOSED = auto()
    """The runner has closed its log pipe, so it has ended."""
    PING = auto()
    """The agent sends it back, after all that the runner has said so far."""
    DROP = auto()
    PUT = auto()
    TAKE = auto()
    FILE = auto()
    DATA = auto()
    END = auto()
    """Of the files; with the reason, if they are not whole."""


class Wire:
    """Whatever goes wrong with the connection raises `Unavailable`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, kind: Kind, data: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.writelines([_HEAD.pack(kind, len(data)), data])

    async def drain(self) -> None:
        try:
            async with asyncio.timeout(SILENCE):
                await self._writer.drain()
        except OSError as error:
            raise Unavailable("The connection to its pod broke.") from error

    async def receive(self, most: int = MAX_FRAME) -> tuple[int, bytes]:
        try:
            async with asyncio.timeout(SILENCE):
                kind, size = _HEAD.unpack(await self._reader.readexactly(_HEAD.size))
                if size > most:
                    raise EOFError
                return kind, await self._reader.readexactly(size)
        except (OSError, EOFError) as error:
            raise Unavailable("The connection to its pod broke.") from error

    def close(self) -> None:
        self._writer.close()

    def abort(self) -> None:
        self._writer.transport.abort()

    async def send_files(self, files: Mapping[str, Path]) -> None:
        for name, path in files.items():
            self.send(Kind.FILE, name.encode())
            with await asyncio.to_thread(path.open, "rb") as file:
                while data := await asyncio.to_thread(file.read, _CHUNK):
                    self.send(Kind.DATA, data)
                    await self.drain()
        self.send(Kind.END)

    async def receive_files(self, folder: Path, most: float) -> None:
        """Raises `Malformed` for a bad name, for more than `most` bytes, or with the sender's reason."""
        kind, data = await self.receive(_CHUNK)
        for _ in range(MOST_OUTPUTS):
            if kind != Kind.FILE:
                break
            path = folder / check_file_name(data.decode(errors="replace"))
            await asyncio.to_thread(path.parent.mkdir, parents=True, exist_ok=True)
            with await asyncio.to_thread(path.open, "wb") as file:
                while (frame := await self.receive(_CHUNK))[0] == Kind.DATA:
                    if (most := most - len(frame[1])) < 0:
                        raise Malformed("They take more than `limits.output_size`.")
                    await asyncio.to_thread(file.write, frame[1])
            kind, data = frame
        if kind != Kind.END or data:
            raise Malformed(data[:1000].decode(errors="replace"))
