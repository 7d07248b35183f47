"""The SQL of jobs that are of use only to a caller who waits for them: the gateway's."""

from collections.abc import Sequence

from shepherd.jobs import Job, State
from shepherd.ledger import lookup, queue
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import options_text


def cancel(db: Connection, keys: Sequence[str], now: float) -> list[Job]:
    """Return those that had not finished."""
    jobs = [job for job in lookup.by_keys(db, keys) if not job.state.final]
    cancelled = [job._replace(state=State.CANCELLED, finished_at=now) for job in jobs]
    queue.overwrite(db, jobs, cancelled)
    return cancelled


def abandoned(db: Connection, lapsed_by: float, limit: int) -> list[str]:
    """The unfinished ones whose caller's node has started again, or whose lease had lapsed by that time."""
    found = db.execute(
        "SELECT key FROM jobs WHERE finished_at IS NULL AND caller IS NOT NULL AND caller <> '' "
        "AND caller NOT IN (SELECT boot FROM nodes WHERE lease_until > ?) LIMIT ?",
        [lapsed_by, limit],
    )
    return [key for (key,) in found]


def mark_answered(db: Connection, job: Job) -> bool:
    """False if that run has been lost already."""
    options = options_text(job.options._replace(answered=True))
    sql = "UPDATE jobs SET options = ? WHERE key = ? AND token = ?"
    return db.execute(sql, [options, job.key, job.token]).rowcount == 1


def finished_before(db: Connection, moment: float, limit: int) -> list[str]:
    found = db.execute(
        "SELECT key FROM jobs WHERE caller IS NOT NULL AND finished_at < ? LIMIT ?", [moment, limit]
    )
    return [key for (key,) in found]
