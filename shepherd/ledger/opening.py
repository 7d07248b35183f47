"""Opens a ledger: upgrades it, joins its nodes, and runs its tasks until it is closed."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from shepherd import clock
from shepherd.errors import ConfigError, Unavailable
from shepherd.jobs import Target
from shepherd.ledger import (
    control,
    copies,
    marks,
    roster,
)
from shepherd.ledger.database import Connection, Database, Lane
from shepherd.ledger.ledger import Ledger
from shepherd.ledger.marks import Marks
from shepherd.ledger.reserve import Reserve
from shepherd.ledger.roster import Member
from shepherd.ledger.schema import identity, migrate, present_format
from shepherd.ledger.sqlite import ReserveSession, SQLite
from shepherd.names import new_key

logger = logging.getLogger(__name__)

_TO_COME_UP = 60.0


@asynccontextmanager
async def open_ledger(
    where: Path | str,
    node_id: str = "node",
    name: str = "node",
    lease: float = 15,
    attempts: Callable[[Target], int] = lambda target: 3,
    *,
    reserve: Path | None = None,
    if_missing: str | None = None,
) -> AsyncIterator[Ledger]:
    """Open a SQLite file or a PostgreSQL URL, as that node. When the block ends, its jobs are requeued.

    SQLite sets room aside in the file `reserve`. With `if_missing`, no new ledger is made: that is the error.
    """
    room = Reserve(reserve) if reserve and isinstance(where, Path) else None
    database, me = _database(where, room), Member(node_id, name, new_key(), lease)
    await _prepare(where, if_missing)
    async with AsyncExitStack() as stack:
        sessions = [*(database.session() for _ in range(3)), database.message_session()]
        writer, reader, searcher, relay = lanes = [Lane(session) for session in sessions]
        for lane in lanes:
            stack.push_async_callback(lane.close)
        ledger_id, on_reserve = await _join(writer, me, database.shared, if_missing), None
        if room and isinstance(where, Path):
            await asyncio.to_thread(room.fill)
            on_reserve = Lane(ReserveSession(where, room))
            stack.push_async_callback(on_reserve.close)
        ledger = Ledger(ledger_id, me, database.shared, writer, reader, searcher, relay, attempts, on_reserve)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        running: list[asyncio.Task[None]] = [tasks.create_task(ledger.writer.run())]
        await ledger.writer.write(lambda db: None)  # The first commit reads the backlog.
        await ledger.aliases.reload()
        running.append(tasks.create_task(ledger.slices.run(database.shared)))
        if database.shared:
            cluster = ledger.cluster
            await cluster.look_around()
            chores = (
                cluster.keep_lease(ledger.reap),
                cluster.listen(database),
                cluster.follow(),
                cluster.relay.keep(),
            )
            running += map(tasks.create_task, chores)

        yield ledger

        for chore in running[1:]:
            chore.cancel()
        with suppress(Unavailable):  # Then the jobs are taken over as those of a lost node.
            while await ledger.writer.write(lambda db: control.release(db, me.boot, clock.now())):
                pass
            await ledger.writer.write(lambda db: roster.leave(db, me))
        running[0].cancel()
        ledger.writer.tell_the_rest()


@asynccontextmanager
async def visit_ledger(where: Path | str, *, upgrade: bool) -> AsyncIterator[tuple[str, Marks]]:
    """Give its id and its marks, without becoming one of its nodes."""

    def enter(db: Connection) -> str:
        ledger_id = migrate(db)
        marks.join(db, new=False)
        return ledger_id

    lane = Lane(_database(where).session())
    try:
        yield await (lane.write(enter) if upgrade else lane.read(identity)), Marks(lane.read, lane.write)
    finally:
        await lane.close()


async def _prepare(where: Path | str, if_missing: str | None) -> None:
    if isinstance(where, Path):
        if if_missing and not await asyncio.to_thread(copies.format_of, where):
            raise ConfigError(if_missing)
        await asyncio.to_thread(copies.keep_before_migration, where)


def _database(where: Path | str, reserve: Reserve | None = None) -> Database:
    if isinstance(where, Path):
        return SQLite(where, reserve)
    from shepherd.ledger.postgres import PostgreSQL  # Importing psycopg would slow every other start.

    return PostgreSQL(where)


async def _join(lane: Lane, me: Member, shared: bool, if_missing: str | None) -> str:
    """A server may still be starting, as when a whole machine boots."""

    def work(db: Connection) -> str:
        if (new := not present_format(db)) and if_missing:
            raise ConfigError(if_missing)
        ledger_id = migrate(db)
        marks.join(db, new=new)
        roster.join(db, me, alone=not shared)
        return ledger_id

    give_up_at = time.monotonic() + _TO_COME_UP
    while True:
        try:
            return await lane.write(work)
        except Unavailable as error:
            if error.code == "database_refused":
                raise ConfigError(str(error)) from error
            if not shared or time.monotonic() > give_up_at:
                raise
            logger.warning("Waiting for the database. %s", error)
        await asyncio.sleep(1)
