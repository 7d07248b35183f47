"""A program on this machine and all its descendants, started and stopped as one, through `supervisor.py`."""

import asyncio
import logging
import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from shepherd.sheep.launchers import supervisor
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT, Exit
from shepherd.sheep.launchers.threads import in_own_thread

log = logging.getLogger(__name__)

KILL_DEADLINE = 30.0
"""Generous, because a killed process can take many seconds to give a GPU's memory back."""


class ProcessGroup:
    """It cannot outlive the node. A program that cannot be run exits with 127, and its output says why."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        variables: Mapping[str, str],
        printed: Callable[[bytes], None] = lambda data: None,
    ) -> None:
        self._printed = printed
        self._supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__],
            cwd=folder,
            env=variables,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        orders, reports, output = self._supervisor.stdin, self._supervisor.stdout, self._supervisor.stderr
        assert orders and reports and output
        self._orders, self._pipe = orders, output
        self._id = self._supervisor.pid
        self._exited = in_own_thread(lambda: _exit_status(reports), f"process-{self._id}")
        self._emptied: asyncio.Future[None] | None = None
        self._output = b""
        self._order(marshal.dumps(list(map(str, command))))
        os.set_blocking(self._pipe.fileno(), False)
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._read)

    async def wait(self) -> Exit:
        status = await asyncio.shield(self._exited)
        self._read()
        output = self._output.decode(errors="replace")
        return Exit(signal=-status, output=output) if status < 0 else Exit(code=status, output=output)

    async def stop(self, grace: float) -> None:
        if self._emptied is None:
            os.kill(self._id, signal.SIGCONT)  # A frozen supervisor would obey nothing.
            self._order(b"T")
            self._emptied = in_own_thread(self._outlast, f"process-{self._id}")
        try:
            await asyncio.wait([self._emptied], timeout=grace)
            self._orders.close()
            await asyncio.wait([self._emptied], timeout=KILL_DEADLINE)
            if not self._emptied.done():
                log.warning("Descendants of process %d are still there after SIGKILL.", self._id)
        finally:
            self._orders.close()  # A cancel cuts the grace short; it spares nobody.
            self._read()
            self._close_pipe()

    def _order(self, order: bytes) -> None:
        with suppress(BrokenPipeError):
            self._orders.write(order)

    def _outlast(self) -> None:
        if self._supervisor.wait() != 0:
            supervisor.kill_all(self._id)

    def _read(self) -> None:
        if self._pipe.closed:
            return
        with suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), 2**16):
                self._output = (self._output + chunk)[-KEPT_OUTPUT:]
                self._printed(chunk)
            else:
                self._close_pipe()

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            self._pipe.close()


def _exit_status(reports: IO[bytes]) -> int:
    """A supervisor that says nothing was killed, and its program is as good as that."""
    with reports:
        return int(reports.readline() or -signal.SIGKILL)
