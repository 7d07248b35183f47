"""A failed write lets go of its bytes at once. A node seldom collects cycles, and in an outage all fail."""

import errno
import gc
import os
import tracemalloc
from dataclasses import replace

import pytest

from shepherd.config.settings import MiB
from shepherd.errors import Unavailable
from shepherd.storage import open_store
from tests.fixtures.support import eventually
from tests.storage.streams import LARGE, chunked


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


async def assert_frees_its_bytes(write):
    tracemalloc.start()
    try:
        with pytest.raises(Unavailable):
            await write()
        await eventually(lambda: tracemalloc.get_traced_memory()[0] < MiB, timeout=20)
    finally:
        tracemalloc.stop()


async def test_when_the_server_goes_down_before_or_between_parts(own_minio, tmp_path):
    async def stopping_halfway():
        yield bytes(LARGE)
        own_minio.stop()
        yield bytes(LARGE)

    async with open_store(own_minio.settings(), tmp_path, "ledger") as store:
        await assert_frees_its_bytes(lambda: store.write("job/0", stopping_halfway()))
        await assert_frees_its_bytes(lambda: store.write("job/0", chunked(bytes(LARGE))))
        await assert_frees_its_bytes(lambda: store.put("job/0", bytes(2 * MiB)))


async def test_when_the_server_refuses(s3, tmp_path):
    async with open_store(replace(s3, secret_key="not-the-secret-key"), tmp_path, "ledger") as store:
        await assert_frees_its_bytes(lambda: store.write("job/0", chunked(bytes(LARGE))))
        await assert_frees_its_bytes(lambda: store.put("job/0", bytes(2 * MiB)))


async def test_when_the_disk_is_full(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async with open_store(None, tmp_path, "ledger") as store:
        monkeypatch.setattr(os, "fsync", full)
        await assert_frees_its_bytes(lambda: store.write("job/0", chunked(bytes(LARGE))))
        await assert_frees_its_bytes(lambda: store.put("job/0", bytes(2 * MiB)))
