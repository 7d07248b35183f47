"""A running task's folder, as the node reads it. Everything here blocks.

The task can change anything in it at any moment. So paths are opened one part at a time, no link is followed,
and only regular files are read.
"""

import errno
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from shepherd.errors import Malformed
from shepherd.names import check_file_name
from shepherd.sheep.folders import DEEPEST, MOST_OUTPUTS
from shepherd.sheep.graphs import LARGEST, Graphs

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_HANDLE = getattr(os, "O_PATH", os.O_NONBLOCK) | os.O_NOFOLLOW
"""Merely to open a device can set it off."""


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.graphs = Graphs()
        self.closed = False
        """Its files are on their way to the store."""
        self._graphs_seen: tuple[int, int, int] | None = None
        self._one_reader = threading.Lock()

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """`name` has passed `check_file_name`."""
        *folders, last = name.split("/")
        with ExitStack() as stack:
            handle = stack.enter_context(_opened(self.path, _FOLDER))
            for folder in folders:
                handle = stack.enter_context(_opened(folder, _FOLDER, handle))
            handle = stack.enter_context(_opened(last, _HANDLE, handle))
            if not stat.S_ISREG(os.fstat(handle).st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            yield stack.enter_context(Path(f"/dev/fd/{handle}").open("rb"))

    def out(self) -> list[tuple[str, int]]:
        """The names and sizes of the files in `out/`."""
        with suppress(OSError), _opened(self.path / "out", _FOLDER) as folder:
            return sorted(islice(_files(folder, ""), MOST_OUTPUTS))
        return []

    def read_graphs(self) -> Graphs:
        with self._one_reader:
            if not self.closed:
                self._read_graphs()
            return self.graphs

    def close(self) -> None:
        with self._one_reader:
            self._graphs_seen = None  # Two writes in one tick of the clock look alike.
            self._read_graphs()
            self.closed = True

    def _read_graphs(self) -> None:
        try:
            with self.open("graphs.json") as file:
                status = os.fstat(file.fileno())
                if self._graphs_seen != (seen := (status.st_ino, status.st_size, status.st_ctime_ns)):
                    self.graphs, self._graphs_seen = self.graphs.updated(file.read(LARGEST + 1)), seen
        except FileNotFoundError:
            pass
        except OSError as error:
            self.graphs, self._graphs_seen = self.graphs.refusing(f"cannot be read ({error.strerror})"), None


@contextmanager
def _opened(name: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    handle = os.open(name, flags, dir_fd=folder)
    try:
        yield handle
    finally:
        os.close(handle)


def _files(folder: int, prefix: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError, Malformed):
                name, status = check_file_name(prefix + entry.name), entry.stat(follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    yield name, status.st_size
                elif stat.S_ISDIR(status.st_mode) and name.count("/") < DEEPEST:
                    with _opened(entry.name, _FOLDER, folder) as inner:
                        yield from _files(inner, f"{name}/")
