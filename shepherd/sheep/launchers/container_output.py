"""Reads what a container prints, through the engine, if it has no link to the node."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from docker import DockerClient
from docker.errors import APIError

from shepherd.config.settings import KiB
from shepherd.errors import Unavailable
from shepherd.images import Engine

_MOST_UNREAD = 256 * KiB
_OUTAGE_PAUSE = 0.5


async def follow_output(engine: Engine, container: str, printed: Callable[[bytes], None]) -> None:
    """Pass on all that it prints, from its start. Return when it has ended, and all has been passed on."""
    since: float | None = None
    while True:
        pipe = _Pipe(printed)
        try:
            with suppress(Unavailable):
                if await engine.call(pipe.reader(container, since)):
                    return
        finally:
            pipe.close()
        since = pipe.heard_at or since
        await asyncio.sleep(_OUTAGE_PAUSE)


class _Pipe:
    """From a thread to the event loop. The thread waits while the loop is behind."""

    def __init__(self, printed: Callable[[bytes], None]) -> None:
        self.heard_at: float | None = None
        self._printed = printed
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._room = threading.Condition()
        self._closed = False

    def reader(self, container: str, since: float | None) -> Callable[[DockerClient], bool]:
        def read(client: DockerClient) -> bool:
            """Say whether the container has ended."""
            with suppress(APIError):  # It has been removed.
                for line in client.api.logs(container, stream=True, follow=True, since=since):
                    if not self._write(line):
                        return True
                return not client.api.inspect_container(container)["State"]["Running"]
            return True

        return read

    def close(self) -> None:
        with self._room:
            self._closed = True
        self._drain()

    def _write(self, data: bytes) -> bool:
        with self._room:
            self._room.wait_for(lambda: len(self._unread) < _MOST_UNREAD)
            if self._closed:
                return False
            if not self._unread:
                self._loop.call_soon_threadsafe(self._drain)
            self._unread += data
            self.heard_at = time.time()
        return True

    def _drain(self) -> None:
        with self._room:
            data, self._unread = bytes(self._unread), bytearray()
            self._room.notify()
        if data:
            self._printed(data)
