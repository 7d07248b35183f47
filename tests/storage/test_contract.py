"""What both stores promise."""

import asyncio
import os
import threading
import tracemalloc
from contextlib import aclosing

import psutil
import pytest

from shepherd.config.settings import MiB
from shepherd.errors import NotFound
from shepherd.storage import open_store
from tests.storage.streams import LARGE, Stalled, chunked, joined, noise

KEY = "job/inputs/0"
SIZES = [0, 5, MiB, 8 * MiB, LARGE]


class InFolder:
    s3 = None

    def __init__(self, folder):
        self.folder = folder

    def contents(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}


class InBucket:
    def __init__(self, s3, client):
        self.s3, self.client = s3, client

    def contents(self):
        bucket = self.s3.bucket
        if not self.client.bucket_exists(bucket):
            return {}
        names = [entry.object_name for entry in self.client.list_objects(bucket, recursive=True)]
        unfinished = self.client._list_multipart_uploads(bucket, prefix=f"ledger/{KEY}").uploads
        stored = {name: self.client.get_object(bucket, name).read() for name in names}
        return stored | {upload.upload_id: b"unfinished" for upload in unfinished}


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    """Where the store keeps its bytes, seen from outside, unfinished writes included."""
    if request.param == "folder":
        return InFolder(tmp_path / "files")
    return InBucket(request.getfixturevalue("s3"), request.getfixturevalue("minio").client)


@pytest.fixture
async def store(place, tmp_path):
    async with open_store(place.s3, tmp_path / "files", "ledger") as store:
        yield store


async def listed(store):
    return sorted([name async for page in store.folders() for name in page])


async def test_put_replaces_a_file_under_the_prefix(store, place):
    await store.put(KEY, b"the first, and longer")
    await store.put(KEY, b"\x00\xff second")
    assert await store.get(KEY) == b"\x00\xff second"
    assert place.contents() == {f"ledger/{KEY}": b"\x00\xff second"}


@pytest.mark.parametrize("size", SIZES)
async def test_stream_is_stored_byte_for_byte(store, place, size):
    data = noise(size)
    await store.write(KEY, chunked(data))
    assert place.contents() == {f"ledger/{KEY}": data}
    assert await joined(store.read(KEY, 0, size)) == data


async def test_empty_chunk_does_not_end_a_stream(store):
    async def chunks():
        for chunk in (b"", b"a", b"", b"b"):
            yield chunk

    await store.write(KEY, chunks())
    assert await store.get(KEY) == b"ab"


@pytest.mark.parametrize("size", SIZES)
async def test_adopted_file_moves_in_and_copies_out(store, tmp_path, size):
    source, copy = tmp_path / "source", tmp_path / "new/folders/copy"
    source.write_bytes(noise(size))
    await store.adopt(KEY, source)
    await store.copy_to(KEY, copy)
    assert not source.exists()
    assert copy.read_bytes() == noise(size)


async def test_stored_file_cannot_be_changed_from_outside(store, tmp_path):
    (tmp_path / "kept").write_bytes(b"original")
    (tmp_path / "output").hardlink_to(tmp_path / "kept")
    await store.adopt(KEY, tmp_path / "output")
    await store.copy_to(KEY, tmp_path / "copy")
    (tmp_path / "kept").write_bytes(b"changed")
    (tmp_path / "copy").write_bytes(b"changed")
    assert await store.get(KEY) == b"original"


@pytest.mark.parametrize("name", ["link", "pipe", "absent"])
async def test_only_plain_files_are_adopted(store, place, tmp_path, name):
    (tmp_path / "private").write_bytes(b"private")
    (tmp_path / "link").symlink_to(tmp_path / "private")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(NotFound, match="no plain file"):
        await store.adopt(KEY, tmp_path / name)
    assert place.contents() == {}


async def test_ranges_read_as_slices_do(store):
    data = noise(2 * MiB)
    await store.put(KEY, data)
    end = len(data)
    for start, stop in [(0, 1), (0, 0), (7, 7), (3, MiB + 9), (end - 1, end), (end - 4, end + 4), (end, end)]:
        assert await joined(store.read(KEY, start, stop)) == data[start:stop]


@pytest.mark.parametrize("used", [False, True])
async def test_missing_key_is_not_found(store, tmp_path, used):
    if used:
        await store.put("job/inputs/1", b"another")
    copy = tmp_path / "copy"
    reads = (
        store.get(KEY),
        joined(store.read(KEY, 0, 1)),
        joined(store.read(KEY, 0, 0)),
        store.copy_to(KEY, copy),
    )
    for reading in reads:
        with pytest.raises(NotFound, match=KEY):
            await reading
    assert not copy.exists()


@pytest.mark.parametrize("size", [5, LARGE])
async def test_broken_upload_leaves_nothing_and_keeps_its_error(store, place, size):
    hung_up = ConnectionResetError("the client left")

    async def chunks():
        yield noise(size)
        raise hung_up

    with pytest.raises(ConnectionResetError) as caught:
        await store.write(KEY, chunks())
    assert caught.value is hung_up
    assert place.contents() == {}
    assert await listed(store) == []


async def test_upload_is_invisible_until_whole_and_gone_if_cancelled(store, place):
    client = Stalled(noise(LARGE))
    upload = asyncio.create_task(store.write(KEY, client))
    await client.sent.wait()
    assert len(place.contents()) == 1
    with pytest.raises(NotFound):
        await store.get(KEY)
    while upload.cancel():
        await asyncio.sleep(0)
    assert upload.cancelled()
    assert place.contents() == {}


async def test_cancelled_put_cannot_land_after_its_folder_is_deleted(store, place):
    data = noise(MiB)
    puts = [asyncio.create_task(store.put(f"job/inputs/{n}", data)) for n in range(40)]
    await asyncio.wait(puts, return_when=asyncio.FIRST_COMPLETED)
    for put in puts:
        put.cancel()
    await asyncio.wait(puts)
    await store.delete("job")
    assert place.contents() == {}


async def test_slow_clients_hold_up_nobody(store):
    await store.put("big/0", noise(2 * MiB))
    clients = [Stalled(b"slow") for _ in range(60)]
    uploads = [asyncio.create_task(store.write(f"slow/{n}", client)) for n, client in enumerate(clients)]
    downloads = [store.read("big/0", 0, 2 * MiB) for _ in range(30)]
    await asyncio.gather(*(client.sent.wait() for client in clients), *map(anext, downloads))

    await store.put(KEY, b"prompt")
    assert await store.get(KEY) == b"prompt"

    for client in clients:
        client.release.set()
    await asyncio.gather(*uploads, *(download.aclose() for download in downloads))
    assert await store.get("slow/59") == b"slow"


async def test_abandoned_reads_leak_no_descriptors(store):
    await store.put(KEY, noise(4 * MiB))
    before = psutil.Process().num_fds()
    for _ in range(20):
        async with aclosing(store.read(KEY, 0, 4 * MiB)) as chunks:
            await anext(chunks)
    assert psutil.Process().num_fds() <= before


async def test_memory_does_not_grow_with_the_file(store, tmp_path):
    async def chunks():
        for _ in range(128):
            yield bytes(MiB)

    tracemalloc.start()
    try:
        await store.write(KEY, chunks())
        await store.copy_to(KEY, tmp_path / "copy")
        await store.adopt(KEY, tmp_path / "copy")
        size = sum([len(chunk) async for chunk in store.read(KEY, 0, 128 * MiB)])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    await store.delete("job")
    assert size == 128 * MiB
    assert peak < 32 * MiB


async def test_delete_takes_one_folder_of_one_ledger(store, place, tmp_path):
    await store.delete("job")
    for key in (KEY, "job/outputs/1/0", "job/outputs/10/0", "job2/inputs/0"):
        await store.put(key, b"x")
    async with open_store(place.s3, tmp_path / "files", "ledger2") as other:
        await other.put("theirs/inputs/0", b"x")

    await store.delete("job/outputs/1")
    assert await store.get("job/outputs/10/0") == b"x"
    assert await listed(store) == ["job", "job2"]
    await asyncio.gather(store.delete("job"), store.delete("job"), store.delete("theirs"))
    assert place.contents().keys() == {"ledger/job2/inputs/0", "ledger2/theirs/inputs/0"}
    assert await listed(store) == ["job2"]


async def test_folders_come_in_pages(store):
    names = [f"{n:04}" for n in range(1005)]
    await asyncio.gather(*(store.put(f"{name}/0", b"") for name in names))
    assert [len(page) async for page in store.folders()] == [1000, 5]
    assert await listed(store) == names


async def test_check_leaves_no_trace(store, place):
    await asyncio.gather(*(store.check() for _ in range(8)))
    assert place.contents() == {}
    assert await listed(store) == []


async def test_deletions_that_take_long_hold_up_no_other_work(store, monkeypatch):
    release = threading.Event()
    for remover in ("folder._remove_tree", "s3.S3Store._delete"):
        monkeypatch.setattr(f"shepherd.storage.{remover}", lambda *_: release.wait())
    deletions = [asyncio.create_task(store.delete(f"big-{number}")) for number in range(64)]
    try:
        async with asyncio.timeout(60):
            await store.put(KEY, b"first")
            await store.write(KEY, chunked(b"second"))
            assert await store.get(KEY) == b"second"
        assert not any(deletion.done() for deletion in deletions)
    finally:
        release.set()
        await asyncio.gather(*deletions)
