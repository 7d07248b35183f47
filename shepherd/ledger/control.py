"""The SQL that overrules a job's own course: cancel, retry, expiry, a failed version, a lost node."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

from shepherd import clock
from shepherd.jobs import COPYING, Failure, FailureKind, Job, Pin, State, Target
from shepherd.ledger import chains, lookup, queue, slices
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.rows import (
    COLUMNS,
    UNGROUPED,
    execute_among,
    matching,
    options_text,
    placeholders,
    to_jobs,
)
from shepherd.ledger.slices import Intent, Kind, More

_BOOT = f"replace(holder, '{COPYING}', '')"
_DUE = "token IS NULL AND finished_at IS NULL AND expires_at <= ? ORDER BY expires_at"


def cancel(db: Connection, keys: Sequence[str]) -> list[Job]:
    """Return those that had not finished. Their tokens no longer hold."""
    return cancel_jobs(db, [job for job in lookup.by_keys(db, keys) if not job.state.final])


def cancel_jobs(db: Connection, jobs: Sequence[Job]) -> list[Job]:
    now = clock.now()
    return queue.overwrite(db, jobs, [job._replace(state=State.CANCELLED, finished_at=now) for job in jobs])


def count_unfinished(db: Connection, owner: str | None, model: str | None, version: str | None) -> int:
    """Groups' items aside."""
    conditions = {"owner = ?": owner, "model = ?": model, "version = ?": version}
    where, values = matching(conditions, "state IN ('queued', 'running')", lookup.SINGLE)
    return int(db.execute(f"SELECT count(*) FROM jobs WHERE {where}", values).fetchone()[0])


def intend_to_cancel(db: Connection, owner: str | None, model: str | None, version: str | None) -> Intent:
    """The same jobs, as far as they have been submitted by now."""
    intent = Intent(Kind.CANCEL, json.dumps([model, version, owner]))
    latest = db.execute("SELECT max(key) FROM jobs").fetchone()[0]
    slices.intend(db, intent, f"{latest or ''}z")
    return intent


def cancel_matching(db: Connection, subject: str, before: str) -> More | None:
    """The newest first, so that none fails for the job before it; and no sheep is freed for a doomed one."""
    for state in (State.QUEUED, State.RUNNING):
        filters = lookup.Filters(state, *json.loads(subject))._replace(before=before, items=False)
        if not (keys := lookup.newest_keys(db, AT_ONCE + 1, filters)):
            continue
        found, more = slices.take(db, f"key IN {placeholders(len(keys))} ORDER BY key DESC", keys)
        jobs = to_jobs(db, found)
        while jobs:
            cancel_jobs(db, jobs)
            steps = [job.blocked_by for job in jobs if job.blocked_by and job.options.preprocessed]
            # A step is newer than the job that it runs for, so a slice may end between the two.
            later = chains.preprocessed_by(db, [job.key for job in jobs])
            keys = [*steps, *(job.key for job in later if filters.takes(job.target))]
            jobs = [job for job in lookup.by_keys(db, list(dict.fromkeys(keys))) if not job.state.final]
        if more:
            return More(before)
    return None


def retry(db: Connection, key: str, digest: str) -> list[Job]:
    """Return the job if this queued it again."""
    select = f"SELECT {COLUMNS} FROM jobs WHERE key = ? AND {lookup.SHOWN}"
    jobs = [
        job
        for job in to_jobs(db, db.execute(select, [key]).fetchall())
        if job.state in (State.FAILED, State.CANCELLED)
    ]
    retried = [job.retried(digest, clock.now()) for job in jobs]
    requeue(db, jobs, retried)
    return retried


def requeue(db: Connection, jobs: Sequence[Job], retried: Sequence[Job]) -> None:
    """Write final jobs as they are after a retry."""
    to_run = [job.key for job in jobs if not job.copying]
    execute_among(db, "DELETE FROM files WHERE role <> 'input' AND job", to_run)
    for before, job in zip(jobs, retried, strict=True):
        if job.target != before.target:
            db.execute("UPDATE jobs SET digest = ? WHERE key = ?", [job.target.digest, job.key])
        if job.options.caller == "":
            options = options_text(job.options)
            db.execute("UPDATE jobs SET options = ?, caller = '' WHERE key = ?", [options, job.key])
    queue.overwrite(db, jobs, retried)


def any_due_to_expire(db: Connection, now: float) -> bool:
    return db.execute(f"SELECT 1 FROM jobs WHERE {_DUE} LIMIT 1", [now]).fetchone() is not None


def expire(db: Connection, now: float) -> None:
    """One slice. `expires_at` is all the record that the rest needs."""
    jobs = to_jobs(db, slices.take(db, _DUE, [now])[0])
    failure = Failure(FailureKind.EXPIRED, "The job had not started when it expired.")
    queue.overwrite(db, jobs, [job.failed(failure, now) for job in jobs])


def intend_to_fail(db: Connection, target: Target, pin: Pin, failure: Failure) -> Intent:
    """As many jobs as are in that line now."""
    (count,) = db.execute(
        f"SELECT coalesce(sum(queued), 0) FROM queues WHERE ({queue.LINE}, blocked) = (?, ?, ?, ?, ?, 0)",
        [*target, *pin],
    ).fetchone()
    intent = Intent(Kind.FAIL, " ".join([*target, *pin]))
    slices.intend(db, intent, [int(count), *astuple(failure)])
    return intent


def fail(db: Connection, line: str, progress: list[Any]) -> More | None:
    count, kind, message, traceback = progress
    in_line = f"state = 'queued' AND ({queue.LINE}) = (?, ?, ?, ?, ?) AND blocked_by = ''"
    order = f"priority DESC, coalesce(owner, ''), {UNGROUPED}, key"
    found, more = slices.take(db, f"{in_line} ORDER BY {order}", line.split(" "))
    jobs, failure = to_jobs(db, found[:count]), Failure(FailureKind(kind), message, traceback)
    queue.overwrite(db, jobs, [job.failed(failure, clock.now()) for job in jobs])
    return More([count - len(jobs), *progress[1:]]) if more and count > len(jobs) else None


def abandoned(db: Connection, lapsed_by: float, limit: int) -> list[str]:
    """The gateway's unfinished jobs whose caller's node has started again, or had lost its lease by then."""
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


def reap(db: Connection, lapsed_by: float, attempts: Callable[[Target], int], now: float) -> int:
    """Take a slice of the jobs whose node has started again, or whose lease had lapsed by that time.

    Only the first job that a sheep held can have been running, so only that one is charged.
    """
    lost = f"{_BOOT} <> '' AND {_BOOT} NOT IN (SELECT boot FROM nodes WHERE lease_until > ?)"
    jobs, charged, freed = _running(db, lost, lapsed_by), set(), []
    for job in jobs:
        if (job.holder, job.sheep) in charged:
            freed.append(job.requeued(now))
        else:
            charged.add((job.holder, job.sheep))
            failure = Failure(FailureKind.CRASH, f"The node {job.node} was lost while the job was running.")
            freed.append(job.crashed(failure, attempts(job.target), now))
    queue.overwrite(db, jobs, freed)
    return len(jobs)


def release(db: Connection, holder: str, now: float) -> int:
    """Requeue, free of charge, a slice of what a node that is stopping still holds."""
    jobs = _running(db, f"{_BOOT} = ?", holder)
    queue.overwrite(db, jobs, [job.requeued(now, reason="The node stopped.") for job in jobs])
    return len(jobs)


def _running(db: Connection, condition: str, value: object) -> list[Job]:
    """All the jobs of as many sheep as the commit can afford, each sheep's in the order of their claims."""
    by_sheep: dict[tuple[str, str], list[str]] = {}
    select = f"SELECT key, holder, sheep FROM jobs WHERE state = 'running' AND {condition} ORDER BY token"
    for key, holder, sheep in db.execute(select, [value]):
        by_sheep.setdefault((holder, sheep), []).append(key)
    keys: list[str] = []
    for held in by_sheep.values():
        if keys and db.allowance < len(held):
            break
        keys += held
        db.allowance -= len(held)
    return sorted(lookup.by_keys(db, keys), key=lambda job: job.token or "")
