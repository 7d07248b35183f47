"""The SQL that moves jobs: into the queue, to a sheep, and to their end."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from operator import add, attrgetter, countOf
from typing import NamedTuple

from shepherd.jobs import Job, Pin, State, Target
from shepherd.ledger import rows
from shepherd.ledger.database import Connection, Topic
from shepherd.ledger.rows import COLUMNS, PROGRESS_TYPES, execute_alike, execute_values

LINE = "model, version, digest, pin_pool, pin_sheep"
_INSERT = rows.inserting(f"jobs ({COLUMNS})", "ON CONFLICT (id) DO NOTHING")
_INSERT_FILES = rows.inserting("files")
_ALIKE = attrgetter("state", "target", "pin", "blocked_by", "priority", "group")
"""All that `_account` goes by."""
_ID, _KEY, _NAME, _ROWCOUNT = map(attrgetter, ("id", "key", "name", "rowcount"))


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
    values = list(map(add, map(rows.request_row, jobs), map(rows.progress_row, jobs)))
    fresh = [True] * len(jobs)
    if sum(map(_ROWCOUNT, execute_alike(db, _INSERT, values))) < len(jobs):
        fresh = [_exists(db, "key = ?", job.key) for job in jobs]
        jobs = list(compress(jobs, fresh))
    _add_files(db, jobs, inputs=True)
    _account(db, (), jobs)
    return fresh


def room(db: Connection, limit: int) -> int:
    """How many more jobs may be queued."""
    return limit - int(db.execute("SELECT coalesce(sum(queued), 0) FROM queues").fetchone()[0])


def admit(db: Connection, jobs: Sequence[Job], limit: int) -> Sequence[bool | None]:
    """As `insert`, but None for a job that would be queued past the limit."""
    if (left := room(db, limit)) >= len(jobs):
        return insert(db, jobs)
    added: list[bool | None] = []
    for job in jobs:
        queues = job.state is State.QUEUED
        added.append(None if queues and left <= 0 else insert(db, [job])[0])
        left -= bool(queues and added[-1])
    return added


def end_runs(db: Connection, jobs: Sequence[Job]) -> list[bool]:
    """Finish or requeue the jobs that are still held under their tokens, and say whose ends count."""
    held: list[bool] = []
    # A job may come twice, under a stale token and under the present one. Its key cannot tell them apart.
    for chunk in rows.chunks(jobs, rows.CHUNK if len(set(map(_KEY, jobs))) == len(jobs) else 1):
        (ended,) = execute_alike(
            db, _update_if_held, [(job.key, job.token, *rows.progress_row(job)) for job in chunk]
        )
        keys = {key for (key,) in ended.fetchall()}
        held += [job.key in keys for job in chunk]
    _add_files(db, list(compress(jobs, held)))
    _account(db, [], list(compress(jobs, held)), ran=True)
    return [was_held or _counts_anyway(db, job) for job, was_held in zip(jobs, held, strict=True)]


def first_in_line(
    db: Connection, target: Target, pins: Iterable[Pin], limit: int, now: float, *, contents: bool = False
) -> list[Job]:
    """The highest priority first, then the oldest. None while an intent pauses the version."""
    found = [
        row
        for pin in pins
        for row in db.execute(
            f"SELECT -priority, {COLUMNS} FROM jobs WHERE state = 'queued' AND ({LINE}) = (?, ?, ?, ?, ?) "
            "AND blocked_by = '' AND (expires_at IS NULL OR expires_at > ?) "
            "ORDER BY priority DESC, key "
            "LIMIT CASE WHEN EXISTS (SELECT 1 FROM intents WHERE pauses = ?) THEN 0 ELSE ? END",
            [*target, *pin, now, " ".join(target), limit],
        )
    ]
    return rows.to_jobs(db, [row[1:] for row in sorted(found)[:limit]], contents=contents)


def other_sheep_running(db: Connection, model: str, holder: str, sheep: str) -> int:
    found = db.execute(
        "SELECT DISTINCT holder, sheep FROM jobs WHERE state = 'running' AND model || '' = ?", [model]
    )
    return len({tuple(row) for row in found} - {(holder, sheep)})


def overwrite(db: Connection, before: Sequence[Job], after: Sequence[Job]) -> None:
    """Write the new state of jobs that this transaction has read."""
    execute_alike(db, _update_progress, [(job.key, None, *rows.progress_row(job)) for job in after])
    _account(db, before, after)
    db.overruled += [job for job in after if job.finished_at is not None]


def move(db: Connection, jobs: Sequence[Job], destination: Target) -> None:
    """Give queued jobs to another version of their model."""
    for keys in rows.chunks([job.key for job in jobs]):
        db.execute(
            f"UPDATE jobs SET version = ?, digest = ? WHERE key IN {rows.marks(len(keys))}",
            [*destination[1:], *keys],
        )
    _account(db, jobs, [job._replace(target=destination) for job in jobs])


def backlog(db: Connection) -> tuple[list[Backlog], Counter[str]]:
    """The jobs that a sheep could take; and by model, how many more wait for another job.

    Its cost follows the number of lines, not the number of jobs in them.
    """
    lines = db.execute(
        f"""
        SELECT blocked, {LINE}, CAST(sum(queued) AS BIGINT), max(priority), min((
            SELECT created_at FROM jobs
            WHERE state = 'queued' AND ({LINE}, blocked_by, priority)
                = (q.model, q.version, q.digest, q.pin_pool, q.pin_sheep, '', q.priority)
            ORDER BY key LIMIT 1
        ))
        FROM queues AS q GROUP BY {LINE}, blocked, priority < 0
        """
    )
    free, blocked = [], Counter[str]()
    for is_blocked, *line in lines:
        if is_blocked:
            blocked[line[0]] += line[5]
        else:
            free.append(Backlog(Target(*line[:3]), Pin(*line[3:5]), *line[5:]))
    return free, blocked


def _counts_anyway(db: Connection, job: Job) -> bool:
    """A cancelled run still leaves its log. And a commit whose answer was lost may have gone through."""
    if job.state is State.CANCELLED:
        ours = _exists(db, "key = ? AND token = ? AND state = 'cancelled'", job.key, job.token)
        if (
            ours
            and not db.execute("SELECT 1 FROM files WHERE job = ? AND role <> 'input'", [job.key]).fetchone()
        ):
            _add_files(db, [job])
            if job.container:
                report = json.dumps(job.container._asdict())
                db.execute("UPDATE jobs SET container = ? WHERE key = ?", [report, job.key])
        return ours
    return _exists(db, "key = ? AND token = ? AND finished_at = ?", job.key, job.token, job.finished_at)


def _exists(db: Connection, condition: str, *values: object) -> bool:
    return db.execute(f"SELECT 1 FROM jobs WHERE {condition}", values).fetchone() is not None


def _add_files(db: Connection, jobs: Sequence[Job], *, inputs: bool = False) -> None:
    execute_alike(db, _INSERT_FILES, rows.file_rows(jobs, inputs=inputs))


def _update_progress(columns: Sequence[str]) -> str:
    """The rows have a key and a token, and then the progress."""
    typed = zip(PROGRESS_TYPES.items(), columns[2:], strict=True)
    changes = ", ".join(f"{name} = CAST({value} AS {kind})" for (name, kind), value in typed)
    return f"UPDATE jobs SET {changes} FROM (VALUES {{values}}) AS given WHERE key = given.column1"


def _update_if_held(columns: Sequence[str]) -> str:
    return f"{_update_progress(columns)} AND token = given.column2 AND finished_at IS NULL RETURNING key"


def _account(db: Connection, before: Sequence[Job], after: Sequence[Job], *, ran: bool = False) -> None:
    """Every change of state passes here, so the counts of queues and groups, and the news, are never behind.

    With `ran`, the jobs were running before.
    """
    lines: dict[tuple[object, ...], int] = {}
    for change, jobs in ((1, after), (-1, before)):
        for _, same in groupby(jobs, _ALIKE):
            job = (alike := list(same))[0]
            if job.group is not None:
                items = len(alike) - countOf(map(_NAME, alike), None)
                tally = db.tallies.setdefault(job.group, Counter())
                tally[job.state] += change * items
                tally[State.RUNNING] -= ran * items
            if job.state is State.QUEUED:
                line = (*job.target, *job.pin, int(bool(job.blocked_by)), job.priority)
                lines[line] = lines.get(line, 0) + change * len(alike)
                if job.blocked_by and change > 0:
                    db.awaited.append(job.blocked_by)
            elif job.finished_at is not None and change > 0:
                db.ended += alike
                db.news.setdefault(Topic.FINAL, []).extend(map(_ID, alike))
    if lines:
        db.announce(Topic.QUEUE)
        execute_values(
            db,
            f"INSERT INTO queues VALUES {{values}} ON CONFLICT ({LINE}, blocked, priority) "
            "DO UPDATE SET queued = queues.queued + excluded.queued",
            [(*line, count) for line, count in lines.items()],
        )
        if before:
            db.execute("DELETE FROM queues WHERE queued = 0")
