"""A copy of a ledger deletes nothing that it cannot prove is garbage. Each ledger here is a process's."""

import asyncio
import secrets
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from shepherd import names
from shepherd.errors import Conflict
from shepherd.ledger import copies, open_ledger
from shepherd.names import new_key
from shepherd.service import store_mark
from shepherd.service.store_mark import StoreMark, read_mark
from shepherd.service.sweeper import Sweeper
from shepherd.storage import open_store
from tests.fixtures.support import eventually
from tests.formats.test_formats import unpack
from tests.ledger.rig import submit


class Site:
    """One store, and any number of ledgers for it."""

    def __init__(self, folder, s3, new_ledger, monkeypatch):
        self.folder, self.s3, self.new_ledger, self.monkeypatch = folder, s3, new_ledger, monkeypatch
        self.original = new_ledger()

    def copy(self):
        copies.take(self.original, path := self.folder / f"{secrets.token_hex(4)}.db")
        if isinstance(self.original, Path):
            return path
        copies.load(copies.Copy(path), url := self.new_ledger())
        return url

    @asynccontextmanager
    async def running(self, where, *, killed=False):
        self.monkeypatch.setattr(names, "_process_tag", secrets.token_hex(5))
        async with open_ledger(where) as ledger, open_store(self.s3, self.folder, ledger.id) as store:
            mark = StoreMark(ledger.marks, store)
            yield Sweeper(ledger, store, mark)
            if not killed:
                await mark.close(last=True)


@pytest.fixture(params=["sqlite and a folder", "postgresql and minio"])
def site(request, tmp_path, monkeypatch):
    monkeypatch.setattr(store_mark, "RENEW_EVERY", 0.05)
    if request.param.startswith("sqlite"):
        return Site(tmp_path, None, lambda: tmp_path / "ledger.db", monkeypatch)
    s3, postgres = request.getfixturevalue("s3"), request.getfixturevalue("postgres")
    return Site(tmp_path, s3, postgres.database, monkeypatch)


@asynccontextmanager
async def kept(node):
    keeping = asyncio.create_task(node.mark.keep())
    try:
        yield
    finally:
        keeping.cancel()
        await asyncio.wait([keeping])


async def add_job(node, name):
    job = await submit(node.ledger, name)
    await node.store.put(f"{job.key}/inputs/0", b"x")
    return job.key


async def add_stray(node):
    await node.store.put(f"{(key := new_key())}/inputs/0", b"x")
    return key


async def after_sweep(node):
    await node.sweep([], time.time() + 1)
    return {name async for page in node.store.folders() for name in page}


async def test_a_backup_deletes_nothing_until_it_is_adopted_and_then_the_original_does_not(site):
    async with site.running(site.original) as node:
        stray, old = await add_stray(node), await add_job(node, "old")
        backup = site.copy()
        new = await add_job(node, "new")
    async with site.running(backup) as node, kept(node):
        await eventually(lambda: node.mark.behind)
        assert await after_sweep(node) == {stray, old, new}
        assert await node.mark.adopt() == 1
        await eventually(lambda: not node.mark.behind)
        assert await after_sweep(node) == {old}
    async with site.running(site.original) as node:
        assert not await node.mark.allows_deleting()


async def test_a_backup_is_behind_even_if_the_original_died_before_its_next_mark(site):
    async with site.running(site.original, killed=True) as node:
        await node.mark.close(last=False)
        backup = site.copy()
        new = await add_job(node, "new")
    async with site.running(backup) as node, kept(node):
        await eventually(lambda: node.mark.behind)
        assert await after_sweep(node) == {new}


async def test_a_store_with_no_mark_keeps_what_is_newer_than_the_ledger(site, caplog):
    async with site.running(site.original, killed=True) as node:
        await add_stray(node)
        old, backup = await add_job(node, "old"), site.copy()
        new = await add_job(node, "new")
    async with site.running(backup) as node:
        assert await after_sweep(node) == {old, new}
    assert "may have made in the store: 1." in caplog.text


async def test_the_original_keeps_its_store_and_spares_the_files_of_a_drill(site):
    async with site.running(site.original):
        backup = site.copy()
    async with site.running(backup) as node:
        drilled = await add_job(node, "drill")
    async with site.running(site.original) as node:
        assert await node.mark.allows_deleting()
        await add_stray(node)
        assert await after_sweep(node) == {drilled}


async def test_a_fresh_copy_cannot_take_the_store_from_a_living_twin(site, monkeypatch):
    monkeypatch.setattr(store_mark, "_SILENCES", 1000)
    async with site.running(site.original) as original:
        await original.mark.close(last=False)
        tag = names._process_tag
        async with site.running(site.copy()) as twin, kept(twin):
            monkeypatch.setattr(names, "_process_tag", tag)
            assert not await twin.mark.allows_deleting()
            async with kept(original):
                await eventually(lambda: twin.mark.behind)
                with pytest.raises(Conflict, match="A node is using this store"):
                    await twin.mark.adopt()
                assert await original.mark.allows_deleting()


async def test_a_ledger_that_was_moved_carries_on_by_itself(site):
    async with site.running(site.original) as node:
        job = await add_job(node, "job")
    async with site.running(site.copy()) as node, kept(node), asyncio.timeout(60):
        while not await node.mark.allows_deleting():
            assert not node.mark.behind
            await asyncio.sleep(0.02)
        await add_stray(node)
        assert await after_sweep(node) == {job}


async def test_a_killed_node_carries_on_at_once_and_sweeps_its_strays(site):
    async with site.running(site.original, killed=True) as node:
        await node.mark.close(last=False)
        await add_stray(node)
    async with site.running(site.original) as node:
        assert await after_sweep(node) == set()


async def test_nothing_is_deleted_during_a_backup_or_under_a_garbled_mark(site):
    async with site.running(site.original) as node:
        stray = await add_stray(node)
        await node.ledger.marks.pause(600)
        assert await after_sweep(node) == {stray}
        await node.ledger.marks.pause(-1)
        await node.store.put(store_mark.NAME, b"[")
        assert await after_sweep(node) == {stray}
        await node.mark.adopt()
        assert (await read_mark(node.store)).last
        assert await after_sweep(node) == set()


async def test_opening_a_store_spares_the_drafts_of_one_who_has_it_open(tmp_path):
    async with open_store(None, tmp_path, "id"):
        (draft := tmp_path / "id/.drafts/upload").touch()
        async with open_store(None, tmp_path, "id"):
            assert draft.exists()
    async with open_store(None, tmp_path, "id"):
        assert not draft.exists()


async def test_a_ledger_is_copied_before_it_is_migrated(tmp_path):
    unpack(1, tmp_path)
    async with open_ledger(tmp_path / "ledger.db") as ledger:
        assert await ledger.marks.foreign([new_key()]) == set()
    kept_copy = copies.Copy(tmp_path / "ledger.db.format-1")
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        assert (kept_copy.format, kept_copy.count_jobs()) == (
            1,
            *db.execute("SELECT count(*) FROM jobs").fetchone(),
        )


def test_a_copy_from_before_a_migration_is_neither_overwritten_nor_repeated(tmp_path):
    unpack(1, tmp_path)
    (tmp_path / "ledger.db.format-1").write_text("of an earlier upgrade")
    for _ in range(2):
        copies.keep_before_migration(tmp_path / "ledger.db")
    assert {path.name for path in tmp_path.glob("*format*")} == {"ledger.db.format-1", "ledger.db.format-1.2"}
    assert (tmp_path / "ledger.db.format-1").read_text() == "of an earlier upgrade"
