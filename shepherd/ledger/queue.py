"""The SQL that moves jobs: into the queue, to a sheep, and to their end."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from operator import add, attrgetter, countOf

from shepherd import clock
from shepherd.jobs import COPYING, Job, Party, Pin, State, Target
from shepherd.ledger import rows, usage
from shepherd.ledger.database import Connection, Topic
from shepherd.ledger.rows import COLUMNS, PROGRESS_TYPES, UNGROUPED, execute_alike, execute_values

LINE = "model, version, digest, pin_pool, pin_sheep"
_ON_A_SHEEP = f"substr(holder, 1, {len(COPYING)}) <> '{COPYING}'"
_INSERT = rows.inserting(f"jobs ({COLUMNS})", "ON CONFLICT (id) DO NOTHING")
_INSERT_FILES = rows.inserting("files")
_ALIKE = attrgetter("state", "target", "pin", "blocked_by", "priority", "owner", "group")
"""All that `_account` goes by."""
_ID, _KEY, _NAME, _STATE, _ROWCOUNT = map(attrgetter, ("id", "key", "name", "state", "rowcount"))
_LINE_KEY = f"{LINE}, blocked, priority, owner, grouped"
_OWNER = attrgetter("owner")
_QUEUED = "SELECT coalesce(sum(queued), 0) FROM queues"
_LONGEST_WORD = 128


def insert(db: Connection, jobs: Sequence[Job]) -> list[bool]:
    """Add the jobs, in any state, and say for each whether its id was free."""
    if State.QUEUED in map(_STATE, jobs):
        jobs = _numbered(db, jobs)
    values = list(map(add, map(rows.request_row, jobs), map(rows.progress_row, jobs)))
    fresh = [True] * len(jobs)
    if sum(map(_ROWCOUNT, execute_alike(db, _INSERT, values))) < len(jobs):
        fresh = [_exists(db, "key = ?", job.key) for job in jobs]
        jobs = list(compress(jobs, fresh))
    _add_files(db, jobs, inputs=True)
    usage.add(db, jobs)
    _account(db, (), jobs, new=True)
    return fresh


def has_room(db: Connection, jobs: int, limit: int, owner: str | None) -> bool:
    """A chain that is longer than a limit fits into an empty queue."""
    return all(queued + min(jobs, most) <= most for queued, most in fullness(db, limit, owner))


def fullness(db: Connection, limit: int, owner: str | None) -> list[tuple[int, int]]:
    """How many jobs are queued, and how many may be: in all, and for the owner if that has a limit."""
    found = [(int(db.execute(_QUEUED).fetchone()[0]), limit)]
    if owner and (most := db.max_queued.get(owner)):
        found.append((int(db.execute(f"{_QUEUED} WHERE owner = ?", [owner]).fetchone()[0]), most))
    return found


def admit(db: Connection, jobs: Sequence[Job], limit: int) -> Sequence[bool | None]:
    """As `insert`, but None for a job that would be queued past the limit, or past its owner's."""
    limited = db.max_queued.keys() & map(_OWNER, jobs) or [None]
    if all(queued + len(jobs) <= most for owner in limited for queued, most in fullness(db, limit, owner)):
        return insert(db, jobs)
    return [
        insert(db, [job])[0] if job.state is not State.QUEUED or has_room(db, 1, limit, job.owner) else None
        for job in jobs
    ]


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
    usage.add(db, compress(jobs, held))
    _account(db, [], list(compress(jobs, held)), ran=True)
    return [was_held or _counts_anyway(db, job) for job, was_held in zip(jobs, held, strict=True)]


def lines_of(db: Connection, target: Target) -> list[tuple[Pin, int, Party, int]]:
    """The pin, priority, party and length of each. There are none while an intent pauses the version."""
    found = db.execute(
        "SELECT pin_pool, pin_sheep, priority, owner, grouped, queued FROM queues "
        "WHERE model = ? AND version = ? AND digest = ? AND blocked = 0 "
        "AND NOT EXISTS (SELECT 1 FROM intents WHERE pauses = ?)",
        [*target, " ".join(target)],
    )
    return [(Pin(*row[:2]), row[2], Party(row[3], bool(row[4])), row[5]) for row in found]


def first_in_line(
    db: Connection, target: Target, pins: Iterable[Pin], priority: int, party: Party, limit: int, now: float
) -> list[Job]:
    """The oldest that have not expired, with their inputs' bytes."""
    found = [
        row
        for pin in pins
        for row in db.execute(
            f"SELECT {COLUMNS} FROM jobs WHERE state = 'queued' AND ({LINE}) = (?, ?, ?, ?, ?) "
            f"AND blocked_by = '' AND priority = ? AND coalesce(owner, '') = ? AND {UNGROUPED} = ? "
            "AND (expires_at IS NULL OR expires_at > ?) ORDER BY key LIMIT ?",
            [*target, *pin, priority, party.owner, 1 - party.grouped, now, limit],
        )
    ]
    return rows.to_jobs(db, sorted(found)[:limit], contents=True)


def other_sheep_running(db: Connection, model: str, holder: str, sheep: str) -> int:
    found = db.execute(
        f"SELECT DISTINCT holder, sheep FROM jobs WHERE state = 'running' AND model || '' = ? "
        f"AND {_ON_A_SHEEP}",
        [model],
    )
    return len({tuple(row) for row in found} - {(holder, sheep)})


def overwrite(db: Connection, before: Sequence[Job], after: Sequence[Job]) -> list[Job]:
    """Write the new state of jobs that this transaction has read, and give them as they were written."""
    after = [
        job._replace(waited=db.waits.of([was], job.finished_at or clock.now())[0])
        if was.state is State.QUEUED and (job.finished_at is not None or was.blocked_by != job.blocked_by)
        else job
        for was, job in zip(before, after, strict=True)
    ]
    execute_alike(db, _update_progress, [(job.key, None, *rows.progress_row(job)) for job in after])
    _account(db, before, after)
    db.overruled += [job for job in after if job.finished_at is not None]
    return after


def move(db: Connection, jobs: Sequence[Job], destination: Target) -> None:
    """Give queued jobs to another version of their model."""
    for keys in rows.chunks([job.key for job in jobs]):
        db.execute(
            f"UPDATE jobs SET version = ?, digest = ? WHERE key IN {rows.placeholders(len(keys))}",
            [*destination[1:], *keys],
        )
    _account(db, jobs, [job._replace(target=destination) for job in jobs])


def give_places(db: Connection, jobs: Sequence[Job]) -> None:
    """For jobs that have just joined the end of their lines, long after they were accepted."""
    numbered = _numbered(db, sorted(jobs, key=_KEY))
    execute_values(
        db,
        "UPDATE jobs SET place = CAST(given.column2 AS BIGINT) "
        "FROM (VALUES {values}) AS given WHERE key = given.column1",
        [(job.key, job.place) for job in numbered],
    )
    for line, last in {_line(job): job.place for job in numbered}.items():
        db.execute(
            f"UPDATE queues SET entered = ? WHERE ({_LINE_KEY}) = {rows.placeholders(9)}", [last, *line]
        )


def _numbered(db: Connection, jobs: Sequence[Job]) -> list[Job]:
    """With its place, a job's position in its line is a subtraction."""
    last: dict[tuple[object, ...], int] = {}
    numbered = []
    for _, same in groupby(jobs, _ALIKE):
        job = (alike := list(same))[0]
        if job.state is State.QUEUED and not job.blocked_by:
            if (line := _line(job)) not in last:
                found = db.execute(
                    f"SELECT entered FROM queues WHERE ({_LINE_KEY}) = {rows.placeholders(9)}", line
                )
                last[line] = (found.fetchone() or [0])[0]
            alike = [each._replace(place=place) for place, each in enumerate(alike, last[line] + 1)]
            last[line] += len(alike)
        numbered += alike
    return numbered


def _line(job: Job) -> tuple[object, ...]:
    blocked, grouped = 1 if job.blocked_by else 0, 0 if job.group is None else 1
    return *job.target, *job.pin, blocked, job.priority, job.owner or "", grouped


def _counts_anyway(db: Connection, job: Job) -> bool:
    """A cancelled run still leaves its log. And a commit whose answer was lost may have gone through."""
    usage.add_late(db, job)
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
    if job.copying:
        return _exists(db, f"key = ? AND token = ? AND NOT {_ON_A_SHEEP}", job.key, job.token)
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
    held = f"token = given.column2 AND finished_at IS NULL AND {_ON_A_SHEEP}"
    return f"{_update_progress(columns)} AND {held} RETURNING key"


def _account(
    db: Connection, before: Sequence[Job], after: Sequence[Job], *, ran: bool = False, new: bool = False
) -> None:
    """Every change of state passes here, so the counts of queues and groups, and the news, are never behind.

    With `ran`, the jobs were running before; with `new`, they have just been accepted.
    """
    last: dict[tuple[object, ...], int] = {}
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
                line = _line(job)
                last[line] = alike[-1].place if new else 0
                lines[line] = lines.get(line, 0) + change * len(alike)
                if job.blocked_by and change > 0:
                    db.awaited.append(job.blocked_by)
            elif job.finished_at is not None and change > 0:
                db.ended += alike
                db.news.setdefault(Topic.FINAL, []).extend(map(_ID, alike))
    if lines:
        versions = {(str(line[0]), str(line[1])) for line in lines} - db.queues
        db.queues |= versions
        names = map(":".join, versions)
        db.announce(Topic.QUEUE, [name if len(name) <= _LONGEST_WORD else "*" for name in names])
        execute_values(
            db,
            f"INSERT INTO queues VALUES {{values}} ON CONFLICT ({_LINE_KEY}) "
            "DO UPDATE SET queued = queues.queued + excluded.queued, "
            "entered = CASE WHEN excluded.entered > 0 THEN excluded.entered ELSE queues.entered END",
            [(*line, count, last[line]) for line, count in lines.items()],
        )
        if before:
            db.execute("DELETE FROM queues WHERE queued = 0")
