"""Copies of a ledger. Each is a SQLite file, whichever database it was taken from. All of this blocks."""

import filecmp
import json
import logging
import sqlite3
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from shepherd.errors import ConfigError
from shepherd.groups import Item
from shepherd.ledger.batch_files import content_key
from shepherd.ledger.database import Connection
from shepherd.ledger.schema import NEWEST, check_format, migrate
from shepherd.ledger.sqlite import advice

logger = logging.getLogger(__name__)

_PAGE = 256
# A nameless row only refers to another job's outputs. A deleted job's files go before its last rows do.
_STORED = (
    "SELECT DISTINCT storage_key, size FROM files WHERE storage_key IS NOT NULL AND name <> '' "
    "AND job NOT IN (SELECT key FROM jobs WHERE model = '' AND state <> 'done')"
)
_UNMADE_ITEMS = (
    "SELECT last, made, items FROM group_pages JOIN job_groups ON key = group_key WHERE last > made"
)


class Copy:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.format = format_of(path)
        if not self.format:
            raise ConfigError(f"There is no ledger in {path}.")
        check_format(self.format)
        with _opened(path) as db:
            self.id = str(db.execute("SELECT id FROM ledger").fetchone()[0])

    def check(self) -> None:
        with _opened(self.path) as db:
            if (finding := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(finding.split()))

    def count_jobs(self) -> int:
        with _opened(self.path) as db:
            return int(db.execute("SELECT count(*) FROM jobs WHERE model <> ''").fetchone()[0])

    def stored_files(self) -> Generator[list[tuple[str, int]], None, None]:
        """The key and size of every file that it has in the store, a page at a time."""
        with _opened(self.path) as db:
            found = db.execute(_STORED)
            while page := found.fetchmany(_PAGE):
                yield page
            if "batch_files" in _tables(db):  # A ledger of the first format has none.
                found = db.execute("SELECT key, size FROM batch_files")
                while page := found.fetchmany(_PAGE):
                    yield [(content_key(key), size) for key, size in page]
            for last, made, page in db.execute(_UNMADE_ITEMS) if self.format > 1 else ():
                contents = [Item(*fields).content for fields in json.loads(page)[made - last :]]
                if stored := [
                    (each[0], int(each[1])) for each in contents if each and not isinstance(each, str)
                ]:
                    yield stored


def format_of(where: Path | str) -> int:
    """0 if there is no ledger."""
    if isinstance(where, str):
        with _postgres(where) as source:
            return _postgres_format(source)
    if not where.is_file() or not where.stat().st_size:  # To open it would throw away its write-ahead log.
        return 0
    with _opened(where) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'migrations'").fetchone():
            return 0
        return int(db.execute("SELECT coalesce(max(number), 0) FROM migrations").fetchone()[0])


def take(where: Path | str, path: Path) -> None:
    """Copy the ledger as of one moment, while nodes go on using it. `path` appears only when it is whole."""
    draft = path.with_name(f"{path.name}.partial")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        if isinstance(where, Path):
            with _opened(where) as source, _opened(draft, "rw") as copy:
                source.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
        else:
            with _opened(draft, "rw") as copy, _postgres(where) as server:
                _export(server, copy)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def keep_before_migration(path: Path) -> None:
    """The release that made the ledger cannot open it afterwards."""
    if 0 < (number := format_of(path)) < NEWEST:
        try:
            take(path, draft := path.with_name(f"{path.name}.format"))
            # An earlier copy may have other jobs; or the same, if the upgrade keeps failing.
            names = (Path(f"{draft}-{number}{f'.{nth}' if nth > 1 else ''}") for nth in count(1))
            kept = next(
                name for name in names if not name.exists() or filecmp.cmp(name, draft, shallow=False)
            )
            draft.replace(kept)
        except (ConfigError, OSError) as error:
            raise ConfigError(
                f"The ledger is copied before it is upgraded, and that failed. {error} Is there room for it?"
            ) from error
        logger.info("Upgrading the ledger. It is kept as it was in %s, which you may delete.", kept)


def load(copy: Copy, url: str) -> None:
    """Fill an empty PostgreSQL database, in one transaction."""
    with _opened(copy.path) as source, _postgres(url) as server:
        migrate(Connection(lambda sql, values: server.execute(*_for_psycopg(sql, values))), up_to=copy.format)
        for table in _tables(source):
            rows = source.execute(f"SELECT * FROM {table}")
            columns = ", ".join(column[0] for column in rows.description)
            server.execute(f"DELETE FROM {table}")
            with server.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as stream:
                for row in rows:
                    stream.write_row(row)
        server.execute("UPDATE nodes SET lease_until = least(lease_until, date_part('epoch', now()))")


def _export(server: Any, copy: sqlite3.Connection) -> None:
    server.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
    check_format(number := _postgres_format(server))
    copy.execute("BEGIN")
    migrate(Connection(copy.execute), up_to=number)
    for table in _tables(copy):
        columns = [column[0] for column in copy.execute(f"SELECT * FROM {table} LIMIT 0").description]
        copy.execute(f"DELETE FROM {table}")
        with server.cursor(name="export") as rows:
            rows.execute(f"SELECT {', '.join(columns)} FROM {table}")
            copy.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)
    copy.execute("COMMIT")


def _tables(db: sqlite3.Connection) -> list[str]:
    """In the order in which they were made, so that none refers to a later one."""
    select = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY rowid"
    return [name for (name,) in db.execute(select)]


def _postgres_format(server: Any) -> int:
    if server.execute("SELECT to_regclass('migrations')").fetchone()[0] is None:
        return 0
    return int(server.execute("SELECT coalesce(max(number), 0) FROM migrations").fetchone()[0])


def _for_psycopg(sql: str, values: Any) -> tuple[str, Any]:
    return (sql.replace("?", "%s"), values) if values else (sql, None)


def _postgres(url: str) -> Any:
    from shepherd.ledger.postgres import PostgreSQL  # Importing psycopg would slow every other start.

    return PostgreSQL(url).long_transaction()


@contextmanager
def _opened(path: Path, mode: str = "ro") -> Iterator[sqlite3.Connection]:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)) as db:
            yield db
    except sqlite3.OperationalError as error:
        raise ConfigError(f"{path} cannot be used: {error}.{advice(path)}") from error
    except sqlite3.DatabaseError as error:
        raise ConfigError(f"The ledger {path} is damaged: {error}. Restore a backup.") from error
