"""The SQL of jobs whose outputs are committed, and are being copied to their `to`.

Such a job is still `running`, but never runs again: not after a crash, a cancel or a retry. So whoever
copies it, and however late, writes the same bytes.
"""

from collections.abc import Sequence

from shepherd import clock
from shepherd.jobs import COPYING, Job, State
from shepherd.ledger import lookup, queue, rows
from shepherd.ledger.database import Connection


def unattended(db: Connection, limit: int) -> list[str]:
    """The keys of those that a node has left, or that were retried."""
    select = f"SELECT key FROM jobs WHERE holder = '{COPYING}' AND finished_at IS NULL ORDER BY key LIMIT ?"
    return [key for (key,) in db.execute(select, [limit])]


def take(db: Connection, boot: str, keys: Sequence[str]) -> list[Job]:
    """Those that no other node has taken meanwhile. If its answer is lost, this can be repeated."""
    found = rows.among(db, f"SELECT {rows.COLUMNS} FROM jobs WHERE finished_at IS NULL AND key", keys)
    before = [
        job for job in rows.to_jobs(db, found, contents=True) if job.holder in (COPYING, COPYING + boot)
    ]
    jobs = [job._replace(holder=COPYING + boot) for job in before]
    queue.overwrite(db, before, jobs)
    return jobs


def finish(db: Connection, jobs: Sequence[Job]) -> None:
    """Each is given as done or as failed. One that is final already stays as it is."""
    tokens, now = lookup.holding_tokens(db, [job.key for job in jobs]), clock.now()
    ended = {job.key: job._replace(finished_at=now) for job in jobs if tokens.get(job.key) == job.token}
    running = [job._replace(state=State.RUNNING) for job in ended.values()]
    queue.overwrite(db, running, list(ended.values()))
