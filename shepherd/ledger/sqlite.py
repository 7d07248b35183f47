"""All that is particular to SQLite: connections, their threads, transactions and migrations."""

import asyncio
import secrets
import sqlite3
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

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
        self._connection: Connection | None = None
        self._calls = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._serve, name="ledger", daemon=True).start()

    def run(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        return self._call(partial(self._transact, work))

    async def close(self) -> None:
        await self._call(self._disconnect)
        self._calls.put(None)

    def _call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """An executor would do, but its second future and its locks add to every commit's latency."""
        future = self._loop.create_future()
        self._calls.put((function, future))
        return future

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                self._loop.call_soon_threadsafe(_settle, future, function(), None)
            except Exception as error:  # noqa: BLE001 (it is raised again in the caller)
                self._loop.call_soon_threadsafe(_settle, future, None, error)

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


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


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
