"""Backups, restores and drills, as an operator does them."""

import json
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from tests.e2e.test_accidents import refusal_to_start
from tests.fixtures.node import Node, storage_section
from tests.fixtures.support import until
from tests.formats.capture import make_node
from tests.formats.test_formats import unpack

LARGE = random.randbytes(100_000)


def shepherd(node, *words, code=0):
    command = [sys.executable, "-m", "shepherd", *words, "-c", node.folder / "config.yaml"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == code, ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stdout + ended.stderr


def output(node, job):
    return node.get(f"/v1/jobs/{job}/result", wait=60).content


def beside(node, folder, **sections):
    """Another node, with the same models."""
    pools = {"cpu": {"type": "bare", "models_dir": str(node.models)}}
    return Node(folder).configure(pools=pools, **sections)


def test_a_backup_of_a_running_node_goes_to_postgresql_and_minio_and_back(serve, tmp_path, s3, database_url):
    node = serve()
    finished = [node.run(None, "echo", body)["id"] for body in (b"small", LARGE)]
    node.deploy("2")
    node.post("/v1/sheep/cpu-0/drain")
    queued = node.submit("1", "echo", LARGE)
    assert "Saved 3 jobs and 3 stored files" in shepherd(node, "backup", tmp_path / "first")
    assert "is not empty" in shepherd(node, "backup", tmp_path / "first", code=2)
    assert "Another node is running" in shepherd(node, "restore", tmp_path / "first", code=2)

    shared = beside(node, tmp_path / "shared", database=database_url, storage=storage_section(s3))
    local = beside(node, tmp_path / "local")
    for other, source, target in ((shared, "first", "second"), (local, "second", "third")):
        assert "Restored 3 jobs" in shepherd(other, "restore", tmp_path / source)
        try:
            other.start()
            assert [output(other, job) for job in (*finished, queued)] == [b"small", LARGE, LARGE]
            assert other.aliases() == {"default": {"2": 100}}
            assert other.get("/readyz").json() == {"status": "ready"}
            shepherd(other, "backup", tmp_path / target)
        finally:
            other.close()
    assert "holds a ledger already" in shepherd(shared, "restore", tmp_path / "first", code=2)

    with psycopg.connect(database_url) as db:
        db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert "The database has no ledger" in refusal_to_start(shared)


def test_a_backup_has_what_a_job_shares_with_a_deleted_one_before_it(serve, tmp_path):
    node = serve()
    first = node.run("1", "echo", LARGE)["id"]
    node.post("/v1/sheep/cpu-0/drain")
    second = node.submit("1", "echo", after=first)
    assert node.request("DELETE", f"/v1/jobs/{first}").status_code == 204
    assert "Put the backup elsewhere" in shepherd(node, "backup", node.data / "scratch/monday", code=2)
    assert "1 job and 1 stored file" in shepherd(node, "backup", tmp_path / "backup")

    other = beside(node, tmp_path / "other")
    shepherd(other, "restore", tmp_path / "backup")
    try:
        assert output(other.start(), second) == LARGE
    finally:
        other.close()


def test_a_backup_is_not_taken_from_another_store_nor_restored_onto_one_in_use(serve, tmp_path, s3):
    live = serve(storage=storage_section(s3))
    job = live.run(do="echo", data=LARGE)["id"]
    unaware = beside(live, tmp_path / "unaware", data_root=str(live.data))
    assert "Name the node's config with -c" in shepherd(unaware, "backup", tmp_path / "backup", code=2)
    assert "1 job and 2 stored files" in shepherd(live, "backup", tmp_path / "backup")
    twin = beside(live, tmp_path / "twin", storage=storage_section(s3))
    assert "A node is using this store" in shepherd(twin, "restore", tmp_path / "backup", code=1)
    assert (output(live, job), (twin.data / "ledger.db").exists()) == (LARGE, False)


def test_a_drill_on_the_live_bucket_deletes_nothing_until_it_is_adopted(serve, tmp_path, s3):
    live = serve(storage=storage_section(s3))
    jobs = [live.run(do="echo", data=LARGE)["id"] for _ in range(2)]
    drill = beside(live, tmp_path / "drill", storage=storage_section(s3), retention="1s")
    drill.data.mkdir()
    with closing(sqlite3.connect(live.data / "ledger.db")) as db:
        db.execute("VACUUM INTO ?", [str(drill.data / "ledger.db")])
    jobs.append(live.run(do="echo", data=LARGE)["id"])
    try:
        drill.start()
        until(lambda: "behind its store" in drill.get("/readyz").text)
        assert "shepherd restore --adopt" in drill.log()
        assert "shepherd_ledger_behind 1" in drill.get("/metrics").text
        assert drill.request("DELETE", f"/v1/jobs/{jobs[0]}").status_code == 204
        assert "A node is using this store" in shepherd(drill, "restore", "--adopt", code=1)
        assert output(drill, jobs[1]) == LARGE
        assert [output(live, job) for job in jobs] == [LARGE] * 3

        live.stop()
        assert "files of 1 job that this ledger does not know" in shepherd(drill, "restore", "--adopt")
        until(lambda: "Deleted the jobs that finished over 1 s ago, with their files: 1." in drill.log())
    finally:
        drill.close()


@pytest.mark.parametrize("accident", ["missing", "empty"])
def test_a_node_that_has_lost_its_ledger_does_not_start_afresh(serve, tmp_path, accident):
    node = serve()
    job = node.run(do="echo", data=LARGE)["id"]
    shepherd(node, "backup", tmp_path / "backup")
    node.run()
    node.stop(signal.SIGKILL)
    shutil.rmtree(node.data / "files")
    (node.data / "ledger.db").unlink()
    if accident == "empty":
        (node.data / "ledger.db").touch()
    log = (node.data / "ledger.db-wal").read_bytes()
    refusal = refusal_to_start(node)
    assert "ledger.db is missing or empty" in refusal and "`shepherd restore BACKUP`" in refusal

    assert "is kept in" in shepherd(node, "restore", tmp_path / "backup")
    assert next(node.data.glob("replaced-*/ledger.db-wal")).read_bytes() == log
    assert output(node.start(), job) == LARGE


def test_queued_jobs_outlast_a_store_that_is_away_or_mistyped(serve, tmp_path, s3):
    node = serve()
    node.post("/v1/sheep/cpu-0/drain")
    job = node.submit("1", "echo", LARGE)
    away = (node.data / "files").rename(tmp_path / "away")
    node.post("/v1/sheep/cpu-0/resume")
    until(lambda: "is away" in node.log())
    node.stop()
    assert f"are not in {node.data / 'files'}" in refusal_to_start(node)
    shutil.rmtree(node.data / "files")
    away.rename(node.data / "files")
    assert f"are not in the bucket `{s3.bucket}`" in refusal_to_start(
        node.configure(storage=storage_section(s3))
    )
    del node.config["storage"]
    assert output(node.configure().start(), job) == LARGE

    node.post("/v1/sheep/cpu-0/drain")
    lost = node.submit("1", "echo", LARGE)
    node.stop()
    shutil.rmtree(node.data / "files")
    shepherd(node, "restore", "--adopt")
    assert "has gone from storage" in node.start().wait(lost)["error"]["message"]


def test_released_data_is_backed_up_as_it_is_and_its_ledger_is_missed(tmp_path):
    node = make_node(tmp_path)
    unpack(1, node.data)
    assert "Saved" in shepherd(node, "backup", tmp_path / "backup")
    for folder in (node.data, tmp_path / "backup"):
        with closing(sqlite3.connect(folder / "ledger.db")) as db:
            assert db.execute("SELECT max(number) FROM migrations").fetchone() == (1,)
    for part in node.data.glob("ledger.db*"):
        part.unlink()
    assert f"To start afresh, move {node.data / 'files'} away" in refusal_to_start(node)

    shutil.rmtree(node.data / "files")
    next(path for path in (tmp_path / "backup/files").rglob("*") if path.is_file()).write_bytes(b"cut")
    assert "1 file that the ledger names could not be found" in shepherd(
        node, "restore", tmp_path / "backup", code=1
    )


def test_a_released_root_whose_files_are_in_a_bucket_misses_its_ledger_too(serve, s3):
    node = serve(storage=storage_section(s3))
    node.hold()
    node.stop()
    for path in (*node.data.glob("ledger*"), node.data / "node-inode"):  # The release kept no such notes.
        path.unlink()
    assert f"To start afresh, move {node.data / 'ledger-home'} away" in refusal_to_start(node)
    (node.data / "ledger-home").unlink()
    assert node.start().run()["state"] == "done"


def test_a_backup_has_the_inputs_of_a_groups_items_that_are_not_jobs_yet(serve, tmp_path):
    node = serve(limits={"queued_jobs": 2})
    node.post("/v1/sheep/cpu-0/drain")
    lines = "".join(json.dumps({"input": letter * 100_000}) + "\n" for letter in "abcd")
    group = node.send("/v1/groups", do="echo", data=lines).json()["id"]
    assert until(lambda: len(node.get("/v1/jobs").json()["jobs"])) < 4
    assert "4 stored files" in shepherd(node, "backup", tmp_path / "backup")

    other = beside(node, tmp_path / "other")
    shepherd(other, "restore", tmp_path / "backup")
    try:
        assert other.start().get(f"/v1/groups/{group}", wait=60).json()["counts"]["done"] == 4
    finally:
        other.close()
