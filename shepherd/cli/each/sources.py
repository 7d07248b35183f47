"""Which files a run reads, what their results are called, and the threads that take them."""

import os
import resource
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import click

from shepherd.cli.paths import written_out
from shepherd.client.uploads import walk
from shepherd.names import quoted


class Source(NamedTuple):
    path: Path
    name: str
    """Its path below what all the arguments have in common, so equal base names stay apart."""


class Sources:
    """Folders are walked anew each time, so no list of their files is kept. Hidden files are passed over."""

    def __init__(self, arguments: Sequence[str], pattern: str | None, results: Path | None) -> None:
        self._pattern = pattern
        self._results = results and results.resolve()
        paths = dict.fromkeys(written_out(Path(argument)) for argument in arguments)
        self._folders = {path for path in paths if path.is_dir()}
        for folder in [folder for folder in self._folders if folder.resolve() == self._results]:
            if len(paths) > 1:  # On a rerun, the shell's `*` includes it.
                self._folders.remove(folder)
                del paths[folder]
        self._paths = [path for path in paths if self._folders.isdisjoint(path.parents)]
        self.root = Path(
            os.path.commonpath({path if path in self._folders else path.parent for path in paths})
        )

    def __iter__(self) -> Iterator[Source]:
        skip = len(str(self.root).rstrip("/")) + 1
        for argument in self._paths:
            for path in self._walk(argument) if argument in self._folders else [argument]:
                yield Source(path, str(path)[skip:])

    def count(self) -> int:
        if not (total := sum(1 for _ in self)):
            raise click.UsageError(
                f"No file there is named like {quoted(self._pattern)}."
                if self._pattern
                else "There are no files there."
            )
        return total

    def _walk(self, folder: Path) -> Iterator[Path]:
        files = walk(folder, enter=lambda inner: inner.resolve() != self._results)
        return (file for file in files if fnmatchcase(file.name, self._pattern or "*"))


def for_each(
    sources: Iterable[Source],
    do: Callable[[Source], None],
    parallel: int,
    stopping: threading.Event,
    show: Callable[[], None],
) -> None:
    """The first error stops all threads, and is raised. `show` is called ten times a second."""
    _allow_open_files(3 * parallel + 64)
    files, taking = iter(sources), threading.Lock()
    errors: list[Exception] = []

    def keep_working() -> None:
        try:
            while not stopping.is_set():
                with taking:
                    source = next(files, None)
                if source is None:
                    return
                do(source)
        except Exception as error:  # noqa: BLE001 - The first is raised again in the main thread.
            errors.append(error)
            stopping.set()

    # Daemons, since an interrupted run has nothing to wait for: whatever they do can be repeated.
    threads = [threading.Thread(target=keep_working, daemon=True) for _ in range(parallel)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not errors:
                show()
                thread.join(0.1)
    finally:
        stopping.set()
    if errors:
        raise errors[0]


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
