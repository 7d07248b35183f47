"""What is still to be done because a job has ended: a webhook to send, or a classic bucket to fill."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlsplit

from shepherd.documents import Document, group_document, job_document
from shepherd.groups import Group
from shepherd.jobs import NO_OPTIONS, Job
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import execute_values
from shepherd.names import new_key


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


def due(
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
