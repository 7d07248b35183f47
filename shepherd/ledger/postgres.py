"""The ledger of several nodes, in PostgreSQL."""

import asyncio
import functools
import itertools
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from shepherd.errors import ConfigError, Unavailable
from shepherd.ledger.database import Connection, Cursor, Session, Topic

T = TypeVar("T")

DEADLINE = 6.0
"""For one statement. A frozen server keeps its connections open, so only we can end the wait."""
TO_MIGRATE = 3600.0
"""In its place during a migration, which reads whole tables."""

_CHANNEL = "shepherd"
_FUNCTIONS = {
    "ledger_clock()": "date_part('epoch', clock_timestamp())",
    # A table that is restored from a dump gets a new number.
    "ledger_place()": "concat('the database ', current_database(), ' (', 'ledger'::regclass::oid, ')')",
}
_WORDS_PER_NOTICE = 50  # A notice holds under 8000 bytes.
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Nodes commit in turn, each a whole group at a time. So no two can deadlock or claim the same job, and a
# limit that is checked in a transaction holds.
_LOCK = int.from_bytes(b"Shepherd")
_BEGIN_WRITE = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_LOCK})"
_BEGIN_MESSAGE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = off"
# No timeout of the server's covers a node that froze halfway through sending a statement.
_EVICT_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_LOCK}
    AND datname = current_database() AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '3s'
"""
_SETTINGS = {
    # The server takes the turn away from a node that is frozen or cut off in mid-transaction.
    "idle_in_transaction_session_timeout": "3s",
    "tcp_user_timeout": "3s",
    "lock_timeout": "5s",
    # Every statement has an index made for it. Statistics, which lag far behind a queue, must not veto that.
    **dict.fromkeys(["enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_hashjoin", "jit"], "off"),
    "enable_mergejoin": "off",
}
_DEFAULTS = {"connect_timeout": 3, "keepalives_idle": 10, "application_name": "shepherd"}
_MISTAKES = re.compile(r"authentication failed|no password supplied|no pg_hba.conf entry|\" does not exist")


class PostgreSQL:
    shared = True

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "utf8"}
        except psycopg.Error:  # Its message may quote the password.
            raise ConfigError("`database` is not a PostgreSQL URL. Are special characters escaped?") from None
        self._sender = secrets.token_hex(4)

    def session(self) -> Session:
        return _Session(self._options, self._sender, _BEGIN_WRITE)

    def message_session(self) -> Session:
        return _Session(self._options, self._sender, _BEGIN_MESSAGE)

    @contextmanager
    def long_transaction(self) -> Iterator[psycopg.Connection[Any]]:
        """For a backup or a restore, which no node waits for. This blocks."""
        try:
            with psycopg.connect(**self._options) as connection:
                yield connection
        except psycopg.Error as error:
            raise Unavailable(
                f"The PostgreSQL database cannot be used: {' '.join(str(error).split())}"
            ) from error

    async def news(self) -> AsyncIterator[tuple[Topic, list[str]]]:
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(
                    autocommit=True, **self._options
                ) as listener:
                    await listener.execute(f"LISTEN {_CHANNEL}")
                    async for notice in listener.notifies():
                        sender, _, rest = notice.payload.partition(" ")
                        topic, *words = rest.split(" ")
                        if sender != self._sender and topic in list(Topic):
                            yield Topic(topic), words
            await asyncio.sleep(0.5)


class _Session:
    def __init__(self, options: dict[str, Any], sender: str, begin_write: str) -> None:
        self._begin_write = begin_write
        self._options = options
        self._sender = sender
        self._connection: psycopg.Connection[Any] | None = None
        self._waiting_since: float | None = None
        self._db: Connection | None = None

    def transact(self, work: Callable[[Connection], T], write: bool) -> T:
        try:
            self._begin(self._begin_write if write else _BEGIN_READ)
            db = self._db = Connection(self._execute)
            result = work(db)
            self._execute(f"{self._notices(db)}COMMIT")
        except BaseException as error:
            if isinstance(error, psycopg.errors.LockNotAvailable):
                with suppress(psycopg.Error):
                    self._execute(f"ROLLBACK; {_EVICT_FROZEN}")
            self.close()  # Which rolls back.
            if _is_outage(error):
                cause = " ".join(str(error).split())
                code = "database_refused" if _MISTAKES.search(cause) else None
                raise Unavailable(f"The PostgreSQL database cannot be used: {cause}", code=code) from error
            raise
        finally:
            self._db = None
        return result

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _begin(self, statement: str) -> None:
        if self._connection is not None:
            began = time.monotonic()
            try:
                self._execute(statement)
                return
            except psycopg.OperationalError:
                if time.monotonic() - began > 1:
                    raise
                self.close()  # It broke while it was idle, which says nothing about the server now.
        self._connection = connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **self._options
        )
        line = socket.socket(fileno=os.dup(connection.fileno()))
        threading.Thread(
            target=self._watch, args=(connection, line), name="ledger-watch", daemon=True
        ).start()
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise ConfigError("The PostgreSQL database must have the encoding UTF8.")
        self._execute("".join(f"SET {name} = '{value}'; " for name, value in _SETTINGS.items()))
        self._execute(statement)

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> Cursor:
        assert self._connection is not None
        self._waiting_since = time.monotonic()
        try:
            return self._connection.execute(_translate(sql) if parameters else _bare(sql), parameters or None)
        finally:
            self._waiting_since = None

    def _notices(self, db: Connection) -> str:
        """Job ids need no quoting: their grammar has no quote and no space."""
        payloads = [
            " ".join([self._sender, topic, *words[start : start + _WORDS_PER_NOTICE]])
            for topic, words in db.news.items()
            for start in range(0, len(words) or 1, _WORDS_PER_NOTICE)
        ]
        return "".join(f"NOTIFY {_CHANNEL}, '{payload}'; " for payload in payloads)

    def _watch(self, connection: psycopg.Connection[Any], line: socket.socket) -> None:
        with line, suppress(OSError):
            while self._connection is connection:
                db, since = self._db, self._waiting_since
                deadline = TO_MIGRATE if db and db.migrating else DEADLINE
                if since is not None and time.monotonic() - since > deadline:
                    line.shutdown(socket.SHUT_RDWR)
                time.sleep(0.25)


def _is_outage(error: BaseException) -> bool:
    errors = psycopg.errors
    return isinstance(
        error,
        psycopg.OperationalError
        | errors.IdleInTransactionSessionTimeout
        | errors.ReadOnlySqlTransaction  # A standby, after a failover.
        | errors.InsufficientPrivilege,
    )


@functools.lru_cache(maxsize=64)
def _bare(sql: str) -> bytes:
    for name, expression in _FUNCTIONS.items():
        sql = sql.replace(name, expression)
    return sql.encode()


@functools.lru_cache(maxsize=512)
def _translate(sql: str) -> bytes:
    numbers = itertools.count(1)
    return _bare(re.sub(r"\?", lambda _: f"${next(numbers)}", sql))
