"""Constraints and migrations."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from shepherd.errors import ConfigError, Unavailable
from shepherd.jobs import File
from shepherd.ledger.postgres import PostgreSQL
from shepherd.ledger.schema import MIGRATIONS, migrate
from shepherd.ledger.sqlite import SQLite
from tests.ledger.rig import Node, submit

REFUSED = (sqlite3.IntegrityError, psycopg.IntegrityError)
IMPOSSIBLE = [
    "jobs SET state = 'lost'",
    "jobs SET token = 't'",
    "jobs SET finished_at = 1",
    "jobs SET state = 'running', holder = 'h'",
    "jobs SET state = 'running', token = 't'",
    "jobs SET state = 'done', token = 't'",
    "jobs SET state = 'done', finished_at = 1",
    "jobs SET state = 'failed', finished_at = 1, error_kind = 'model'",
    "jobs SET state = 'failed', finished_at = 1, error_message = 'm'",
    "jobs SET state = 'cancelled'",
    "jobs SET error_kind = 'model'",
    "jobs SET attempts = -1",
    "jobs SET priority = -1001",
    "jobs SET timeout = 0",
    "files SET job = 'nobody'",
    "files SET role = 'other'",
    "files SET size = -1",
    "files SET data = NULL",
    "files SET storage_key = 'k'",
]


@pytest.fixture
def transact(where):
    with closing((SQLite if isinstance(where, Path) else PostgreSQL)(where).session()) as session:
        yield lambda work: session.transact(work, True)


def with_more(tmp_path, *scripts):
    folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations", dirs_exist_ok=True)
    for number, script in enumerate(scripts, 9000):
        (folder / f"{number}_more.sql").write_text(script)
    return folder


async def test_impossible_rows_are_refused(ledger):
    await submit(ledger, inputs=(File("f", 0, "", None, b""),))
    for change in IMPOSSIBLE:
        with pytest.raises(REFUSED):
            await ledger.writer.write(lambda db, change=change: db.execute(f"UPDATE {change}").rowcount)


def test_later_migrations_are_applied_once_and_in_order(transact, tmp_path):
    identity = transact(migrate)
    folder = with_more(
        tmp_path, "CREATE TABLE t (n INTEGER); -- a; b\nINSERT INTO t VALUES (1);", "UPDATE t SET n = n + 1"
    )
    assert [transact(lambda db: migrate(db, folder)) for _ in range(2)] == [identity] * 2
    assert transact(lambda db: db.execute("SELECT n FROM t").fetchall()) == [(2,)]


def test_a_failing_migration_changes_nothing(transact, tmp_path):
    identity = transact(migrate)
    folder = with_more(tmp_path, "CREATE TABLE t (n INTEGER NOT NULL)", "INSERT INTO t VALUES (NULL)")
    with pytest.raises(REFUSED):
        transact(lambda db: migrate(db, folder))
    assert transact(migrate) == identity
    transact(lambda db: db.execute("CREATE TABLE t (n INTEGER)"))


def test_only_a_migration_may_pass_postgresqls_deadline(database_url, tmp_path, monkeypatch):
    with closing(PostgreSQL(database_url).session()) as session:
        identity = session.transact(migrate, True)
        folder = with_more(tmp_path, "SELECT pg_sleep(2)")
        monkeypatch.setattr("shepherd.ledger.postgres.DEADLINE", 1)
        assert session.transact(lambda db: migrate(db, folder), True) == identity
        with pytest.raises(Unavailable):
            session.transact(lambda db: (migrate(db, folder), db.execute("SELECT pg_sleep(60)")), True)
    with psycopg.connect(database_url) as db:  # Or the server sleeps on, with locks that the next test needs.
        sleepers = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
        db.execute(f"SELECT pg_terminate_backend(pid) FROM {sleepers}")


async def test_a_newer_ledger_is_refused(where, transact, tmp_path):
    transact(lambda db: migrate(db, with_more(tmp_path, "CREATE TABLE t (n INTEGER)")))
    with pytest.raises(ConfigError, match="Upgrade Shepherd"):
        await Node(where).start()


@pytest.mark.parametrize("intact", [0, 100, 4096])
async def test_a_damaged_file_is_named_and_left_as_it_is(tmp_path, intact):
    path = tmp_path / "ledger.db"
    async with Node(path) as ledger:
        await submit(ledger)
    damaged = path.read_bytes()[:intact].ljust(path.stat().st_size, b"x")
    path.write_bytes(damaged)
    with pytest.raises(ConfigError, match=r"ledger\.db is damaged.*Restore a backup"):
        await Node(path).start()
    assert path.read_bytes() == damaged


def test_signature_that_was_stored_as_a_default_is_forgotten(transact, tmp_path):
    shutil.copy(MIGRATIONS / "0001_initial.sql", tmp_path)
    transact(lambda db: migrate(db, tmp_path))
    for row in (["signed", f"sha256-{'ab' * 32}.sig"], ["plain", "sha256-tool"]):
        transact(lambda db, row=row: db.execute("INSERT INTO first_uses VALUES (?, ?, '')", row))
    transact(migrate)
    assert transact(lambda db: db.execute("SELECT model FROM first_uses").fetchall()) == [("plain",)]
