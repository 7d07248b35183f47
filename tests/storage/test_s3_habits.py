"""What Amazon's S3 does now and then, played by a front that passes all else on to MinIO."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from shepherd.errors import NotFound, Unavailable
from shepherd.storage import open_store, s3_connection
from tests.storage.streams import LARGE, chunked, noise

STEPS = {
    ("GET", "location"): "locate",
    ("POST", "uploads"): "begin",
    ("PUT", "partNumber"): "part",
    ("POST", "uploadId"): "complete",
    ("POST", "delete"): "delete",
}


def error(status, code, **headers):
    body = f"<Error><Code>{code}</Code><Message>As it says</Message></Error>"
    return web.Response(status=status, body=body, content_type="application/xml", headers=headers)


def answering(*arguments, **headers):
    async def trouble(request, pass_on):
        return error(*arguments, **headers)

    return trouble


async def hanging_up(request, pass_on):
    request.transport.abort()
    return web.Response()


async def losing_the_answer(request, pass_on):
    await pass_on()
    return error(500, "InternalError")


@pytest.fixture
async def front(minio):
    """`troubles[step]` lists what happens to that step's next requests."""
    state = SimpleNamespace(troubles={}, steps=[], settings=minio.settings())
    minio.client.make_bucket(state.settings.bucket)

    async def handle(request):
        body = await request.content.read()

        async def pass_on():
            url = URL(minio.url + request.raw_path, encoded=True)
            async with http.request(request.method, url, headers=request.headers, data=body or None) as reply:
                return web.Response(status=reply.status, body=await reply.read(), headers=reply.headers)

        found = (
            step for (method, key), step in STEPS.items() if method == request.method and key in request.query
        )
        state.steps.append(step := next(found, request.method))
        if troubles := state.troubles.get(step):
            return await troubles.pop(0)(request, pass_on)
        return await pass_on()

    async with aiohttp.ClientSession(auto_decompress=False) as http, RawTestServer(handle) as server:
        state.settings = replace(state.settings, url=f"http://127.0.0.1:{server.port}")
        yield state


@pytest.fixture
async def store(front, tmp_path):
    async with open_store(front.settings, tmp_path, "ledger") as store:
        yield store


@pytest.mark.parametrize("trouble", [answering(500, "InternalError"), answering(503, "SlowDown"), hanging_up])
async def test_every_step_outlasts_a_passing_failure(store, front, trouble):
    front.troubles = {step: [trouble] for step in (*STEPS.values(), "PUT", "GET")}
    await store.put("job/small", b"baa")
    await store.write("job/large", chunked(noise(LARGE)))
    assert await store.get("job/large") == noise(LARGE)
    await store.delete("job")
    with pytest.raises(NotFound):
        await store.get("job/small")
    assert not any(front.troubles.values())
    assert front.steps.count("part") == 4


async def test_slow_completion_is_waited_for(front, tmp_path):
    async def slowly(request, pass_on):
        await asyncio.sleep(s3_connection.SILENCE + 1)
        return await pass_on()

    front.troubles = {"complete": [slowly]}
    async with open_store(front.settings, tmp_path, "ledger") as store:
        await store.write("job/large", chunked(noise(LARGE)))
        assert await store.get("job/large") == noise(LARGE)
    assert (front.steps.count("part"), front.steps.count("complete")) == (3, 1)


@pytest.mark.parametrize("trouble", [answering(200, "InternalError"), losing_the_answer])
async def test_completion_that_fails_behind_a_200_or_loses_its_answer_loses_no_upload(store, front, trouble):
    await store.put("job/large", b"an earlier object, which is no sign of success")
    front.troubles = {"complete": [trouble]}
    await store.write("job/large", chunked(noise(LARGE)))
    assert await store.get("job/large") == noise(LARGE)


async def test_lasting_slow_down_is_one_outage_for_all_callers_and_no_storm(store, front, monkeypatch):
    monkeypatch.setattr("urllib3.Retry.get_backoff_time", lambda _: 0.1)
    front.troubles = {"PUT": [answering(503, "SlowDown")] * 1000}
    errors = await asyncio.gather(*(store.put("job/0", b"x") for _ in range(150)), return_exceptions=True)
    assert all(isinstance(each, Unavailable) and "SlowDown" in str(each) for each in errors)
    assert front.steps.count("PUT") < 200


async def test_keys_that_may_not_ask_for_the_region_are_told_to_set_it(store, front, tmp_path):
    front.troubles = {"locate": [answering(403, "AccessDenied", **{"x-amz-bucket-region": "us-east-1"})] * 9}
    with pytest.raises(Unavailable, match=r"Set `storage\.region` to `us-east-1`"):
        await store.check()
    async with open_store(replace(front.settings, region="us-east-1"), tmp_path, "ledger") as told:
        await told.check()


async def test_https_needs_a_trusted_certificate(https_minio, certificates, tmp_path, monkeypatch):
    settings = https_minio.settings()
    async with open_store(settings, tmp_path, "ledger") as store:
        with pytest.raises(Unavailable, match=r"certificate.*SSL_CERT_FILE"):
            await store.check()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "public.crt"))
    async with open_store(settings, tmp_path, "ledger") as store:
        for content in (b"", b"baa", noise(LARGE)):
            await store.write("job/0", chunked(content))
            assert await store.get("job/0") == content
        await store.delete("job")
        assert [page async for page in store.folders()] == []
