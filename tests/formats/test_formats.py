"""A data root of every format opens, whole. Each was left by a node that was killed in mid-job."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest

from shepherd.ledger import open_ledger
from shepherd.ledger.postgres import PostgreSQL
from shepherd.ledger.schema import MIGRATIONS, migrate
from shepherd.ledger.sqlite import SQLite
from tests.fixtures.node import storage_section
from tests.formats.capture import KEPT, look, look_at_groups, make_node

FORMATS = range(1, len(list(MIGRATIONS.glob("*.sql"))) + 1)


def known(now, then):
    """`now`, less the fields that have been added since."""
    if isinstance(then, dict):
        return {name: known(now[name], value) for name, value in then.items()}
    return [known(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


def unpack(number, folder):
    with tarfile.open(KEPT / f"{number}.tar.gz") as archive:
        archive.extractall(folder, filter="data")


def move_to_postgresql(number, ledger, url):
    """Row for row, into the tables as that format had them."""

    def copy(db):
        migrate(db, up_to=number)
        # In the order of their making, so that a row comes after those that it refers to.
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            db.execute(f"DELETE FROM {table}")
            for row in old.execute(f"SELECT * FROM {table}"):
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    with closing(sqlite3.connect(ledger)) as old, closing(PostgreSQL(url).session()) as session:
        session.transact(copy, True)
    ledger.unlink()


def move_to_s3(files, client, bucket):
    client.make_bucket(bucket)
    for path in files.rglob("*"):
        if path.is_file():
            client.fput_object(bucket, str(path.relative_to(files)), str(path))
    shutil.rmtree(files)


@pytest.mark.parametrize("where", ["sqlite", "postgresql"])
@pytest.mark.parametrize("number", FORMATS)
def test_all_that_was_stored_is_there_and_unfinished_jobs_finish(number, where, tmp_path, request):
    then, node = json.loads((KEPT / f"{number}.json").read_text()), make_node(tmp_path)
    unpack(number, node.data)
    database = SQLite(node.data / "ledger.db")
    if where == "postgresql":
        url, minio, s3 = map(request.getfixturevalue, ("database_url", "minio", "s3"))
        move_to_postgresql(number, node.data / "ledger.db", url)
        move_to_s3(node.data / "files", minio.client, s3.bucket)
        node.configure(database=url, storage=storage_section(s3))
        database = PostgreSQL(url)
    node.tell("go")
    try:
        node.start()
        now = {
            "finished": {job: look(node, job) for job in then["finished"]},
            "results": {job: node.get(f"/v1/jobs/{job}/result", wait=60).text for job in then["results"]},
            "groups": look_at_groups(node, then.get("groups", ())),
            "aliases": node.aliases(),
            "deployments": node.get("/v1/deployments").json()["deployments"],
        }
        assert known(now, then) == then
        assert (
            node.send("/v1/jobs", None, id="inline", do="echo", data="Dobrý den".encode()).status_code == 200
        )
    finally:
        node.close()
    with closing(database.session()) as session:
        notices = session.transact(lambda db: db.execute("SELECT job_id FROM notices").fetchall(), False)
    assert notices == [("told",)]


@pytest.mark.parametrize("number", FORMATS)
async def test_migrations_make_the_tables_that_a_new_ledger_has(number, tmp_path):
    """This fails if a migration is edited after its format was kept. Add another one instead."""
    unpack(number, tmp_path)
    tables = []
    for path in (tmp_path / "ledger.db", tmp_path / "new.db"):
        async with open_ledger(path, (tmp_path / "node-id").read_text().strip(), "barn"):
            with closing(sqlite3.connect(path)) as db:
                tables.append(db.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall())
    assert tables[0] == tables[1]
