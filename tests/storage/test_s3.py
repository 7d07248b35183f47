"""What the S3 store does when its server is down, frozen, slow or wrongly configured."""

import asyncio
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shepherd.config.settings import S3Settings
from shepherd.errors import ConfigError, Unavailable
from shepherd.storage import open_store, s3_connection
from tests.fixtures.relay import Relay
from tests.storage.streams import LARGE, Stalled, joined, noise


async def test_store_opens_while_the_server_is_down_and_works_once_it_is_up(own_minio, tmp_path):
    output = tmp_path / "output"
    output.write_bytes(b"kept")
    own_minio.stop()
    async with open_store(own_minio.settings(), tmp_path, "ledger") as store:
        for call in (
            store.check(),
            store.get("job/0"),
            joined(store.read("job/0", 0, 1)),
            store.adopt("job/0", output),
            store.delete("job"),
            anext(store.folders()),
        ):
            with pytest.raises(Unavailable, match=f"{own_minio.url}.*unreachable.*refused"):
                await call
        own_minio.start()
        await store.adopt("job/0", output)
        own_minio.stop()
        own_minio.start()
        assert await store.get("job/0") == b"kept"


async def test_frozen_server_fails_every_caller_after_one_deadline(own_minio, tmp_path):
    async with open_store(own_minio.settings(), tmp_path, "ledger") as store:
        client = Stalled(noise(LARGE))
        upload = asyncio.create_task(store.write("big/0", client))
        await client.sent.wait()
        with own_minio.frozen():
            client.release.set()
            # Taking turns at the threads, these would need three minutes.
            calls = asyncio.gather(
                upload, *(store.put("job/0", b"x") for _ in range(500)), return_exceptions=True
            )
            errors = await asyncio.wait_for(calls, 60)
        assert all(isinstance(error, Unavailable) and "did not answer" in str(error) for error in errors)
        await store.put("after/0", b"thawed")
        assert await store.get("after/0") == b"thawed"


async def test_download_that_is_cut_off_is_never_taken_for_whole(own_minio, tmp_path):
    async with open_store(own_minio.settings(), tmp_path, "ledger") as store:
        await store.put("job/0", bytes(4 * LARGE))
        chunks = store.read("job/0", 0, 4 * LARGE)
        await anext(chunks)
        own_minio.stop()
        with pytest.raises(Unavailable):
            await joined(chunks)


async def test_download_goes_on_where_the_server_hung_up(s3, tmp_path):
    content = b"".join(number.to_bytes(4) * 1024 for number in range(LARGE // 1024))
    with Relay(("127.0.0.1", int(s3.url.rpartition(":")[2]))) as relay:
        async with open_store(replace(s3, url=f"http://{relay.address}"), tmp_path, "ledger") as store:
            await store.put("job/0", content)
            chunks = store.read("job/0", 7, len(content) - 7)
            first = await anext(chunks)
            relay.cut()
            relay.restore()
            assert first + await joined(chunks) == content[7:-7]


async def test_transfer_may_outlast_the_deadline_while_it_moves(tmp_path):
    received = 0

    async def slow_link(request):
        nonlocal received
        async for chunk in request.content.iter_any():
            received += len(chunk)
            await asyncio.sleep(s3_connection.SILENCE / 2 * len(chunk) / LARGE)
        return web.Response()

    async with RawTestServer(slow_link, host="127.0.0.1") as server:
        settings = S3Settings(f"http://127.0.0.1:{server.port}")
        async with open_store(settings, tmp_path, "ledger") as store:
            await store.put("job/0", bytes(3 * LARGE))
    assert received == 3 * LARGE


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"access_key": "not-the-access-key"}, "storage.access_key"),
        ({"secret_key": "not-the-secret-key"}, "storage.secret_key"),
        ({"access_key": None, "secret_key": None}, "access is denied"),
    ],
)
async def test_check_names_the_wrong_key_without_showing_it(s3, tmp_path, mistake, cause):
    async with open_store(replace(s3, **mistake), tmp_path, "ledger") as store:
        with pytest.raises(Unavailable, match=cause) as caught:
            await store.check()
    assert "not-the" not in str(caught.value)
    assert s3.secret_key not in str(caught.value)


@pytest.mark.parametrize("status", [200, 404, 502])
async def test_check_sees_that_a_server_is_not_s3(tmp_path, status):
    async def website(_):
        return web.Response(status=status, text="<html><br>Welcome</html>", content_type="text/html")

    async with RawTestServer(website, host="127.0.0.1") as server:
        settings = S3Settings(f"http://127.0.0.1:{server.port}", "access", "secret")
        async with open_store(settings, tmp_path, "ledger") as store:
            with pytest.raises(Unavailable, match="not S3's"):
                await store.check()


async def test_impossible_bucket_name_is_a_config_mistake(s3, tmp_path):
    with pytest.raises(ConfigError, match="My_Bucket"):
        async with open_store(replace(s3, bucket="My_Bucket"), tmp_path, "ledger"):
            pass
