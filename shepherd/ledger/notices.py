"""What is still to be done because a job has ended: a webhook to send, or a classic bucket to fill."""

import asyncio
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from shepherd.documents import Document, group_document, job_document
from shepherd.groups import Group
from shepherd.jobs import NO_OPTIONS, Job
from shepherd.ledger.database import Connection, Transact
from shepherd.ledger.rows import execute_values
from shepherd.names import new_key
from shepherd.signals import wait_at_most

_ASK_EVERY = 0.25


class NoticeKind(StrEnum):
    WEBHOOK = "webhook"
    WRITE_BACK = "write_back"
    GROUP_END = "group_end"
    """For the adapter that made the group."""


class Notice(NamedTuple):
    key: str
    lane: str
    job_id: str
    address: str
    """A webhook's URL; for a write-back, the job's key."""
    body: str
    tries: int
    """Those that have failed."""


def post(db: Connection, ended: Sequence[Job]) -> None:
    _post(db, [row for job in ended if job.options != NO_OPTIONS for row in _owed(job)])


def post_group(db: Connection, group: Group) -> None:
    if url := group.template.webhook:
        _post(db, [_webhook(url, "group", group_document(group, 0))])
    if group.kind:
        _post(db, [(NoticeKind.GROUP_END.value, "", group.id, group.key, "")])


def _post(db: Connection, notices: Sequence[tuple[str, ...]]) -> None:
    execute_values(
        db, "INSERT INTO notices VALUES {values}", [(new_key(), *row, 0, 0.0, "") for row in notices]
    )


def _owed(job: Job) -> Iterator[tuple[str, str, str, str, str]]:
    if url := job.options.webhook:
        yield _webhook(url, "job", job_document(job))
    if job.options.write_back:
        yield NoticeKind.WRITE_BACK.value, "", job.id, job.key, ""


def _webhook(url: str, what: str, ended: Document) -> tuple[str, str, str, str, str]:
    event = {"type": f"{what}.{ended['state']}", "timestamp": ended["finished_at"], "data": ended}
    return NoticeKind.WEBHOOK.value, urlsplit(url).netloc.lower(), ended["id"], url, json.dumps(event)


def _due(
    db: Connection, kind: NoticeKind, me: str, in_hand: Mapping[str, Collection[str]], room: int
) -> list[Notice]:
    """Those that no live node is at, to fill each lane's `room`. `in_hand` has this node's keys by lane."""
    found = []
    for lane in _lanes(db, kind):
        held = in_hand.get(lane, ())
        first = db.execute(
            "SELECT key, lane, job_id, address, body, tries FROM notices "
            "WHERE kind = ? AND lane = ? AND due_at <= ledger_clock() AND holder NOT IN "
            "(SELECT boot FROM nodes WHERE boot <> ? AND lease_until > ledger_clock()) "
            "ORDER BY due_at LIMIT ?",
            [kind.value, lane, me, room if len(held) < room else 0],
        )
        found += [Notice(*row) for row in first if row[0] not in held][: room - len(held)]
    return found


def _lanes(db: Connection, kind: NoticeKind) -> Iterator[str]:
    """One step in the index for each, where `DISTINCT` would read every row."""
    select = "SELECT min(lane) FROM notices WHERE kind = ?"
    (lane,) = db.execute(select, [kind.value]).fetchone()
    while lane is not None:
        yield lane
        (lane,) = db.execute(f"{select} AND lane > ?", [kind.value, lane]).fetchone()


class Outbox:
    """Hands each notice to one node at a time, until that says it is done."""

    def __init__(self, holder: str, read: Transact, write: Transact) -> None:
        self._holder = holder
        self._read = read
        self._write = write
        self._removed = WeakValueDictionary[str, asyncio.Event]()
        """By job id, while somebody waits."""

    async def take(self, kind: NoticeKind, in_hand: Mapping[str, Collection[str]], room: int) -> list[Notice]:
        def find(db: Connection) -> list[Notice]:
            return _due(db, kind, self._holder, in_hand, room)

        def hold(db: Connection) -> list[Notice]:
            for notice in (taken := find(db)):
                db.execute("UPDATE notices SET holder = ? WHERE key = ?", [self._holder, notice.key])
            return taken

        return await self._write(hold) if await self._read(find) else []

    async def remove(self, notice: Notice) -> None:
        await self._write(lambda db: db.execute("DELETE FROM notices WHERE key = ?", [notice.key]).rowcount)
        if removed := self._removed.pop(notice.job_id, None):
            removed.set()

    async def settled(self, kind: NoticeKind, job_id: str) -> None:
        """Return when the job is owed no such notice. Of another node's deliveries only the ledger tells."""
        while True:
            removed = self._removed.setdefault(job_id, asyncio.Event())
            if not await self._owes(kind, job_id):
                return
            await wait_at_most(removed, _ASK_EVERY)

    async def put_off(self, notice: Notice, seconds: float) -> None:
        update = "UPDATE notices SET holder = '', tries = ?, due_at = ledger_clock() + ? WHERE key = ?"
        await self._write(lambda db: db.execute(update, [notice.tries + 1, seconds, notice.key]).rowcount)

    async def _owes(self, kind: NoticeKind, job_id: str) -> bool:
        select = "SELECT 1 FROM notices WHERE job_id = ? AND kind || '' = ?"
        return await self._read(lambda db: db.execute(select, [job_id, kind.value]).fetchone()) is not None
