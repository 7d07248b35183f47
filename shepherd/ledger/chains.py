"""The SQL of jobs that wait for others: they take the outputs, or fail."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from shepherd.jobs import Failure, FailureKind, File, Job, State
from shepherd.ledger import lookup, queue, rows
from shepherd.ledger.database import Connection
from shepherd.names import quoted

_BLOCKED = "FROM jobs WHERE blocked_by <> '' AND finished_at IS NULL"
_PASSED_ON = "did not succeed: "


def insert(db: Connection, chain: Sequence[Job]) -> bool:
    """Add all the jobs, or none if the last one's id is taken."""
    (fresh,) = queue.insert(db, chain[-1:])
    if fresh:
        queue.insert(db, chain[:-1])
    return fresh


def advance(db: Connection, keys: Sequence[str], now: float) -> list[Job]:
    """Free or fail what waits for those of these jobs that are final or gone. Return the failed ones."""
    if not db.execute("SELECT 1 FROM queues WHERE blocked = 1").fetchone():
        return []
    awaited = [
        key for (key,) in lookup.among(db, f"SELECT DISTINCT blocked_by {_BLOCKED} AND blocked_by", keys)
    ]
    earlier = {job.key: job for job in lookup.by_keys(db, awaited, contents=True)}
    over = [key for key in awaited if key not in earlier or earlier[key].state.final]
    waiting = rows.to_jobs(db, lookup.among(db, f"SELECT {rows.COLUMNS} {_BLOCKED} AND blocked_by", over))
    changed = [_follow(job, earlier.get(job.blocked_by), now) for job in waiting]
    for before, after in zip(waiting, changed, strict=True):
        taken = rows.file_rows(after, "input", after.inputs)[len(before.inputs) :]
        rows.execute_values(db, "INSERT INTO files VALUES {values}", taken)
    queue.overwrite(db, waiting, changed)
    return [job for job in changed if job.state.final]


def _follow(job: Job, earlier: Job | None, now: float) -> Job:
    if earlier is None:
        problem = "has been deleted."
    elif earlier.state is State.CANCELLED:
        problem = "was cancelled."
    elif earlier.failure is not None:
        passed_on = earlier.failure.kind is FailureKind.DEPENDENCY
        cause = earlier.failure.message.rpartition(_PASSED_ON)[2] if passed_on else earlier.failure.message
        problem = f"{_PASSED_ON}{cause}"
    else:
        taken = _as_inputs(earlier.outputs, job.inputs)
        if (name := _clash([*job.inputs, *taken])) is None:
            return job._replace(blocked_by="", inputs=(*job.inputs, *taken))
        problem = f"has an output whose name is that of one of this job's inputs: {quoted(name)}."
    message = f"The job before it, `{job.options.after}`, {problem}"
    traceback = earlier.failure.traceback if earlier and earlier.failure else None
    return job.failed(Failure(FailureKind.DEPENDENCY, message, traceback), now)


def _as_inputs(outputs: Sequence[File], own: Sequence[File]) -> list[File]:
    """`output` becomes `input`, unless that name is taken."""
    if any(file.name.partition("/")[0] == "input" for file in (*own, *outputs)):
        return list(outputs)
    return [file._replace(name="input") if file.name == "output" else file for file in outputs]


def _clash(files: Sequence[File]) -> str | None:
    taken = {str(folder) for file in files if "/" in file.name for folder in PurePosixPath(file.name).parents}
    for file in files:
        if file.name in taken:
            return file.name
        taken.add(file.name)
    return None
