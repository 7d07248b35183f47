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
from shepherd.ledger.reserve import Reserve

T = TypeVar("T")

_PRAGMAS = (
    "journal_mode = WAL",
    "journal_size_limit = 67108864",
    "synchronous = FULL",
    "fullfsync = ON",
    "foreign_keys = ON",
    "temp_store = MEMORY",
)
_MOST_PAGES = 2**32 - 2


# Without an adapter, sqlite3 raises and drops an exception for each such value that it binds.
# These two change nothing, and run no Python code.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bytes, bytes)


class SQLite:
    shared = False

    def __init__(self, path: Path, reserve: Reserve | None = None) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigError(f"Shepherd needs SQLite 3.35+; this Python has {sqlite3.sqlite_version}.")
        self._path = path
        self._reserve = reserve

    def session(self) -> Session:
        return _Session(self._path, self._reserve)

    message_session = session  # A node that is alone sends none.

    async def news(self) -> AsyncIterator[tuple[Topic, list[str]]]:
        return
        yield


def advice(path: Path) -> str:
    """SQLite reports some failures on a full disk as plain I/O errors."""
    with suppress(OSError):
        if shutil.disk_usage(path.parent).free < 2**20:
            return " The disk is full; free some space."
    return ""


class _Session:
    def __init__(self, path: Path, reserve: Reserve | None = None) -> None:
        self._path = path
        self._reserve = reserve
        self._capped = False
        self._connection: sqlite3.Connection | None = None

    def transact(self, work: Callable[[Connection], T], write: bool) -> T:
        try:
            with self._connection or self._connect() as db:
                if write and self._reserve and (self._reserve.owed or self._capped):
                    self._repay(db, self._reserve)
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                return work(Connection(db.execute))
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The ledger cannot be used: {error}.{advice(self._path)}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise ConfigError(f"The ledger {self._path} is damaged: {error}. Restore a backup.") from error

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _repay(self, db: sqlite3.Connection, reserve: Reserve) -> None:
        """Until then the ledger only reuses its free pages. A limit below its size stands for that size."""
        reserve.fill()
        self._capped = reserve.owed
        db.execute(f"PRAGMA max_page_count = {1 if self._capped else _MOST_PAGES}").fetchall()

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=4, isolation_level=None, cached_statements=512)
        db.create_function("ledger_clock", 0, clock.now)
        place = f"{self._path.resolve()} ({self._path.stat().st_ino})"
        db.create_function("ledger_place", 0, lambda: place)
        for pragma in _PRAGMAS:
            db.execute(f"PRAGMA {pragma}")
        self._connection = db
        return db


class ReserveSession(_Session):
    """For deleting on a full disk. It gives back no less room than it borrows."""

    def __init__(self, path: Path, reserve: Reserve) -> None:
        super().__init__(path)
        self._lent = reserve.lent

    def transact(self, work: Callable[[Connection], T], write: bool) -> T:
        with self._lent():
            self._empty_log()
            result = super().transact(work, write)
            self._empty_log()
        return result

    def _empty_log(self) -> None:
        with suppress(sqlite3.OperationalError):  # Then the transaction says what is wrong.
            db = self._connection or self._connect()
            db.execute("PRAGMA secure_delete = FAST")  # Or each freed page would go through the log.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
