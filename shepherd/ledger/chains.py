"""The SQL of jobs that wait for others: they take the outputs, by reference, or fail."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from shepherd import clock
from shepherd.jobs import Failure, FailureKind, File, Job, State
from shepherd.ledger import deletion, lookup, queue, rows, slices
from shepherd.ledger.database import Connection
from shepherd.ledger.slices import Intent, Kind, More
from shepherd.names import quoted

_WAITS_FOR = "blocked_by <> '' AND finished_at IS NULL AND blocked_by = "
_PASSED_ON = "did not succeed: "
_COPIED = 2048
"""So much of a failure is repeated in each job that it fails. The job that it began with has the rest."""
_LEVEL = 3
"""What it costs to go one job further down a chain, beside that job."""


def insert(db: Connection, chain: Sequence[Job], limit: int | None = None) -> bool | None:
    """Add all the jobs, or none: False if the last one's id is taken, None if the queue has no room."""
    if limit is not None and not queue.has_room(db, len(chain), limit, chain[-1].owner):
        return None
    (fresh,) = queue.insert(db, chain[-1:])
    if fresh:
        queue.insert(db, chain[:-1])
    return fresh


def advance(db: Connection, keys: Sequence[str]) -> None:
    """Free or fail what waits for those of these jobs that are final or gone, now or in later slices."""
    awaited = (
        "SELECT column1 FROM (VALUES {values}) AS given "
        f"WHERE (SELECT 1 FROM jobs WHERE {_WAITS_FOR} given.column1 LIMIT 1) = 1"
    )
    for key in _free(db, [key for (key,) in rows.select_values(db, awaited, keys)]):
        slices.intend(db, Intent(Kind.FOLLOW, key))


def preprocessed_by(db: Connection, keys: Sequence[str]) -> list[Job]:
    """The jobs that still wait for these as their pre-processing."""
    select = (
        f"SELECT (SELECT key FROM jobs WHERE {_WAITS_FOR} given.column1 LIMIT 1) "
        "FROM (VALUES {values}) AS given"
    )
    waiting = [key for (key,) in rows.select_values(db, select, keys) if key]
    return [job for job in lookup.by_keys(db, waiting, files=False) if job.options.preprocessed]


def follow(db: Connection, key: str, progress: None) -> More | None:
    if _free(db, [key]):
        return More()
    deletion.let_go(db, [key])
    return None


def _free(db: Connection, keys: Sequence[str]) -> list[str]:
    """Return those of the keys for which jobs are still waiting in vain."""
    earlier = {job.key: job for job in lookup.by_keys(db, keys, files=False)}
    waiting: list[rows.Row] = []
    unfinished = []
    for key in keys:
        if key in earlier and not earlier[key].state.final:
            continue
        done = key in earlier and earlier[key].state is State.DONE
        if db.allowance <= 0 and not done:  # Only failures go on down a chain, so only they need a stop.
            unfinished.append(key)
            continue
        found, more = slices.take(db, f"{_WAITS_FOR} ?", [key])
        db.allowance -= _LEVEL
        waiting += found
        unfinished += [key] * more
    jobs, outputs = rows.to_jobs(db, waiting), _Outputs(db)
    changed = [_followed(job, earlier.get(job.blocked_by), outputs, clock.now()) for job in jobs]
    references = [
        rows.reference_row(before, count)
        for before, after in zip(jobs, changed, strict=True)
        if not after.blocked_by and (count := outputs.count(before.blocked_by))
    ]
    rows.execute_values(db, "INSERT INTO files VALUES {values}", references)
    queue.overwrite(db, jobs, changed)
    queue.give_places(db, [job for job in changed if job.options.preprocessed and not job.blocked_by])
    return unfinished


class _Outputs:
    """What is known of the earlier jobs' outputs. Each is read once, and only if it matters."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._counts: dict[str, int] = {}
        self._names: dict[str, tuple[set[str], set[str]]] = {}

    def count(self, key: str) -> int:
        if key not in self._counts:
            select = "SELECT coalesce(max(position) + 1, 0) FROM files WHERE job = ? AND role = 'output'"
            (self._counts[key],) = self._db.execute(select, [key]).fetchone()
        return self._counts[key]

    def clash(self, key: str, own: Sequence[File]) -> str | None:
        """A name that would be used twice, or for both a file and a folder."""
        if key not in self._names:
            select = "SELECT name FROM files WHERE job = ? AND role = 'output'"
            names = {name for (name,) in self._db.execute(select, [key])}
            self._names[key] = names, {folder for name in names for folder in _folders(name)}
        names, folders = self._names[key]
        renamed = not (rows.has_input(own) or "input" in names or "input" in folders)
        for file in own:
            for name in (file.name, *_folders(file.name)):
                if name in names and not (renamed and name == "output"):
                    return name
            if file.name in folders:
                return file.name
        return None


def _folders(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]] if "/" in name else []


def _followed(job: Job, earlier: Job | None, outputs: _Outputs, now: float) -> Job:
    if earlier is None or (earlier.state is State.CANCELLED and not earlier.target.model):
        problem = "has been deleted."
    elif earlier.state is State.CANCELLED:
        problem = "was cancelled."
    elif earlier.failure is not None:
        passed_on = earlier.failure.kind is FailureKind.DEPENDENCY
        cause = earlier.failure.message.rpartition(_PASSED_ON)[2] if passed_on else earlier.failure.message
        problem = f"{_PASSED_ON}{cause}"
    elif job.inputs and (name := outputs.clash(earlier.key, job.inputs)):
        problem = f"has an output whose name is that of one of this job's inputs: {quoted(name)}."
    else:
        return job._replace(blocked_by="")
    message = f"The job before it, `{job.options.after}`, {problem[:_COPIED]}"
    traceback = earlier.failure.traceback if earlier and earlier.failure else None
    return job.failed(Failure(FailureKind.DEPENDENCY, message, traceback and traceback[-_COPIED:]), now)
