"""The folder of results, and the journal in it by which a rerun goes on where the last run stopped."""

import json
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from shepherd.client import Job
from shepherd.errors import Conflict, ShepherdError

_SCHEMA = (
    # The lock lasts until the process ends, however it ends, and keeps a second run out.
    "PRAGMA locking_mode = EXCLUSIVE",
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",
    "BEGIN EXCLUSIVE",
    "CREATE TABLE IF NOT EXISTS run (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE IF NOT EXISTS files (
        name BLOB PRIMARY KEY, source BLOB NOT NULL UNIQUE, stamp TEXT, digest TEXT, job TEXT, outputs TEXT
    ) WITHOUT ROWID""",
    "COMMIT",
)
_COLUMNS = "name, stamp, digest, job, outputs"
_PAGE = 1000


class Entry(NamedTuple):
    name: str
    """Of its folder of results."""
    stamp: str | None = None
    digest: str | None = None
    job: str | None = None
    """Written before the job is submitted, so that no job is forgotten."""
    outputs: list[str] | None = None
    """Written after they are saved."""


class Journal:
    """What a run has sent and received. Threads may share it. Paths are bytes, as a name need not be text."""

    def __init__(self, path: Path, results: Path) -> None:
        self._path = path
        self._results = results.resolve()
        self._lock = threading.RLock()
        try:
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._unusable(error) from None
        for statement in _SCHEMA:
            self._execute(statement)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def recall(self, name: str) -> Any:
        rows = self._execute("SELECT value FROM run WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def remember(self, name: str, value: Any) -> None:
        self._execute("REPLACE INTO run VALUES (?, ?)", name, json.dumps(value))

    def entry(self, path: Path, wanted: str) -> Entry:
        """A file keeps the name that it first had. A new one gets `wanted`, unless another file has that."""
        source = os.fsencode(os.path.relpath(path, self._results))  # So that both may be moved together.
        with self._lock:
            if rows := self._execute(f"SELECT {_COLUMNS} FROM files WHERE source = ?", source):
                return _entry(rows[0])
            name = os.fsencode(wanted)
            for number in count(2):
                holders = self._execute("SELECT source FROM files WHERE name = ?", name)
                if not holders:
                    self._execute("INSERT INTO files (name, source) VALUES (?, ?)", name, source)
                    break
                if not os.path.lexists(self._results / os.fsdecode(holders[0][0])):  # It has moved here.
                    self._execute("UPDATE files SET source = ? WHERE name = ?", source, name)
                    break
                name = os.fsencode(f"{wanted}~{number}")
            return _entry(self._execute(f"SELECT {_COLUMNS} FROM files WHERE name = ?", name)[0])

    def write(self, entry: Entry) -> Entry:
        self._execute(
            "UPDATE files SET stamp = ?, digest = ?, job = ?, outputs = ? WHERE name = ?",
            *(entry.stamp, entry.digest, entry.job, json.dumps(entry.outputs), os.fsencode(entry.name)),
        )
        return entry

    def entries(self) -> Iterator[Entry]:
        after = b""
        while rows := self._execute(
            f"SELECT {_COLUMNS} FROM files WHERE name > ? ORDER BY name LIMIT {_PAGE}", after
        ):
            yield from map(_entry, rows)
            after = rows[-1][0]

    def clear(self) -> None:
        self._execute("DELETE FROM files")
        self._execute("DELETE FROM run")

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def _unusable(self, error: sqlite3.Error) -> ShepherdError:
        if "locked" in str(error):
            return Conflict(f"Another `--each` is writing to {self._results}. Let it end, or stop it.")
        return ShepherdError(f"The run's journal {self._path} cannot be used: {error}.")


def _entry(row: Any) -> Entry:
    name, stamp, digest, job, outputs = row
    return Entry(os.fsdecode(name), stamp, digest, job, json.loads(outputs or "null"))


class Results:
    """`NAME/` holds the outputs for the file NAME, and appears whole."""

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
