"""The SQL that finds, lists and deletes jobs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shepherd.jobs import Job, State, Target
from shepherd.ledger.database import Connection
from shepherd.ledger.rows import COLUMNS, Row, chunks, marks, to_jobs
from shepherd.names import new_key


class Filters(NamedTuple):
    state: State | None = None
    model: str | None = None
    version: str | None = None
    owner: str | None = None
    before: str | None = None
    """A key."""


def find(db: Connection, job_id: str, *, contents: bool = False) -> Job | None:
    found = db.execute(f"SELECT {COLUMNS} FROM jobs WHERE id = ?", [job_id]).fetchall()
    return to_jobs(db, found, contents=contents)[0] if found else None


def by_keys(db: Connection, keys: Sequence[str], *, contents: bool = False) -> list[Job]:
    return to_jobs(db, among(db, f"SELECT {COLUMNS} FROM jobs WHERE key", keys), contents=contents)


def finished(db: Connection, ids: Sequence[str]) -> list[Job]:
    found = among(db, f"SELECT {COLUMNS} FROM jobs WHERE finished_at IS NOT NULL AND id", ids)
    return to_jobs(db, found, contents=True)


def holding_tokens(db: Connection, keys: Sequence[str]) -> dict[str, str | None]:
    found = among(db, "SELECT key, CASE WHEN state = 'running' THEN token END FROM jobs WHERE key", keys)
    return {row[0]: row[1] for row in found}


def unnamed(db: Connection, folders: Sequence[str]) -> set[str]:
    """Those of the store's folders that are no job's own, and hold no other job's inputs."""
    free = set(folders) - {key for (key,) in among(db, "SELECT key FROM jobs WHERE key", folders)}
    lent = "SELECT 1 FROM files WHERE lender = ? LIMIT 1"
    return {key for key in free if not db.execute(lent, [key]).fetchone()}


def newest(db: Connection, limit: int, filters: Filters) -> list[Job]:
    """A model's jobs are merged from one range of an index for each version and state, so that a filter that
    few jobs pass costs no more than any other.
    """
    ranges = [filters]
    if filters.model is not None:
        ranges = [
            filters._replace(version=version, state=state)
            for version in ([filters.version] if filters.version else _versions(db, filters.model))
            for state in ([filters.state] if filters.state else State)
        ]
    keys: list[str] = []
    for each in ranges:
        after = keys[-1] if len(keys) == limit else None
        keys = sorted([*keys, *_newest_keys(db, limit, each, after)], reverse=True)[:limit]
    return sorted(by_keys(db, keys), key=lambda job: job.key, reverse=True)


def _newest_keys(db: Connection, limit: int, filters: Filters, after: str | None) -> list[str]:
    conditions = ("state = ?", "model = ?", "version = ?", "owner = ?", "key < ?", "key > ?")
    values = (*filters, after)
    given = {sql: str(value) for sql, value in zip(conditions, values, strict=True) if value is not None}
    where = " AND ".join(given) or "TRUE"
    found = db.execute(
        f"SELECT key FROM jobs WHERE {where} ORDER BY key DESC LIMIT ?", [*given.values(), limit]
    )
    return [key for (key,) in found]


def _versions(db: Connection, model: str) -> Iterator[str]:
    """One step in the index for each, where `DISTINCT` would read every row."""
    version, select = "", "SELECT min(version) FROM jobs WHERE model = ? AND version > ?"
    while version := db.execute(select, [model, version]).fetchone()[0]:
        yield version


def outcomes(db: Connection, alias: str, target: Target, after: str, limit: int) -> list[bool]:
    """Whether each of the latest jobs that came to the target by the alias has failed, bad input aside."""
    found = [
        (key, state == "failed")
        for state in ("done", "failed")
        for (key,) in db.execute(
            "SELECT key FROM jobs WHERE state = ? AND key > ? AND alias = ? AND model = ? AND version = ? "
            "AND digest = ? AND coalesce(error_kind, '') <> 'input' ORDER BY key DESC LIMIT ?",
            [state, after, alias, *target, limit],
        )
    ]
    return [failed for _, failed in sorted(found)[-limit:]]


def delete_if_final(db: Connection, key: str) -> bool:
    return db.execute("DELETE FROM jobs WHERE key = ? AND finished_at IS NOT NULL", [key]).rowcount == 1


def finished_before(db: Connection, moment: float, limit: int) -> list[str]:
    """A job began before it finished, so the keys bound the search and no further index is needed."""
    return [
        key
        for state in State
        if state.final
        for (key,) in db.execute(
            "SELECT key FROM jobs WHERE state = ? AND key < ? AND finished_at < ? ORDER BY key LIMIT ?",
            [state.value, new_key(max(moment, 0)), moment, limit],
        )
    ]


def delete_finished(db: Connection, before: float, limit: int) -> list[Job]:
    jobs = by_keys(db, finished_before(db, before, limit))
    for keys in chunks([job.key for job in jobs]):
        db.execute(f"DELETE FROM jobs WHERE key IN {marks(len(keys))}", keys)
    return jobs


def among(db: Connection, select: str, values: Sequence[str]) -> list[Row]:
    return [row for chunk in chunks(values) for row in db.execute(f"{select} IN {marks(len(chunk))}", chunk)]
