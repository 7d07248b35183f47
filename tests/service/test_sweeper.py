import pytest

from shepherd.names import new_key
from shepherd.service.store_mark import StoreMark
from shepherd.service.sweeper import Sweeper
from shepherd.storage import open_store
from tests.ledger.rig import Node, submit


@pytest.fixture
async def ledger(tmp_path):
    async with Node(tmp_path / "ledger.db") as ledger:
        yield ledger


@pytest.fixture
async def store(ledger, tmp_path):
    async with open_store(None, tmp_path / "files", ledger.id) as store:
        yield store


async def sweep(ledger, store, uploading, before):
    await Sweeper(ledger, store, StoreMark(ledger.marks, store)).sweep(uploading, before)


async def fill(store, *folders):
    for folder in folders:
        await store.put(f"{folder}/inputs/0", b"x")


async def listed(store):
    return {name async for page in store.folders() for name in page}


async def test_only_old_keys_that_no_job_names_are_swept(ledger, store, caplog):
    caplog.set_level("INFO")
    queued, cancelled = [await submit(ledger, name, created_at=10.0) for name in ("queued", "cancelled")]
    await ledger.cancel(cancelled.key)
    kept = {queued.key, cancelled.key, new_key(101), "0-backup", new_key(10) + "0"}
    await fill(store, first := new_key(10), second := new_key(99), *kept)
    await sweep(ledger, store, [], before=100)
    assert await listed(store) == kept
    assert f"Deleted the folders that no job names: {first}, {second}." in caplog.messages


async def test_an_upload_is_spared_however_long_it_takes(ledger, store):
    stray, uploading, later = new_key(10), new_key(20), new_key(30)
    await fill(store, stray, uploading, later)
    await sweep(ledger, store, [later, uploading], before=100)
    assert await listed(store) == {uploading, later}


async def test_another_ledgers_files_are_left_alone(ledger, store, tmp_path):
    key = new_key(10)
    async with open_store(None, tmp_path / "files", ledger.id + "2") as theirs:
        await fill(store, key)
        await fill(theirs, key)
        await sweep(ledger, store, [], before=100)
        assert (await listed(store), await listed(theirs)) == (set(), {key})
