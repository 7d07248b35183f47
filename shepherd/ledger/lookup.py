"""The SQL that finds, lists and deletes jobs."""

from collections.abc import Sequence

from shepherd.jobs import Job, State
from shepherd.ledger.rows import COLUMNS, chunks, marks, to_jobs
from shepherd.ledger.sqlite import Connection


def find(db: Connection, job_id: str, *, contents: bool = False) -> Job | None:
    found = db.execute(f"SELECT {COLUMNS} FROM jobs WHERE id = ?", [job_id]).fetchall()
    return to_jobs(db, found, contents=contents)[0] if found else None


def newest(
    db: Connection,
    limit: int,
    state: State | None,
    model: str | None,
    version: str | None,
    before: str | None,
) -> list[Job]:
    filters = {"state = ?": state, "model = ?": model, "version = ?": version, "key < ?": before}
    given = {condition: str(value) for condition, value in filters.items() if value is not None}
    where = " AND ".join(given) or "TRUE"
    found = db.execute(
        f"SELECT {COLUMNS} FROM jobs WHERE {where} ORDER BY key DESC LIMIT ?", [*given.values(), limit]
    )
    return to_jobs(db, found.fetchall())


def running(db: Connection) -> list[Job]:
    """In the order in which their sheep got them."""
    found = db.execute(
        f"SELECT {COLUMNS} FROM jobs WHERE state = 'running' ORDER BY token, priority DESC, key"
    )
    return to_jobs(db, found.fetchall())


def unknown_keys(db: Connection, keys: Sequence[str]) -> set[str]:
    known = {
        key
        for chunk in chunks(keys)
        for (key,) in db.execute(f"SELECT key FROM jobs WHERE key IN {marks(len(chunk))}", chunk)
    }
    return set(keys) - known


def delete_if_final(db: Connection, job_id: str) -> Job | None:
    """Return the job as it was, whether it went or not."""
    job = find(db, job_id)
    if job is not None and job.state.final:
        db.execute("DELETE FROM jobs WHERE key = ?", [job.key])
    return job
