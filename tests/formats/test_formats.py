"""A data root of every format opens, whole. Each was left by a node that was killed in mid-job."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from shepherd.ledger import open_ledger
from shepherd.ledger.schema import MIGRATIONS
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


@pytest.mark.parametrize("number", FORMATS)
def test_all_that_was_stored_is_there_and_unfinished_jobs_finish(number, tmp_path):
    then, node = json.loads((KEPT / f"{number}.json").read_text()), make_node(tmp_path)
    unpack(number, node.data)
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
    with closing(sqlite3.connect(node.data / "ledger.db")) as db:
        assert db.execute("SELECT job_id FROM notices").fetchall() == [("told",)]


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
