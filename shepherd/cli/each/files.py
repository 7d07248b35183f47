"""Which files a run reads, and what their results are called."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import click

from shepherd.cli.folders import written_out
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
