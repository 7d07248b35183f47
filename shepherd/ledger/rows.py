"""Jobs as rows, and rows as jobs."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from enum import StrEnum
from itertools import accumulate, chain, compress
from operator import not_
from typing import Any, TypeVar

from shepherd.jobs import (
    NO_OPTIONS,
    Change,
    ContainerReport,
    Failure,
    FailureKind,
    File,
    Job,
    Options,
    Pin,
    State,
    Target,
)
from shepherd.ledger.database import Connection, Cursor
from shepherd.runner.protocol import clean

T = TypeVar("T")
Row = Sequence[Any]
Statement = Callable[[Sequence[str]], str]
"""Given the SQL for each column of some rows, which it reads from `(VALUES {values}) AS given`."""
CHUNK = 64
"""Rows in one statement. Few sizes mean few statements to prepare."""

UNGROUPED = "CAST(group_id IS NULL AS INTEGER)"
"""As the indexes have it, before the key. PostgreSQL would reword a plain truth value, and then miss them."""

REQUEST_COLUMNS = (
    "key, id, model, version, digest, pin_pool, pin_sheep, priority, params, timeout, alias, fingerprint, "
    "owner, options, caller, created_at, group_id, item_name, item_number, place"
)
_TIME = "DOUBLE PRECISION"
PROGRESS_TYPES = {
    "token": "TEXT", "state": "TEXT", "attempts": "INTEGER", "alone": "INTEGER", "expires_at": _TIME,
    "blocked_by": "TEXT", "holder": "TEXT", "node": "TEXT", "sheep": "TEXT", "revision": "TEXT",
    "started_at": _TIME, "finished_at": _TIME, "error_kind": "TEXT", "error_message": "TEXT",
    "error_traceback": "TEXT", "container": "TEXT", "past": "TEXT", "waited": "TEXT",
    "sheep_seconds": _TIME,
}  # fmt: skip
_WORDS = {state: state.value for state in State}
_STATES = {state.value: state for state in State}
"""These are several times quicker than asking the enum."""
_target, _pin = functools.lru_cache(maxsize=256)(Target), functools.lru_cache(maxsize=256)(Pin)
COLUMNS = ", ".join([REQUEST_COLUMNS, *PROGRESS_TYPES])


def options_text(options: Options) -> str:
    usual = Options._field_defaults
    return json.dumps({name: value for name, value in options._asdict().items() if value != usual[name]})


def request_row(job: Job) -> tuple[Any, ...]:
    options = None if job.options == NO_OPTIONS else options_text(job.options)
    return (
        job.key, job.id, *job.target, *job.pin, job.priority, job.params, job.timeout, job.alias,
        job.fingerprint, job.owner, options, job.options.caller, job.created_at, job.group, job.name,
        job.number, job.place,
    )  # fmt: skip


def progress_row(job: Job) -> tuple[Any, ...]:
    failure = job.failure
    error: tuple[str | None, ...] = (None, None, None)
    if failure is not None:
        error = (failure.kind.value, clean(failure.message), failure.traceback and clean(failure.traceback))
    return (
        None if job.state == "queued" else job.token, _WORDS[job.state], job.attempts, job.crowd,
        job.expires_at, job.blocked_by, job.holder, job.node, job.sheep, job.revision, job.started_at,
        job.finished_at, *error, job.container and json.dumps(job.container._asdict()),
        json.dumps([astuple(change) for change in job.past]) if job.past else None, job.waited,
        job.sheep_seconds,
    )  # fmt: skip


def file_rows(jobs: Sequence[Job], *, inputs: bool) -> list[Row]:
    rows: list[Row] = []
    for job in jobs:
        roles = [("input", job.inputs), ("output", job.outputs)] if inputs else [("output", job.outputs)]
        if job.log or job.records:
            roles += [("log", (job.log,) if job.log else ()), ("record", job.records)]
        for role, files in roles:
            for position, (name, size, content_type, key, data) in enumerate(files):
                lender = key.partition("/")[0] if key and not key.startswith(job.key) else None
                rows.append(
                    (job.key, role, position, name, size, content_type, key, lender, None if key else data)
                )
    return rows


def reference_row(job: Job, count: int) -> Row:
    """One nameless input, in the last one's place, that stands for all outputs of the job before."""
    return job.key, "input", len(job.inputs) + count - 1, "", 0, "", job.blocked_by, job.blocked_by, None


def has_input(files: Sequence[File]) -> bool:
    return any(file.name.partition("/")[0] == "input" for file in files)


def to_jobs(db: Connection, rows: Sequence[Row], *, contents: bool = False, files: bool = True) -> list[Job]:
    """Join rows of `COLUMNS` with their files; with `contents`, with the inline files' bytes too.

    Without `files`, inputs and outputs are left out, of which there may be very many.
    """
    found = _files(db, [row[0] for row in rows], "" if files else "AND role IN ('log', 'record')", contents)
    if later := [own for own in found.values() if not own[-1].name]:
        earlier = _files(db, list({own[-1].key or "" for own in later}), "AND role = 'output'", contents)
        for own in later:
            own += _as_inputs(earlier[own.pop().key or "", "output"], own)
    return [_to_job(row, found) for row in rows]


def _files(
    db: Connection, keys: Sequence[str], only: str, contents: bool
) -> dict[tuple[str, str], list[File]]:
    files: dict[tuple[str, str], list[File]] = {}
    for chunk in chunks(keys):
        for row in db.execute(
            f"SELECT job, role, name, size, content_type, storage_key, {'data' if contents else 'NULL'} "
            f"FROM files WHERE job IN {placeholders(len(chunk))} {only} ORDER BY job, role, position",
            chunk,
        ).fetchall():
            files.setdefault(row[:2], []).append(File._make(row[2:]))
    return files


def _as_inputs(outputs: list[File], own: Sequence[File]) -> list[File]:
    """`output` becomes `input`, unless that name is taken."""
    if has_input(own) or has_input(outputs):
        return outputs
    return [file._replace(name="input") if file.name == "output" else file for file in outputs]


def execute_values(db: Connection, sql: str, rows: Sequence[Row]) -> None:
    """Run `sql` with `{values}` standing for the rows.

    `executemany` would give up the GIL for every row, and then wait for the event loop to hand it back.
    """
    for some in chunks(rows):
        db.execute(_expand(sql, len(some[0]), len(some)), list(chain.from_iterable(some)))


def execute_alike(db: Connection, statement: Statement, rows: Sequence[Row]) -> list[Cursor]:
    """As `execute_values`, for rows that mostly differ in a few columns, such as those of a group's items.

    In a full chunk, a column that is the same throughout is bound once; but never one of the first two.
    """
    cursors = []
    for start in range(0, len(rows), CHUNK):
        some = rows[start : start + CHUNK]
        varies, same, count = (True,) * len(some[0]), list[Any](), len(some)
        if count == CHUNK:
            columns = list(zip(*some, strict=True))
            varies = (True, True, *[column.count(column[0]) < count for column in columns[2:]])
            same += compress(some[0], map(not_, varies))
            some = list(zip(*compress(columns, varies), strict=True))
        cursors.append(
            db.execute(_expand_alike(statement, varies, count), [*same, *chain.from_iterable(some)])
        )
    return cursors


def inserting(into: str, then: str = "") -> Statement:
    def statement(columns: Sequence[str]) -> str:
        alike = f"SELECT {', '.join(columns)} FROM (VALUES {{values}}) AS given WHERE TRUE"
        return f"INSERT INTO {into} {alike if '?' in columns else 'VALUES {values}'} {then}"

    return statement


@functools.lru_cache(maxsize=512)
def _expand_alike(statement: Statement, varies: tuple[bool, ...], count: int) -> str:
    numbers = zip(varies, accumulate(map(int, varies)), strict=True)
    return _expand(
        statement([f"given.column{n}" if differs else "?" for differs, n in numbers]), sum(varies), count
    )


def select_values(db: Connection, sql: str, values: Sequence[str]) -> list[Row]:
    """`sql` reads them as `column1` of `{values}`."""
    return [row for chunk in chunks(values) for row in db.execute(_expand(sql, 1, len(chunk)), chunk)]


@functools.lru_cache(maxsize=512)
def _expand(sql: str, width: int, count: int) -> str:
    return sql.format(values=",".join([placeholders(width)] * count))


def among(db: Connection, select: str, values: Sequence[str]) -> list[Row]:
    """`select` ends in the column that is to be one of the values."""
    return [
        row
        for chunk in chunks(values)
        for row in db.execute(f"{select} IN {placeholders(len(chunk))}", chunk)
    ]


def execute_among(db: Connection, statement: str, values: Sequence[str]) -> None:
    for chunk in chunks(values):
        db.execute(f"{statement} IN {placeholders(len(chunk))}", chunk)


def matching(conditions: Mapping[str, object], *always: str) -> tuple[str, list[object]]:
    """The text of a `WHERE` and its parameters, without the conditions whose value is None."""
    given = {sql: value for sql, value in conditions.items() if value is not None}
    values = [str(value) if isinstance(value, StrEnum) else value for value in given.values()]
    return " AND ".join([*given, *always]), values


def chunks(items: Sequence[T], size: int = CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def placeholders(count: int) -> str:
    return f"({','.join('?' * count)})"


def _to_job(row: Row, files: dict[tuple[str, str], list[File]]) -> Job:
    (
        key, job_id, model, version, digest, pin_pool, pin_sheep, priority, params, timeout, alias,
        fingerprint, owner, options, _, created_at, group, name, number, place, token, state, attempts,
        crowd, expires_at, blocked_by, holder, node, sheep, revision, started_at, finished_at, error_kind,
        error_message, error_traceback, container, past, waited, sheep_seconds,
    ) = row  # fmt: skip
    log = files.get((key, "log"))
    return Job(  # In the order of its fields: so many keywords would take longer than all the rest.
        key, job_id, _target(model, version, digest), created_at, tuple(files.get((key, "input"), ())),
        params, priority, _pin(pin_pool, pin_sheep), timeout, alias, fingerprint, owner,
        Options(**json.loads(options)) if options else NO_OPTIONS, expires_at, blocked_by, _STATES[state],
        attempts, crowd, token, holder, node, sheep, revision, started_at, finished_at,
        tuple(files.get((key, "output"), ())), log[0] if log else None, tuple(files.get((key, "record"), ())),
        container and ContainerReport(**json.loads(container)),
        error_kind and Failure(FailureKind(error_kind), error_message, error_traceback),
        tuple(Change(State(was), *rest) for was, *rest in json.loads(past)) if past else (),
        group, name, number, place, waited, sheep_seconds,
    )  # fmt: skip
