"""All that is particular to SQLite: connections, their threads, transactions and migrations."""

import asyncio
import secrets
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias, TypeVar

from shepherd.errors import ConfigError, Unavailable

Connection: TypeAlias = sqlite3.Connection
T = TypeVar("T")

MIGRATIONS = Path(__file__).with_name("migrations")
_APPLICATION_ID = int.from_bytes(b"Shep")


class Lane:
    """One connection, and the one thread that uses it. Each call is one transaction."""

    def __init__(self, path: Path, begin: str) -> None:
        self._path = path
        self._begin = begin
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._connection: Connection | None = None

    def run(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
        self._thread.shutdown(wait=False)

    def _transact(self, work: Callable[[Connection], T]) -> T:
        try:
            if self._connection is None:
                self._connection = _connect(self._path)
            with self._connection as db:
                db.execute(self._begin)
                return work(db)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"The ledger cannot be used: {error}.") from error

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()


class Database:
    """Readers have a connection of their own, so that they never wait for a commit."""

    def __init__(self, path: Path) -> None:
        self.writer = Lane(path, "BEGIN IMMEDIATE")
        self.reader = Lane(path, "BEGIN")

    async def close(self) -> None:
        await self.reader.close()
        await self.writer.close()


def migrate(path: Path, migrations: Path = MIGRATIONS) -> str:
    """Make the ledger or bring it up to date, each step whole or not at all. Return its id."""
    if sqlite3.sqlite_version_info < (3, 35):
        raise ConfigError(f"Shepherd needs SQLite 3.35 or newer; this Python has {sqlite3.sqlite_version}.")
    scripts = sorted(migrations.glob("*.sql"))
    try:
        db = _connect(path)
        try:
            _upgrade(db, path, scripts)
            db.execute(
                "INSERT INTO ledger SELECT ? WHERE NOT EXISTS (SELECT 1 FROM ledger)", [secrets.token_hex(8)]
            )
            return str(db.execute("SELECT id FROM ledger").fetchone()[0])
        finally:
            db.close()
    except sqlite3.Error as error:
        raise ConfigError(f"The ledger {path} cannot be opened: {error}.") from error


def _upgrade(db: Connection, path: Path, scripts: list[Path]) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(scripts):
        raise ConfigError(
            f"The ledger {path} has format {version}, and this Shepherd knows formats up to {len(scripts)}. "
            "Upgrade Shepherd."
        )
    db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # It can be chosen only before the first table.
    db.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(scripts[version:], version + 1):
        db.executescript(
            f"BEGIN IMMEDIATE; {script.read_text()}\n"
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT;"
        )


def _connect(path: Path) -> Connection:
    db = sqlite3.connect(path, timeout=4, isolation_level=None, cached_statements=512)
    for pragma in ("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON", "temp_store = MEMORY"):
        db.execute(f"PRAGMA {pragma}")
    return db
