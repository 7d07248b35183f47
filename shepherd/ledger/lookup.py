"""The SQL that finds and lists jobs."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from shepherd import clock
from shepherd.jobs import File, Job, State, Target
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.rows import COLUMNS, UNGROUPED, among, matching, to_jobs
from shepherd.names import new_key

SHOWN = "(model <> '')"
"""False for what is left of a deleted job."""
SINGLE, ITEM = f"{UNGROUPED} = 1", f"{UNGROUPED} = 0"
_FILES_AT_ONCE = 4096
_TO_UPLOAD = 900.0
"""A key is made before the upload, and `created_at` after it. A search allows this many seconds for that."""
FEW_FILES = 64
"""Only a job's later files are in the index of names."""


class Filters(NamedTuple):
    state: State | None = None
    model: str | None = None
    version: str | None = None
    owner: str | None = None
    before: str | None = None
    """A key."""
    items: bool | None = None
    """Only the jobs of groups, or only the others."""
    group: str | None = None
    """An id. Then the order is that of its list, backwards."""
    since: float | None = None
    until: float | None = None
    """These two go by `created_at`."""
    priority: int | None = None

    def takes(self, target: Target) -> bool:
        return self.model in (None, target.model) and self.version in (None, target.version)


class Standing(NamedTuple):
    """What may change of a job before its end."""

    state: str
    token: str | None
    version: str
    blocked_by: str

    @classmethod
    def of(cls, job: Job) -> "Standing":
        token = job.token if job.state is State.RUNNING else None
        return cls(job.state, token, job.target.version, job.blocked_by)


def find(db: Connection, job_id: str, *, contents: bool = False, files: bool = True) -> Job | None:
    found = db.execute(f"SELECT {COLUMNS} FROM jobs WHERE id = ? AND {SHOWN}", [job_id]).fetchall()
    return to_jobs(db, found, contents=contents, files=files)[0] if found else None


def find_file(db: Connection, job_id: str, role: str, name: str) -> tuple[Job | None, File | None]:
    """The job without its inputs and outputs, and that one of them, with its bytes if the ledger has them."""
    if (job := find(db, job_id, files=False)) is None or not name:
        return job, None
    if (file := _file(db, job.key, role, name)) or role != "input":
        return job, file
    select = "SELECT lender FROM files WHERE job = ? AND role = 'input' AND name = ''"
    if (earlier := db.execute(select, [job.key]).fetchone()) is None:
        return job, None
    if name not in ("input", "output"):
        return job, _file(db, earlier[0], "output", name)
    select = "SELECT 1 FROM files WHERE job = ? AND role = ? AND substr(name || '/', 1, 6) = 'input/' LIMIT 1"
    if any(db.execute(select, at).fetchone() for at in ([job.key, "input"], [earlier[0], "output"])):
        return job, _file(db, earlier[0], "output", name)
    file = _file(db, earlier[0], "output", "output") if name == "input" else None
    return job, file and file._replace(name=name)


def file_names(db: Connection, key: str, role: str, limit: int) -> list[str]:
    select = "SELECT name FROM files WHERE job = ? AND role = ? ORDER BY position LIMIT ?"
    names = [name for (name,) in db.execute(select, [key, role, limit])]
    return [file.name for file in by_keys(db, [key])[0].inputs[:limit]] if "" in names else names


def _file(db: Connection, key: str, role: str, name: str) -> File | None:
    select = (
        "SELECT name, size, content_type, storage_key, data FROM files "
        "WHERE job = ? AND role = ? AND name = ?"
    )
    found = db.execute(
        f"{select} AND position < {FEW_FILES} UNION ALL {select} AND position + 0 >= {FEW_FILES}",
        [key, role, name] * 2,
    ).fetchone()
    return File(*found) if found else None


def by_keys(db: Connection, keys: Sequence[str], *, files: bool = True) -> list[Job]:
    return to_jobs(db, among(db, f"SELECT {COLUMNS} FROM jobs WHERE key", keys), files=files)


def finished(db: Connection, ids: Sequence[str]) -> list[Job]:
    found = among(db, f"SELECT {COLUMNS} FROM jobs WHERE finished_at IS NOT NULL AND id", ids)
    return to_jobs(db, found, contents=True)


def latest_time(db: Connection) -> float:
    """When the newest job was accepted or, if it has, finished."""
    found = db.execute(
        "SELECT coalesce(finished_at, created_at) FROM jobs WHERE key = (SELECT max(key) FROM jobs)"
    ).fetchone()
    return float(found[0]) if found else 0


def holding_tokens(db: Connection, keys: Sequence[str]) -> dict[str, str | None]:
    found = among(db, "SELECT key, CASE WHEN state = 'running' THEN token END FROM jobs WHERE key", keys)
    return {row[0]: row[1] for row in found}


def standings(db: Connection, keys: Sequence[str]) -> dict[str, Standing]:
    select = "SELECT key, state, CASE WHEN state = 'running' THEN token END, version, blocked_by FROM jobs"
    return {row[0]: Standing(*row[1:]) for row in among(db, f"{select} WHERE key", keys)}


def unnamed(db: Connection, folders: Sequence[str]) -> set[str]:
    """Those of the store's folders that are no job's own, and hold no other job's inputs."""
    owners = among(db, f"SELECT key FROM jobs WHERE ({SHOWN} OR state = 'done') AND key", folders)
    owners += among(db, "SELECT key FROM job_groups WHERE key", folders)
    owners += among(db, "SELECT key FROM batch_files WHERE key", folders)
    free = set(folders) - {key for (key,) in owners}
    lent = "SELECT 1 FROM files WHERE lender = ? LIMIT 1"
    return {key for key in free if not db.execute(lent, [key]).fetchone()}


def newest(db: Connection, limit: int, filters: Filters, *, files: bool = True) -> list[Job]:
    if filters.group is not None:
        return _newest_items(db, limit, filters, files=files)
    jobs = by_keys(db, newest_keys(db, limit, filters), files=files)
    return sorted(jobs, key=lambda job: job.key, reverse=True)


def newest_keys(db: Connection, limit: int, filters: Filters) -> list[str]:
    """A model's or an owner's jobs are merged from one range of an index for each version and state, so that
    a filter that few jobs pass costs no more than any other.
    """
    if filters.until is not None:
        filters = filters._replace(before=min(filters.before or "z", _key_after(db, filters.until)))
    ranges = [filters]
    if filters.model is not None and not filters.version:
        ranges = [filters._replace(version=version) for version in _versions(db, filters.model)]
    if filters.state is None and (filters.model, filters.owner, filters.items) != (None, None, None):
        ranges = [each._replace(state=state) for each in ranges for state in State]
    if filters.items is None and ranges and ranges[0].state is not None:
        ranges = [each._replace(items=items) for each in ranges for items in (False, True)]
    keys: list[str] = []
    first = None if filters.since is None else new_key(max(filters.since - _TO_UPLOAD, 0))
    for each in ranges:
        after = keys[-1] if len(keys) == limit else first
        keys = sorted([*keys, *_keys_in_range(db, limit, each, after)], reverse=True)[:limit]
    return keys


def with_files(db: Connection, jobs: Sequence[Job]) -> tuple[list[Job], int]:
    """Add the files of the first jobs, as many as are quick to read; and say how many jobs that covers."""
    jobs = jobs[:AT_ONCE]
    last = "coalesce((SELECT max(position) FROM files WHERE job = key AND role = '{}'), 0)"
    select = f"SELECT key, {last.format('input')} + {last.format('output')} FROM jobs WHERE {SHOWN} AND key"
    counts = {row[0]: row[1] for row in among(db, select, [job.key for job in jobs])}
    totals = list(accumulate(counts.get(job.key, 0) for job in jobs))
    jobs = jobs[: max(bisect(totals, _FILES_AT_ONCE), 1)]
    now = {job.key: job for job in by_keys(db, [job.key for job in jobs if job.key in counts])}
    return [
        job._replace(inputs=now[job.key].inputs, outputs=now[job.key].outputs if job.state.final else ())
        for job in jobs
        if job.key in now
    ], len(jobs)


def output_totals(db: Connection, keys: Sequence[str]) -> dict[str, tuple[int, int | None]]:
    """How many outputs each job has; and their size, unless they are too many to add up."""
    outputs = "FROM files WHERE job = key AND role = 'output'"
    select = (
        f"SELECT key, (SELECT coalesce(max(position) + 1, 0) {outputs}), "
        f"(SELECT coalesce(sum(size), 0) {outputs} AND position < {FEW_FILES}) FROM jobs WHERE key"
    )
    return {
        key: (count, int(size) if count <= FEW_FILES else None)
        for key, count, size in among(db, select, keys)
    }


def _keys_in_range(db: Connection, limit: int, filters: Filters, after: str | None) -> list[str]:
    conditions = {
        "state = ?": filters.state,
        "model = ?": filters.model,
        "version = ?": filters.version,
        "owner = ?": filters.owner,
        "key < ?": filters.before,
        "key > ?": after,
        "created_at >= ?": filters.since,
        "created_at < ?": filters.until,
        "priority = ? AND priority <> 0" if filters.priority else "priority = ?": filters.priority,
    }
    kind = [] if filters.items is None else [ITEM if filters.items else SINGLE]
    where, values = matching(conditions, SHOWN, *kind)
    found = db.execute(f"SELECT key FROM jobs WHERE {where} ORDER BY key DESC LIMIT ?", [*values, limit])
    return [key for (key,) in found]


def _key_after(db: Connection, moment: float) -> str:
    """No job from before then has so late a key. Items are as old as their group, but get theirs later."""
    select = "SELECT max(coalesce(finished_at, ?)) FROM job_groups WHERE created_at < ?"
    (last,) = db.execute(select, [clock.now(), moment]).fetchone()
    return new_key(max(moment, last or 0) + 1)


def _newest_items(db: Connection, limit: int, filters: Filters, *, files: bool) -> list[Job]:
    """The other filters are for the caller to check against the group."""
    where, values = "group_id = ? AND item_name IS NOT NULL", [filters.group]
    if filters.state is not None:
        where += (
            " AND state || '' = 'done'"
            if filters.state is State.DONE
            else f" AND state = '{filters.state}' AND state <> 'done'"
        )
    if filters.before is not None:
        where += " AND item_number < (SELECT item_number FROM jobs WHERE key = ?)"
        values.append(filters.before)
    select = f"SELECT {COLUMNS} FROM jobs WHERE {where} ORDER BY item_number DESC LIMIT ?"
    return to_jobs(db, db.execute(select, [*values, limit]).fetchall(), files=files)


def _versions(db: Connection, model: str) -> Iterator[str]:
    """One step in the index for each, where `DISTINCT` would read every row."""
    version, select = "", "SELECT min(version) FROM jobs WHERE model = ? AND version > ?"
    while version := db.execute(select, [model, version]).fetchone()[0]:
        yield version


def all_versions(db: Connection) -> list[tuple[str, str]]:
    """Each model and version that has jobs."""
    found, model = list[tuple[str, str]](), ""
    while model := db.execute("SELECT min(model) FROM jobs WHERE model > ?", [model]).fetchone()[0]:
        found += [(model, version) for version in _versions(db, model)]
    return found


def outcomes(db: Connection, alias: str, target: Target, after: str, limit: int) -> list[bool]:
    """Whether each of the latest jobs that came to the target by the alias has failed, bad input aside."""
    found = [
        (key, state == "failed")
        for state in ("done", "failed")
        for (key,) in db.execute(
            f"SELECT key FROM jobs WHERE state = ? AND {SINGLE} AND key > ? AND alias = ? AND model = ? "
            "AND version = ? AND digest = ? "
            "AND coalesce(error_kind, '') <> 'input' ORDER BY key DESC LIMIT ?",
            [state, after, alias, *target, limit],
        )
    ]
    return [failed for _, failed in sorted(found)[-limit:]]


def run_times(db: Connection, alias: str, target: Target, after: str, limit: int) -> list[float]:
    """Of the latest of those jobs that are done."""
    found = db.execute(
        f"SELECT finished_at - started_at FROM jobs WHERE state = 'done' AND {SINGLE} AND key > ? "
        "AND alias = ? AND model = ? AND version = ? AND digest = ? ORDER BY key DESC LIMIT ?",
        [after, alias, *target, limit],
    )
    return [seconds or 0.0 for (seconds,) in found]
