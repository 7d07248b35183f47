"""The SQL that says what takes space, and which versions are still wanted."""

from typing import NamedTuple

from shepherd.jobs import Target
from shepherd.ledger.database import Connection
from shepherd.ledger.lookup import SHOWN

_PAGE = 4096
# An input may lie in the folder of the job's group, or of the job that it is the pre-processing of.
_OWN_SIZE = (
    "(SELECT coalesce(sum(size), 0) FROM files WHERE job = key "
    "AND (coalesce(lender, '') = '' OR storage_key LIKE lender || '/inputs/%'))"
)


class Size(NamedTuple):
    model: str
    jobs: int
    bytes: int
    """Of their own files, wherever those are."""


def page(db: Connection, after: str, before: float | None) -> tuple[list[Size], str | None]:
    """By model, for the next jobs after that key; and the key to go on from, if there may be more."""
    last = db.execute("SELECT key FROM jobs WHERE key > ? ORDER BY key LIMIT 1 OFFSET ?", [after, _PAGE])
    (until,) = last.fetchone() or [None]
    only = "" if before is None else "AND coalesce(group_id, '') = '' AND finished_at + 0 < ?"
    found = db.execute(
        f"SELECT model || '', count(*), sum({_OWN_SIZE}) FROM jobs "
        f"WHERE key > ? AND key <= ? AND {SHOWN} {only} GROUP BY 1",
        [after, until or "z", *([] if before is None else [before])],
    )
    return [Size(model, jobs, int(size)) for model, jobs, size in found], until


def of_ledger(db: Connection, *, shared: bool) -> int:
    if shared:
        return int(db.execute("SELECT pg_database_size(current_database())").fetchone()[0])
    return int(
        db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
    )


def with_work(db: Connection) -> set[Target]:
    select = "SELECT model, version, digest FROM"
    return {
        Target(*row) for row in db.execute(f"{select} queues UNION {select} jobs WHERE state = 'running'")
    }


def deployed(db: Connection) -> set[Target]:
    select = "SELECT model, version, digest FROM"
    found = db.execute(f"{select} first_uses UNION {select} deployments WHERE state IN ('loading', 'live')")
    return {Target(*row) for row in found}
