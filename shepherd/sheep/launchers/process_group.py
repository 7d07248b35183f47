"""A program on this machine and everything that it forks, started and stopped as one."""

import asyncio
import logging
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT, Exit
from shepherd.sheep.launchers.waiting import in_own_thread

log = logging.getLogger(__name__)

KILL_DEADLINE = 30.0
"""Generous, because a killed process can take many seconds to give a GPU's memory back."""


class ProcessGroup:
    """Starts at once, with no `await` at which a cancel could lose the process before the guard knows it."""

    def __init__(
        self, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str], guard: Guard
    ) -> None:
        self._leader = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._id = self._leader.pid
        self._guard = guard
        guard.hold("group", str(self._id))
        self._exited = in_own_thread(self._leader.wait, f"process-{self._id}")

        assert self._leader.stdout is not None
        self._pipe = self._leader.stdout
        self._output = b""
        self._empty = False
        os.set_blocking(self._pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._read)

    async def wait(self) -> Exit:
        status = await asyncio.shield(self._exited)
        self._read()
        output = self._output.decode(errors="replace")
        return Exit(signal=-status, output=output) if status < 0 else Exit(code=status, output=output)

    async def stop(self, grace: float) -> None:
        try:
            self._signal(signal.SIGTERM)
            if not await self._empties_within(grace):
                self._signal(signal.SIGKILL)
                if not await self._empties_within(KILL_DEADLINE):
                    log.warning("Process group %d is still there after SIGKILL.", self._id)
        finally:
            # A cancel cuts the grace short; it does not spare the group.
            self._signal(signal.SIGKILL)
            self._guard.release("group", str(self._id))
            self._read()
            self._close_pipe()

    def _signal(self, number: int) -> None:
        # Once the group has been empty, its id may be someone else's.
        if not self._empty:
            try:
                os.killpg(self._id, number)
            except (ProcessLookupError, PermissionError):  # macOS says the second of a group of zombies.
                self._empty = True

    async def _empties_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.shield(self._exited)
                # Only a parent is told of an exit, so the leader's children have to be polled.
                while self._has_members():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                return True
        return False

    def _has_members(self) -> bool:
        if not self._empty:
            # A node that is a container's first process inherits the orphans, and nobody else reaps them.
            with suppress(ChildProcessError):
                os.waitpid(-self._id, os.WNOHANG)
            self._signal(0)
        return not self._empty

    def _read(self) -> None:
        if self._pipe.closed:
            return
        with suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), 2**16):
                self._output = (self._output + chunk)[-KEPT_OUTPUT:]
            else:
                self._close_pipe()

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()
