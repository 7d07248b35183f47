"""The SQL that moves jobs: into the queue, to a sheep, and to their end."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from shepherd.jobs import Failure, Job, Pin, State, Target
from shepherd.ledger import rows
from shepherd.ledger.rows import COLUMNS, PROGRESS_COLUMNS, execute_values
from shepherd.ledger.sqlite import Connection

_LINE = "model, version, digest, pin_pool, pin_sheep"
_IN_LINE = f"state = 'queued' AND ({_LINE}) = (?, ?, ?, ?, ?)"
_SET_PROGRESS = ", ".join(
    f"{name} = new.column{number}" for number, name in enumerate(PROGRESS_COLUMNS.split(", "), 3)
)


class Backlog(NamedTuple):
    """The queued jobs of one target and pin. Background work is counted apart from the rest."""

    target: Target
    pin: Pin
    queued: int
    priority: int
    oldest: float

    @property
    def kind(self) -> tuple[Target, Pin, bool]:
        return self.target, self.pin, self.priority < 0


def insert(db: Connection, jobs: Sequence[Job]) -> list[bool]:
    """Add the jobs, in any state, and say for each whether its id was free."""
    added = execute_values(
        db,
        f"INSERT INTO jobs ({COLUMNS}) VALUES {{values}} ON CONFLICT (id) DO NOTHING",
        [rows.request_row(job) + rows.progress_row(job) for job in jobs],
    )
    fresh = [added == len(jobs) or _exists(db, job.key) for job in jobs]
    _follow_up(db, list(compress(jobs, fresh)), inputs=True)
    return fresh


def end_runs(db: Connection, jobs: Sequence[Job]) -> list[bool]:
    """Finish or requeue the jobs that are still held under their tokens, and say which ones were."""
    held: list[bool] = []
    # A job may come twice, under a stale token and under the present one. Its key cannot tell them apart.
    for chunk in rows.chunks(jobs, 64 if len({job.key for job in jobs}) == len(jobs) else 1):
        ended = rows.select_values(
            db,
            f"UPDATE jobs SET {_SET_PROGRESS} FROM (VALUES {{values}}) AS new "
            "WHERE key = new.column1 AND token = new.column2 AND finished_at IS NULL RETURNING key",
            [(job.key, job.token, *rows.progress_row(job)) for job in chunk],
        )
        keys = {key for (key,) in ended}
        held += [job.key in keys for job in chunk]
    _follow_up(db, list(compress(jobs, held)), inputs=False)
    return held


def first_in_line(
    db: Connection, target: Target, pins: Iterable[Pin], limit: int, *, contents: bool = False
) -> list[Job]:
    """The highest priority first, then the oldest."""
    found = [
        row
        for pin in pins
        for row in db.execute(
            f"SELECT -priority, {COLUMNS} FROM jobs WHERE {_IN_LINE} ORDER BY priority DESC, key LIMIT ?",
            [*target, *pin, limit],
        )
    ]
    return rows.to_jobs(db, [row[1:] for row in sorted(found)[:limit]], contents=contents)


def dequeue(db: Connection, jobs: Sequence[Job]) -> None:
    """Write the new state of jobs that this transaction has read from the queue."""
    execute_values(
        db,
        f"UPDATE jobs SET {_SET_PROGRESS} FROM (VALUES {{values}}) AS new WHERE key = new.column1",
        [(job.key, None, *rows.progress_row(job)) for job in jobs],
    )
    _count(db, jobs, -1)


def fail(
    db: Connection, target: Target, pins: Collection[Pin], failure: Failure, now: float, limit: int
) -> list[Job]:
    jobs = [job.failed(failure, now) for job in first_in_line(db, target, pins, limit)]
    dequeue(db, jobs)
    return jobs


def move(db: Connection, alias: str, source: Target, destination: Target) -> None:
    """Give another version the queued jobs that came to `source` by the alias."""
    chosen = "state = 'queued' AND model = ? AND version = ? AND digest = ? AND alias = ?"
    for pool, sheep, priority, count in db.execute(
        f"SELECT pin_pool, pin_sheep, priority, count(*) FROM jobs WHERE {chosen} GROUP BY 1, 2, 3",
        [*source, alias],
    ).fetchall():
        _add(db, [(*source, pool, sheep, priority, -count), (*destination, pool, sheep, priority, count)])
    db.execute(f"UPDATE jobs SET version = ?, digest = ? WHERE {chosen}", [*destination[1:], *source, alias])


def backlog(db: Connection) -> list[Backlog]:
    """Its cost follows the number of lines, not the number of jobs in them."""
    lines = db.execute(
        f"""
        SELECT {_LINE}, sum(queued), max(priority), min((
            SELECT created_at FROM jobs
            WHERE state = 'queued' AND ({_LINE}, priority)
                = (q.model, q.version, q.digest, q.pin_pool, q.pin_sheep, q.priority)
            ORDER BY key LIMIT 1
        ))
        FROM queues AS q GROUP BY {_LINE}, priority < 0
        """
    )
    return [Backlog(Target(*line[:3]), Pin(*line[3:5]), *line[5:]) for line in lines]


def _follow_up(db: Connection, jobs: Sequence[Job], *, inputs: bool) -> None:
    files: list[rows.Row] = []
    for job in jobs:
        if inputs:
            files += rows.file_rows(job, "input", job.inputs)
        files += rows.file_rows(job, "output", job.outputs)
        if job.log:
            files += rows.file_rows(job, "log", [job.log])
    execute_values(db, "INSERT INTO files VALUES {values}", files)
    _count(db, (job for job in jobs if job.state is State.QUEUED), +1)


def _exists(db: Connection, key: str) -> bool:
    return db.execute("SELECT 1 FROM jobs WHERE key = ?", [key]).fetchone() is not None


def _count(db: Connection, jobs: Iterable[Job], sign: int) -> None:
    lines = Counter((*job.target, *job.pin, job.priority) for job in jobs)
    _add(db, [(*line, sign * count) for line, count in lines.items()])


def _add(db: Connection, changes: Sequence[rows.Row]) -> None:
    execute_values(
        db,
        f"INSERT INTO queues VALUES {{values}} ON CONFLICT ({_LINE}, priority) "
        "DO UPDATE SET queued = queues.queued + excluded.queued",
        changes,
    )
    if any(change[-1] < 0 for change in changes):
        db.execute("DELETE FROM queues WHERE queued = 0")
