"""What a container with nothing of Shepherd's in it needs: secrets as files, and a reader of its output."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError
from docker.types import LogConfig, Mount

from shepherd.config.settings import KiB
from shepherd.errors import Unavailable
from shepherd.images import Engine

SECRETS = "/run/secrets"
FOLLOWED_LOG = LogConfig(type="json-file", config={"max-size": "64m", "max-file": "2"})
"""A `log_config` that any engine can read back, with room for a burst that the reader has yet to see."""

_MOST_UNREAD = 256 * KiB
_OUTAGE_PAUSE = 0.5


def write_secrets(secrets: Mapping[str, bytes], folder: Path) -> list[Mount]:
    """Make `folder` hold these and no others, and give what mounts it. This blocks.

    The container's user may be anyone, so what keeps others out is the folder above. Use a runner's link
    folder for that, which goes even if the node is killed.
    """
    for file in folder.glob("*"):
        file.unlink()
    if not secrets:
        return []
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    for name, value in secrets.items():
        (folder / name).write_bytes(value)
        (folder / name).chmod(0o444)
    return [Mount(SECRETS, str(folder), type="bind", read_only=True)]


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
