"""The SQL that deletes finished jobs.

A job whose outputs others still need, or that has too many for one commit, is hidden instead: it gives up its
id, its model and all but its outputs, and no request finds it again.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from shepherd.jobs import State
from shepherd.ledger import slices
from shepherd.ledger.database import Connection
from shepherd.ledger.lookup import FEW_FILES, SHOWN, SINGLE
from shepherd.ledger.rows import among, chunks, execute_among, placeholders
from shepherd.ledger.slices import FILES_PER_JOB, Intent, Kind, More
from shepherd.names import new_key

_LENT = "EXISTS (SELECT 1 FROM files WHERE lender = jobs.key AND name = '')"
_AWAITED = (
    "(SELECT 1 FROM jobs AS later "
    "WHERE later.blocked_by = jobs.key AND later.blocked_by <> '' AND later.finished_at IS NULL LIMIT 1)"
)
_BIG = f"EXISTS (SELECT 1 FROM files WHERE job = key AND role = 'output' AND position = {FEW_FILES})"
_HIDE = (
    "UPDATE jobs SET id = '/' || key, model = '', owner = NULL, params = '{}', options = NULL, "
    "caller = NULL, group_id = NULL, item_name = NULL"
)


class Deleted(NamedTuple):
    key: str
    id: str
    folders: set[str]
    """Where in the store it had files: its own folder, and those that it shares with other jobs."""


def finished_before(
    db: Connection, moment: float, limit: int, version: tuple[str, str] | None = None
) -> list[str]:
    """A job began before it finished, so the keys bound the search and no further index is needed."""
    only = "model = ? AND version = ?" if version else SHOWN
    return [
        key
        for state in State
        if state.final
        for (key,) in db.execute(
            f"SELECT key FROM jobs WHERE state = ? AND {SINGLE} AND key < ? AND finished_at < ? "
            f"AND {only} ORDER BY key LIMIT ?",
            [state.value, new_key(max(moment, 0)), moment, *(version or ()), limit],
        )
    ]


def requests_finished_before(db: Connection, moment: float, limit: int) -> list[str]:
    """The gateway's jobs."""
    found = db.execute(
        "SELECT key FROM jobs WHERE caller IS NOT NULL AND finished_at < ? LIMIT ?", [moment, limit]
    )
    return [key for (key,) in found]


def delete(
    db: Connection, keys: Sequence[str], before: float = float("inf"), *, items: bool = False
) -> list[Deleted]:
    """Those of the jobs that finished before that time: as many as the commit can afford, at least one.

    A group's jobs go only with `items`, and its counts are then the caller's to mend.
    """
    deleted: dict[str, Deleted] = {}
    allowed = SHOWN if items else f"{SHOWN} AND coalesce(group_id, '') = ''"
    for chunk in chunks(keys):
        if deleted and db.allowance <= 0:
            break
        found, _ = slices.take(
            db, f"finished_at < ? AND {allowed} AND key IN {placeholders(len(chunk))}", [before, *chunk]
        )
        deleted |= {key: Deleted(key, job_id, set()) for key, job_id, *_ in found}
    keys = list(deleted)
    stored = "EXISTS (SELECT 1 FROM files WHERE job = key AND storage_key IS NOT NULL AND lender IS NULL)"
    lent = (
        "SELECT DISTINCT job, lender FROM files WHERE role IN ('input', 'log') AND lender || '' <> '' AND job"
    )
    lenders = among(db, lent, keys)
    for key, folder in lenders + among(db, f"SELECT key, key FROM jobs WHERE {stored} AND key", keys):
        deleted[key].folders.add(folder)
    execute_among(db, "DELETE FROM files WHERE role = 'input' AND job", [key for key, _ in lenders])
    kept = _remove(db, keys)
    execute_among(db, f"{_HIDE} WHERE key", kept)
    execute_among(db, "DELETE FROM files WHERE role IN ('input', 'log', 'record') AND job", kept)
    let_go(db, {lender for _, lender in lenders})
    return list(deleted.values())


def delete_one(db: Connection, key: str) -> list[Deleted]:
    """If it is final. An item also leaves its group's counts. One of a list has no fingerprint, and stays."""
    select = "SELECT group_id, state, fingerprint FROM jobs WHERE key = ? AND item_name IS NOT NULL"
    item = db.execute(select, [key]).fetchone()
    if (deleted := delete(db, [key], items=item is None or item[2] is not None)) and item:
        db.tallies.setdefault(item[0], Counter())[State(item[1])] -= 1
    return deleted


def let_go(db: Connection, keys: Collection[str]) -> None:
    """Finish deleting those of the jobs that were only kept for others, who no longer need them."""
    _remove(db, [key for (key,) in among(db, f"SELECT key FROM jobs WHERE NOT {SHOWN} AND key", list(keys))])


def purge(db: Connection, key: str, progress: None) -> More | None:
    """From the last output down, and with the first few the job itself."""
    outputs = "FROM files WHERE job = ? AND role = 'output'"
    (last,) = db.execute(f"SELECT coalesce(max(position), 0) {outputs}", [key]).fetchone()
    first = max(last + 1 - db.allowance * FILES_PER_JOB, 0)
    db.allowance -= (last + 1 - first) // FILES_PER_JOB
    db.execute(f"DELETE {outputs} AND position >= ?", [key, first])
    if first:
        return More()
    db.execute("DELETE FROM jobs WHERE key = ?", [key])
    return None


def _remove(db: Connection, keys: Sequence[str]) -> list[str]:
    """Return those that cannot go in this commit."""
    gone = []
    for key, lent, awaited, big in among(
        db, f"SELECT key, {_LENT}, {_AWAITED}, {_BIG} FROM jobs WHERE key", keys
    ):
        if awaited:
            slices.intend(db, Intent(Kind.FOLLOW, key))  # Which ends by letting it go.
        elif not lent and not big:
            gone.append(key)
        elif not lent:
            slices.intend(db, Intent(Kind.PURGE, key))
            # Or a job that is retried meanwhile could take what is left of the outputs.
            db.execute("UPDATE jobs SET state = 'cancelled', error_kind = NULL WHERE key = ?", [key])
    execute_among(db, "DELETE FROM jobs WHERE key", gone)
    return list(set(keys) - set(gone))
