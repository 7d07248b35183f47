"""The files that batches are made from, and end in. Each has a folder of its own in the store."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shepherd import clock
from shepherd.groups import Group
from shepherd.jobs import File
from shepherd.ledger.database import AT_ONCE, Connection, Lane
from shepherd.ledger.groups import records
from shepherd.ledger.rows import execute_among, execute_values, matching
from shepherd.ledger.writer import Writer


class BatchFile(NamedTuple):
    key: str
    owner: str | None
    purpose: str
    filename: str
    size: int
    created_at: float
    expires_at: float

    @property
    def id(self) -> str:
        return f"file-{self.key}"

    @property
    def stored(self) -> File:
        return File(self.filename, self.size, "application/jsonl", content_key(self.key))


def content_key(key: str) -> str:
    return f"{key}/content"


_SELECT = f"SELECT {', '.join(BatchFile._fields)} FROM batch_files"


class BatchFiles:
    """One that has expired is no longer found, whether or not it has been deleted."""

    def __init__(self, reader: Lane, searcher: Lane, writer: Writer) -> None:
        self._read = reader.read
        self._search = searcher.read
        self._write = writer.write

    async def add(self, file: BatchFile) -> None:
        await self._write(lambda db: _insert(db, [file]))

    async def add_to_group(self, group: Group, files: Sequence[BatchFile], extra: Mapping[str, Any]) -> bool:
        """Together with a note in the group, unless that has changed since it was read."""

        def work(db: Connection) -> bool:
            if unchanged := records.by_key(db, group.key) == group:
                _insert(db, files)
                template = group.template._replace(extra={**group.template.extra, **extra})
                records.save_template(db, group._replace(template=template))
            return unchanged

        return await self._write(work)

    async def find(self, key: str) -> BatchFile | None:
        select = f"{_SELECT} WHERE expires_at > ? AND key = ?"
        found = await self._read(lambda db: db.execute(select, [clock.now(), key]).fetchone())
        return BatchFile(*found) if found else None

    async def page(
        self, limit: int, owner: str | None, purpose: str | None, after: str | None, *, newest: bool
    ) -> list[BatchFile]:
        beyond, order = ("key < ?", "DESC") if newest else ("key > ?", "ASC")
        conditions = {
            "expires_at > ?": clock.now(),
            "owner = ?": owner,
            "purpose = ?": purpose,
            beyond: after,
        }
        where, values = matching(conditions)
        select = f"{_SELECT} WHERE {where} ORDER BY key {order} LIMIT ?"
        return await self._search(lambda db: list(map(BatchFile._make, db.execute(select, [*values, limit]))))

    async def size(self) -> int:
        select = "SELECT coalesce(sum(size), 0) FROM batch_files"
        return int(await self._search(lambda db: db.execute(select).fetchone()[0]))

    async def expired(self) -> list[str]:
        select = "SELECT key FROM batch_files WHERE expires_at <= ? ORDER BY expires_at LIMIT ?"
        return await self._read(lambda db: [key for (key,) in db.execute(select, [clock.now(), AT_ONCE])])

    async def delete(self, keys: Sequence[str]) -> None:
        await self._write(lambda db: execute_among(db, "DELETE FROM batch_files WHERE key", keys))


def _insert(db: Connection, files: Sequence[BatchFile]) -> None:
    execute_values(db, "INSERT INTO batch_files VALUES {values}", files)
