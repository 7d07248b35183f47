"""The node's end of the guard, a process that removes its containers and sockets, however the node ends."""

import asyncio
import hashlib
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

from shepherd.sheep.launchers import guard_process
from shepherd.sheep.launchers.host_paths import own_container
from shepherd.sheep.launchers.threads import in_own_thread

log = logging.getLogger(__name__)

CLOSE_DEADLINE = 10.0
REPLACE_PAUSE = 1.0
LONGEST_TEMP = 50
"""Leaves room for a link folder's name and its socket's, within the 104 bytes that macOS allows."""


class Guard:
    """Make one with `Guard.open`. Whatever it still holds when the node ends is removed."""

    def __init__(self, temp: Path, node_prefix: str) -> None:
        self.boot = secrets.token_hex(4)
        """Tells this run of the node from earlier and later ones."""
        self.temp = temp
        self._prefix = f"{node_prefix}{self.boot}-"
        self._held: set[str] = set()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._spawn()

    @classmethod
    @asynccontextmanager
    async def open(cls, node_id: str, scratch: Path | None = None) -> AsyncIterator[Self]:
        """`scratch` is the data root's, which a node in a container has to share with its runners anyway."""
        temp = await asyncio.to_thread(_short_temp, scratch)
        node_prefix = _node_prefix(node_id)
        await asyncio.to_thread(guard_process.remove_link_folders, temp, node_prefix)
        guard = cls(temp, node_prefix)
        guard.own(guard._keep_alive())
        try:
            yield guard
        finally:
            for task in guard._tasks:
                task.cancel()
            guard._pipe.close()
            await asyncio.wait([*guard._tasks, guard._exited], timeout=CLOSE_DEADLINE)

    @property
    def pid(self) -> int:
        return self._process.pid

    def link_folder(self) -> Path:
        """Make a private folder whose path is short enough for a Unix socket. This blocks."""
        return Path(tempfile.mkdtemp(prefix=self._prefix, dir=self.temp))

    def hold(self, container: str) -> None:
        self._held.add(container)
        self._tell(f"hold {container}\n")

    def release(self, container: str) -> None:
        self._held.discard(container)
        self._tell(f"release {container}\n")

    def own(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run clean-up that may outlast its caller. It is cancelled when the guard's process takes over."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._disown)
        return task

    def _disown(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("Cleaning up after a runner failed.", exc_info=task.exception())

    def _tell(self, line: str) -> None:
        if self._pipe.closed:
            return
        try:
            os.write(self._pipe.fileno(), line.encode())
        except (BrokenPipeError, BlockingIOError):
            # It is dead, or has long stopped reading. Its successor is told everything.
            self._process.kill()

    def _spawn(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", guard_process.__file__, self.temp, self._prefix],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        os.set_blocking(self._pipe.fileno(), False)
        self._exited = in_own_thread(self._process.wait, "guard")
        for container in list(self._held):
            self.hold(container)

    async def _keep_alive(self) -> None:
        while True:
            status = await asyncio.shield(self._exited)
            log.error("The guard process %d ended with status %d; starting another.", self.pid, status)
            self._pipe.close()
            try:
                self._spawn()
            except OSError as error:
                log.error("No guard could be started, so runners would outlive a killed node: %s", error)
            await asyncio.sleep(REPLACE_PAUSE)


def is_guarded(node_id: str) -> bool:
    """Whether a guard of that node is running, as far as this process can see. This blocks."""
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"\0{_node_prefix(node_id)}".encode() in command.read_bytes():
                return True
    return False


def _node_prefix(node_id: str) -> str:
    return f"shepherd-{hashlib.sha256(node_id.encode()).hexdigest()[:12]}-"


def _short_temp(scratch: Path | None) -> Path:
    choices = [Path(tempfile.gettempdir()), Path("/tmp")]
    if scratch is not None and "TMPDIR" not in os.environ and own_container():
        choices.insert(0, scratch)
    return next(folder for folder in choices if len(os.fsencode(folder)) <= LONGEST_TEMP)
