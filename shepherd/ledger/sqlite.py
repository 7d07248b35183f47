"""The ledger of a single node, in a file."""

import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from shepherd import clock
from shepherd.errors import ConfigError, Unavailable
from shepherd.ledger.database import Connection, Session, Topic

T = TypeVar("T")

_PRAGMAS = (
    "journal_mode = WAL",
    "journal_size_limit = 67108864",
    "synchronous = FULL",
    "fullfsync = ON",
    "foreign_keys = ON",
    "temp_store = MEMORY",
)


# Without an adapter, sqlite3 raises and drops an exception for each such value that it binds.
# These two change nothing, and run no Python code.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bytes, bytes)


class SQLite:
    shared = False

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigError(f"Shepherd needs SQLite 3.35+; this Python has {sqlite3.sqlite_version}.")
        self._path = path

    def session(self) -> Session:
        return _Session(self._path)

    async def news(self) -> AsyncIterator[tuple[Topic, list[str]]]:
        return
        yield


class _Session:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def transact(self, work: Callable[[Connection], T], write: bool) -> T:
        try:
            with self._connection or self._connect() as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                return work(Connection(db.execute))
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The ledger cannot be used: {error}.{self._advice()}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise ConfigError(f"The ledger {self._path} is damaged: {error}. Restore a backup.") from error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _advice(self) -> str:
        """SQLite reports some failures on a full disk as plain I/O errors."""
        with suppress(OSError):
            if shutil.disk_usage(self._path.parent).free < 2**20:
                return " The disk is full; free some space."
        return ""

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=4, isolation_level=None, cached_statements=512)
        db.create_function("ledger_clock", 0, clock.now)
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        self._connection = db
        return db
