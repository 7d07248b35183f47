"""What the folder store does about disks."""

import errno
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from shepherd.config.settings import MiB
from shepherd.errors import Unavailable
from shepherd.storage import open_store
from tests.storage.streams import LARGE, chunked, noise


@pytest.fixture
async def store(tmp_path):
    async with open_store(None, tmp_path / "files", "ledger") as store:
        yield store


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


async def test_file_is_synced_and_then_every_folder_above_it(store, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    await store.put("job/inputs/0", b"x")
    file = tmp_path / "files/ledger/job/inputs/0"
    assert synced == [path.stat().st_ino for path in (file, *file.parents[:3])]


async def test_adopt_renames(store, tmp_path):
    (tmp_path / "output").write_bytes(b"x")
    inode = (tmp_path / "output").stat().st_ino
    await store.adopt("job/0", tmp_path / "output")
    assert (tmp_path / "files/ledger/job/0").stat().st_ino == inode


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second filesystem")
async def test_adopt_crosses_filesystems(store):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        source = Path(elsewhere, "output")
        source.write_bytes(b"from afar")
        await store.adopt("job/0", source)
        assert not source.exists()
    assert await store.get("job/0") == b"from afar"


async def test_opening_clears_what_a_killed_node_was_writing(store, tmp_path):
    await store.put("job/0", b"whole")
    (tmp_path / "files/ledger/.drafts/interrupted").write_bytes(b"ha")
    store.close()
    async with open_store(None, tmp_path / "files", "ledger"):
        assert files(tmp_path) == [tmp_path / "files/ledger/job/0"]


async def test_full_disk_is_an_outage_that_leaves_nothing_and_passes(store, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output = tmp_path / "output"
    output.write_bytes(b"x")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        writes = store.put("a/0", b"x"), store.write("b/0", chunked(noise(LARGE))), store.adopt("c/0", output)
        for write in (*writes, store.check()):
            with pytest.raises(Unavailable, match="No space left"):
                await write
    assert files(tmp_path) == [output]
    await store.adopt("c/0", output)
    assert await store.get("c/0") == b"x"


@pytest.mark.parametrize("folder", ["", ".", "job/.."])
async def test_delete_never_takes_the_whole_store(store, folder):
    await store.put("job/0", b"x")
    with pytest.raises(ValueError, match="not a storage key"):
        await store.delete(folder)
    assert await store.get("job/0") == b"x"


async def test_inputs_that_would_leave_too_little_room_are_told_how_much_they_need(store, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=2**40, free=300 * MiB))
    await store.check_room(22 * MiB)
    with pytest.raises(Unavailable, match="twice its 23MiB of inputs and 256MiB to spare, and only 300MiB"):
        await store.check_room(23 * MiB)
