"""What the ledger knows of its store: the marks that it has put there, and whose folders it can answer for.

`ledger_place()` names the file or database that holds the ledger, so that a copy knows itself for one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from shepherd.ledger.database import Connection, Transact
from shepherd.names import new_key, tag_of


class Standing(NamedTuple):
    number: int
    """Of the latest mark."""
    place: str
    paused: bool
    knows_tag: bool


class Marks:
    def __init__(self, read: Transact, write: Transact) -> None:
        self._read = read
        self._write = write

    async def standing(self, tag: str) -> Standing:
        select = (
            "SELECT number, ledger_place(), paused_until > ledger_clock(), "
            "EXISTS (SELECT 1 FROM boots WHERE tag = ?) FROM marks"
        )
        return Standing(*await self._read(lambda db: db.execute(select, [tag]).fetchone()))

    async def issue(self) -> int:
        """The number of a new mark."""
        update = "UPDATE marks SET number = number + 1, made_at = ? RETURNING number"
        return int(await self._write(lambda db: db.execute(update, [new_key()]).fetchall()[0][0]))

    async def foreign(self, keys: Sequence[str]) -> set[str]:
        """Those that a node of another copy of the ledger may have made."""

        def work(db: Connection) -> set[str]:
            (vouched,) = db.execute("SELECT vouched FROM marks").fetchone()
            later = [key for key in keys if key > vouched]
            ours = "SELECT 1 FROM boots WHERE tag = ? AND place = ledger_place()"
            known = {tag for tag in set(map(tag_of, later)) if db.execute(ours, [tag]).fetchone()}
            return {key for key in later if tag_of(key) not in known}

        return await self._read(work)

    async def awaited_inputs(self) -> list[str]:
        """Where the store should have a few of the inputs of jobs that have yet to end."""
        select = (
            "SELECT storage_key FROM files WHERE role = 'input' AND storage_key IS NOT NULL AND size > 0 "
            "AND job IN (SELECT key FROM jobs WHERE state IN ('queued', 'running') LIMIT 4096) LIMIT 8"
        )
        return await self._read(lambda db: [key for (key,) in db.execute(select)])

    async def adopt(self, number: int) -> None:
        """Answer for all that is in the store now, where the mark has that number."""

        def work(db: Connection) -> None:
            join(db, new=True)
            db.execute("UPDATE marks SET number = ? WHERE number < ?", [number, number])

        await self._write(work)

    async def pause(self, seconds: float) -> None:
        update = "UPDATE marks SET paused_until = ledger_clock() + ?"
        await self._write(lambda db: db.execute(update, [seconds]).rowcount)


def join(db: Connection, *, new: bool) -> None:
    """Put this process on record. A ledger in a new place knows only what came before it was copied."""
    if new:
        db.execute("UPDATE marks SET vouched = ?, paused_until = 0", [new_key()])
    elif not db.execute("SELECT 1 FROM boots WHERE place = ledger_place() LIMIT 1").fetchone():
        newest = "(SELECT max(key) FROM jobs), (SELECT max(key) FROM job_groups)"
        times = db.execute(f"SELECT vouched, made_at, {newest} FROM marks").fetchone()
        db.execute("UPDATE marks SET vouched = ?", [max(time or "" for time in times)])
    db.execute("INSERT INTO boots VALUES (?, ledger_place()) ON CONFLICT DO NOTHING", [tag_of(new_key())])
