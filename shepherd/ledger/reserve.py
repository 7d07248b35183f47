"""Room that is set aside on a SQLite ledger's disk. Deleting needs a commit, and a commit needs room."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shepherd.config.settings import MiB

SIZE = 16 * MiB
_HEADROOM = 6 * MiB
"""Always left free, for the write-ahead log."""


class Reserve:
    """A file that holds nothing. Its methods block."""

    def __init__(self, path: Path) -> None:
        self.owed = False
        """It was lent, and is not whole yet. The ledger must not grow meanwhile, or it never will be."""
        self._path = path
        self._lock = threading.Lock()

    def fill(self) -> None:
        """As far as the disk allows."""
        with self._lock, suppress(OSError), self._path.open("ab") as file:
            size = min(SIZE, file.tell() + shutil.disk_usage(self._path).free - _HEADROOM)
            if size > file.tell() and sys.platform == "linux":
                os.posix_fallocate(file.fileno(), 0, size)
            self.owed &= size < SIZE

    @contextmanager
    def lent(self) -> Iterator[None]:
        try:
            with self._lock:
                self.owed = True
                with suppress(OSError):
                    os.truncate(self._path, 0)
                yield
        finally:
            self.fill()
