"""The SQL that overrules a job's own course: cancel, retry, expiry, and the loss of its node."""

from collections.abc import Callable

from shepherd.jobs import Failure, FailureKind, Job, State, Target
from shepherd.ledger import lookup, queue
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import COLUMNS, options_text, to_jobs


def cancel(db: Connection, key: str, now: float) -> list[Job]:
    """Return the job if this cancelled it. Its token no longer holds, since it has finished."""
    jobs = [job for job in lookup.by_keys(db, [key]) if not job.state.final]
    cancelled = [job._replace(state=State.CANCELLED, finished_at=now) for job in jobs]
    queue.overwrite(db, jobs, cancelled)
    return cancelled


def retry(db: Connection, key: str, digest: str, now: float) -> list[Job]:
    """Return the job if this queued it again."""
    jobs = [job for job in lookup.by_keys(db, [key]) if job.state in (State.FAILED, State.CANCELLED)]
    retried = [job.retried(digest, now) for job in jobs]
    for job in retried:
        db.execute("DELETE FROM files WHERE job = ? AND role <> 'input'", [job.key])
        db.execute("UPDATE jobs SET digest = ? WHERE key = ?", [digest, job.key])
        if job.options.caller == "":
            options = options_text(job.options)
            db.execute("UPDATE jobs SET options = ?, caller = '' WHERE key = ?", [options, job.key])
    queue.overwrite(db, jobs, retried)
    return retried


def due_to_expire(db: Connection, now: float, limit: int) -> list[Job]:
    due = db.execute(
        f"SELECT {COLUMNS} FROM jobs WHERE token IS NULL AND finished_at IS NULL AND expires_at <= ? "
        "ORDER BY expires_at LIMIT ?",
        [now, limit],
    )
    return to_jobs(db, due.fetchall())


def expire(db: Connection, now: float, limit: int) -> list[Job]:
    jobs = due_to_expire(db, now, limit)
    failure = Failure(FailureKind.EXPIRED, "The job had not started when it expired.")
    expired = [job.failed(failure, now) for job in jobs]
    queue.overwrite(db, jobs, expired)
    return expired


def orphans(db: Connection, lapsed_by: float) -> list[Job]:
    """The running jobs whose node has started again, or whose lease had lapsed by that time."""
    found = db.execute(
        f"""
        SELECT {COLUMNS} FROM jobs WHERE state = 'running' AND holder NOT IN (
            SELECT boot FROM nodes WHERE lease_until > ?
        ) ORDER BY token
        """,
        [lapsed_by],
    )
    return to_jobs(db, found.fetchall())


def reap(db: Connection, lapsed_by: float, attempts: Callable[[Target], int], now: float) -> list[Job]:
    """Only the first job that a sheep held can have been running, so only that one is charged."""
    jobs, charged, freed = orphans(db, lapsed_by), set(), []
    for job in jobs:
        if (job.holder, job.sheep) in charged:
            freed.append(job.requeued(now))
        else:
            charged.add((job.holder, job.sheep))
            failure = Failure(FailureKind.CRASH, f"The node {job.node} was lost while the job was running.")
            freed.append(job.crashed(failure, attempts(job.target), now))
    queue.overwrite(db, jobs, freed)
    return freed


def release(db: Connection, holder: str, now: float) -> None:
    """Requeue, free of charge, what a node that is stopping still holds."""
    found = db.execute(f"SELECT {COLUMNS} FROM jobs WHERE state = 'running' AND holder = ?", [holder])
    jobs = to_jobs(db, found.fetchall())
    queue.overwrite(db, jobs, [job.requeued(now, reason="The node stopped.") for job in jobs])
