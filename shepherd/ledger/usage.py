"""The SQL that counts who has used what, by the hour."""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from shepherd import clock
from shepherd.jobs import Job
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import matching

HOUR = 3600
_KEYS = {"day": "hour / 24 * 24", "hour": "hour", "owner": "owner", "model": "model"}
BY = tuple(_KEYS)
_SUMS = ("jobs", "sheep_seconds", "input_tokens", "output_tokens")
_ADD = "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hour, owner, model) DO UPDATE SET " + (
    ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in _SUMS)
)


class Total(NamedTuple):
    """What it is not divided by is None."""

    day: float | None
    hour: float | None
    owner: str | None
    model: str | None
    jobs: int
    sheep_seconds: float
    input_tokens: int
    output_tokens: int


def add(db: Connection, jobs: Iterable[Job]) -> None:
    """Count each one's `use`, and the job itself if that run was its end."""
    totals: dict[tuple[int, str, str], tuple[int, float, int, int]] = {}
    for job in jobs:
        if job.use is not None:
            key = int((job.finished_at or clock.now()) // HOUR), job.owner or "", job.target.model
            count, seconds, read, written = totals.get(key, (0, 0.0, 0, 0))
            more, more_read, more_written = job.use
            count += job.finished_at is not None or job.copying
            totals[key] = count, seconds + more, read + more_read, written + more_written
    for key, sums in totals.items():
        db.execute(_ADD, key + sums)


def add_late(db: Connection, job: Job) -> None:
    """A run that no longer holds its job has still taken time, unless this repeats a commit in doubt."""
    repeats = "SELECT 1 FROM jobs WHERE key = ? AND sheep_seconds = ?"
    if job.use is not None and not db.execute(repeats, [job.key, job.sheep_seconds]).fetchone():
        add(db, [job])
        db.execute(
            "UPDATE jobs SET sheep_seconds = ? WHERE key = ? AND token = ? AND state = 'cancelled'",
            [job.sheep_seconds, job.key, job.token],
        )


def read(
    db: Connection,
    since: float,
    until: float,
    by: Collection[str],
    owner: str | None,
    model: str | None,
    limit: int,
) -> list[Total]:
    """Of every hour that the span touches. The oldest first, and then the largest."""
    conditions = {
        "hour >= ?": int(since // HOUR),
        "hour < ?": math.ceil(until / HOUR),
        "owner = ?": owner,
        "model = ?": model,
    }
    where, values = matching(conditions)
    keys = ", ".join(sql if name in by else "NULL" for name, sql in _KEYS.items())
    found = db.execute(
        f"SELECT {keys}, {', '.join(f'sum({name})' for name in _SUMS)} FROM usage "
        f"WHERE {where} GROUP BY {', '.join(_KEYS[name] for name in by)} "
        "ORDER BY 1, 2, 6 DESC, 3, 4 LIMIT ?",
        [*values, limit],
    )
    return [
        Total(
            day and day * HOUR, hour and hour * HOUR, who or None, what, int(jobs), seconds, *map(int, tokens)
        )
        for day, hour, who, what, jobs, seconds, *tokens in found
    ]
