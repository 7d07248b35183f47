"""What SQLite and PostgreSQL have in common, and the threads on which both are used.

The SQL is one set. It takes `?` for a parameter, `ledger_clock()` for the database's time and
`ledger_place()` for where it is, and relies on write transactions running one at a time, across all nodes.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from queue import Empty, SimpleQueue
from types import MappingProxyType
from typing import Any, Protocol, TypeVar

from shepherd.errors import Unavailable
from shepherd.jobs import Job, State
from shepherd.ledger.waits import Waits

T = TypeVar("T")

AT_ONCE = 256
"""Work on many jobs is done in slices of this size, so that other commits are not held up."""

Version = tuple[str, str]
"""A model's name, and its version."""


class Topic(StrEnum):
    QUEUE = "queue"
    """With each `NAME:VERSION` whose lines have changed, or `*` for one that is too long to tell."""
    FINAL = "final"
    """With the ids of the jobs."""
    NODES = "nodes"
    MESSAGES = "messages"


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Connection:
    """One transaction. Its `news` reach the other nodes when it commits."""

    allowance = AT_ONCE
    """How many more jobs its slices may touch."""
    waits = Waits()
    """What the jobs that it takes from the queue have waited for."""
    intended = False
    """Whether it has left work for later slices."""
    migrating = False
    """Then its statements may take long."""
    max_queued: Mapping[str, int] = MappingProxyType({})
    """By owner, for those that have such a limit."""

    def __init__(self, execute: Callable[[str, Sequence[Any]], Cursor]) -> None:
        self.news: dict[Topic, list[str]] = {}
        self.queues: set[Version] = set()
        """Those whose lines of the queue it has changed."""
        self.ended: list[Job] = []
        """The jobs that it has made final, until what follows from that is written."""
        self.awaited: list[str] = []
        """The keys of the jobs that it has made others wait for, likewise."""
        self.overruled: list[Job] = []
        """The jobs that it has made final other than by the end of a run."""
        self.tallies: dict[str, Counter[State]] = {}
        """By the id of each group that it has touched: how its counts are yet to change."""
        self.ended_groups: list[str] = []
        self._execute = execute

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Cursor:
        return self._execute(sql, parameters)

    def announce(self, topic: Topic, words: Iterable[str] = ()) -> None:
        self.news.setdefault(topic, []).extend(words)


class Transact(Protocol):
    """`Lane.read` or `Writer.write`, for the parts that the writer itself depends on."""

    def __call__(self, work: Callable[[Connection], T]) -> Awaitable[T]: ...


class Session(Protocol):
    """One connection, made when it is needed and again after it breaks. Its methods block."""

    def transact(self, work: Callable[[Connection], T], write: bool) -> T:
        """Raise `Unavailable` in an outage. A write may then have been committed, or not."""

    def close(self) -> None: ...


class Database(Protocol):
    shared: bool
    """Whether other nodes may be using it."""

    def session(self) -> Session: ...

    def message_session(self) -> Session:
        """Its writes wait neither for their turn nor for the disk."""

    def news(self) -> AsyncIterator[tuple[Topic, list[str]]]:
        """What other nodes announce. Some of it may be missed."""


class Lane:
    """A session, and the one thread that uses it.

    An executor would do, but its second future and its locks add to the latency of every commit.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._calls = SimpleQueue[tuple[Callable[[Connection], Any] | None, bool, asyncio.Future[Any]]]()
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._serve, name="ledger", daemon=True).start()

    def read(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        return self.run(work, write=False)

    def write(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        return self.run(work, write=True)

    async def close(self) -> None:
        await asyncio.wait([self.run(None, write=False)], timeout=10)

    def run(self, work: Callable[[Connection], T] | None, *, write: bool) -> asyncio.Future[T]:
        future = self._loop.create_future()
        self._calls.put((work, write, future))
        return future

    def _serve(self) -> None:
        while True:
            work, write, future = self._calls.get()
            if work is None:
                self._session.close()
                return self._answer(future, None, None)
            try:
                if not future.cancelled():
                    self._answer(future, self._session.transact(work, write), None)
            except Unavailable as error:
                self._refuse_waiting(error)
                self._answer(future, None, error)
            except Exception as error:  # noqa: BLE001 (it is raised again in the caller)
                self._answer(future, None, error)

    def _refuse_waiting(self, error: Unavailable) -> None:
        """Each of them would otherwise sit through a deadline of its own."""
        with suppress(Empty):
            for _ in range(self._calls.qsize()):
                work, _, future = call = self._calls.get_nowait()
                if work is None:
                    self._calls.put(call)
                else:
                    self._answer(future, None, Unavailable(str(error)))

    def _answer(self, future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(_settle, future, result, error)


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
