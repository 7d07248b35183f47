"""Processes that a model forks, or to which it sends a job."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from shepherd.runner import protocol
from shepherd.runner.protocol import Emitted, Progress, ProtocolError

_SILENCE = 10.0


class Reporter:
    """Takes a job's progress and pieces in any process. Only the runner's own may use the node's socket."""

    def __init__(self, folder: Path, deliver: Callable[[Progress | Emitted], None]) -> None:
        self._address = str(folder / "child")
        self._deliver = deliver
        self._pid = os.getpid()
        self._listener = socket.socket(socket.AF_UNIX)
        with suppress(OSError):  # If the folder is read-only, only children suffer, and they are told.
            self._listener.bind(self._address)
            self._listener.listen(socket.SOMAXCONN)
            threading.Thread(target=self._relay, name="shepherd-children", daemon=True).start()

    def __getstate__(self) -> dict[str, object]:
        return {"_address": self._address, "_pid": None}

    def __call__(self, message: Progress | Emitted) -> None:
        if os.getpid() == self._pid:
            self._deliver(message)
            return
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(None)
            connection.connect(self._address)
            connection.sendall(protocol.encode(message))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)  # Until it is on its way, so that the job's answer cannot overtake it.

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _relay(self) -> None:
        while self._listener.fileno() >= 0:
            try:
                with self._listener.accept()[0] as connection, connection.makefile("rb") as file:
                    connection.settimeout(_SILENCE)
                    if isinstance(message := protocol.decode(file.read()), (Progress, Emitted)):
                        self._deliver(message)
                    connection.shutdown(socket.SHUT_RDWR)  # A child that was forked meanwhile holds it open.
            except (OSError, ProtocolError):  # The child was killed, or there are no descriptors left.
                time.sleep(0.01)


def end_child(error: BaseException | None) -> NoReturn:
    """A forked child has left the model's method. It must end as a program would, and not serve jobs."""
    status = error.code if isinstance(error, SystemExit) else int(error is not None)
    if not isinstance(status, (int, type(None))):
        print(status, file=sys.stderr)
        status = 1
    if error is not None:
        if not isinstance(error, SystemExit):
            traceback.print_exception(type(error), error, error.__traceback__)
        traceback.clear_frames(error.__traceback__)  # This closes the files that it had open.
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(status or 0)
