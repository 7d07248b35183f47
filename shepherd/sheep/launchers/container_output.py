"""Reads what a container prints, through the engine, if it has no link to the node."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from docker import DockerClient
from docker.errors import APIError

from shepherd.config.settings import KiB
from shepherd.errors import Unavailable
from shepherd.images import Engine

_MOST_UNREAD = 256 * KiB
_OUTAGE_PAUSE = 0.5
_SKEW = timedelta(seconds=0.25)
"""How much older than the line of stdout before it a line of stderr may be, or the other way round."""


async def follow_output(engine: Engine, container: str, printed: Callable[[bytes], None]) -> None:
    """Pass on all that it prints, from its start. Return when it has ended, and all has been passed on."""
    log = _Log(container)
    while True:
        pipe = _Pipe(printed)
        try:
            with suppress(Unavailable):
                if await engine.call(partial(log.pass_on, pipe.write)):
                    return
        finally:
            pipe.close()
        await asyncio.sleep(_OUTAGE_PAUSE)


class _Log:
    """The engine's record of the output, and how far that has been read. Its methods block."""

    def __init__(self, container: str) -> None:
        self._container = container
        self._latest = datetime.fromtimestamp(1, UTC)
        self._passed = 0
        """The entries read, from the first with that time on. The pieces of a long line share one."""

    def pass_on(self, write: Callable[[bytes], bool], client: DockerClient) -> bool:
        """Say whether the container has ended, or `write` wants no more."""
        with suppress(APIError):  # It has been removed.
            if all(map(write, self._unread(client, follow=True))):
                if client.api.inspect_container(self._container)["State"]["Running"]:
                    return False
                # Some engines stop following at the exit, before they have recorded the last output.
                all(map(write, self._unread(client, follow=False)))
        return True

    def _unread(self, client: DockerClient, *, follow: bool) -> Iterator[bytes]:
        since, repeats, reached = (self._latest - _SKEW).timestamp(), self._passed, False
        for entry in client.api.logs(
            self._container, stream=True, follow=follow, since=since, timestamps=True
        ):
            stamp, _, data = entry.partition(b" ")
            try:
                at = datetime.fromisoformat(stamp.decode())
            except ValueError:  # The engine's own complaint about its log.
                yield entry
                continue
            reached = reached or at >= self._latest
            if at > self._latest:
                self._latest, self._passed, repeats = at, 0, 0
            elif repeats or not reached:
                repeats -= reached
                continue
            self._passed += at >= self._latest - _SKEW  # The engine would not send an older one again.
            yield data


class _Pipe:
    """From a thread to the event loop. The thread waits while the loop is behind."""

    def __init__(self, printed: Callable[[bytes], None]) -> None:
        self._printed = printed
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._room = threading.Condition()
        self._closed = False

    def close(self) -> None:
        with self._room:
            self._closed = True
        self._drain()

    def write(self, data: bytes) -> bool:
        with self._room:
            self._room.wait_for(lambda: len(self._unread) < _MOST_UNREAD)
            if self._closed:
                return False
            if not self._unread:
                self._loop.call_soon_threadsafe(self._drain)
            self._unread += data
        return True

    def _drain(self) -> None:
        with self._room:
            data, self._unread = bytes(self._unread), bytearray()
            self._room.notify()
        if data:
            self._printed(data)
