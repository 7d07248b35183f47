"""The folder of results: `NAME/` holds the outputs for the file NAME, and appears whole."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shepherd.cli.each.journal import Entry
from shepherd.client import Job


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        own = folder / ".shepherd"
        self.journal = own / "journal.db"
        self.failures = own / "failures.jsonl"
        self._drafts = own / "drafts"
        own.mkdir(parents=True, exist_ok=True)

    def clear_drafts(self) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)

    def has(self, entry: Entry) -> bool:
        place = self.folder / entry.name
        return entry.outputs is not None and all((place / name).exists() for name in entry.outputs or ["."])

    def save(self, entry: Entry, job: Job, on_bytes: Callable[[int, int], None]) -> None:
        place = self.folder / entry.name
        if place.exists():
            job.download(place, on_bytes=on_bytes)
        else:
            job.download(draft := self._drafts / job.id, on_bytes=on_bytes)
            place.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(place)

    def remove(self, entry: Entry) -> None:
        """Only what a run has put there goes."""
        place = self.folder / entry.name
        for name in entry.outputs or ():
            (place / name).unlink(missing_ok=True)
        folders = {parent for name in entry.outputs or () for parent in Path(name).parents}
        for folder in sorted(folders | {Path()}, reverse=True) if entry.outputs is not None else ():
            with suppress(OSError):
                (place / folder).rmdir()
