"""The engine's door, with Docker up, down, and played by a server that misbehaves."""

import asyncio
import subprocess
import sys
from types import SimpleNamespace

import docker
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shepherd.errors import Unavailable
from shepherd.images import open_images
from shepherd.images.engine import StreamError
from shepherd.images.logins import Logins
from shepherd.images.transfer import pull
from tests.fixtures.support import free_port

STARTED = b'{"status": "Downloading", "id": "layer"}\r\n'
LOGINS = Logins("localhost", {"username": "ada", "password": "secret"})


@pytest.fixture
async def played(monkeypatch):
    """An engine that answers with `events`, and then says no more."""
    state = SimpleNamespace(events=[], hung_up=asyncio.Event())
    over = asyncio.Event()

    async def handle(request):
        if request.path == "/version":
            return web.json_response({"ApiVersion": "1.41"})
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            for event in state.events:
                await response.write(event)
                await asyncio.sleep(0)
            await over.wait()
        finally:
            state.hung_up.set()
        return response

    async with RawTestServer(handle) as server:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.port}")
        yield state
        over.set()


async def test_answers_and_refusals_of_the_engine_pass_through(engine, docker_client, name):
    assert await engine.call(lambda client: client.ping())
    with pytest.raises(docker.errors.NotFound):
        await engine.call(lambda client: client.containers.get(name))


async def test_absent_engine_is_an_outage_until_it_is_back(engine, docker_client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{free_port()}")
        async with open_images(engine, None) as images:
            for attempt in (engine.check, images.check, images.models):
                with pytest.raises(Unavailable, match="Docker"):
                    await attempt()
    await engine.check()


async def test_hung_engine_fails_the_check(engine, played, monkeypatch):
    monkeypatch.setattr("shepherd.images.engine.CHECK_TIMEOUT", 0.1)
    with pytest.raises(Unavailable, match="Docker"):
        await engine.check()


async def test_error_inside_a_successful_reply_fails_the_pull(engine, played):
    played.events = [STARTED, STARTED, b'{"errorDetail": {"message": "no space left"}}\r\n']
    progress = []
    with pytest.raises(StreamError, match="no space left"):
        await pull(engine, "embed", "sha256:0", LOGINS, progress.append)
    assert progress == ["asking for embed", "layer: Downloading"]


async def test_stalled_pull_is_given_up(engine, played, monkeypatch):
    monkeypatch.setattr("shepherd.images.transfer.SILENCE", 3)
    played.events = [STARTED]
    with pytest.raises(Unavailable):
        await pull(engine, "embed", "sha256:0", LOGINS, print)
    await played.hung_up.wait()


async def test_cancelled_pull_hangs_up(engine, played):
    played.events = iter(lambda: STARTED, None)
    started = asyncio.Event()

    def report(line):
        if line == "layer: Downloading":
            started.set()

    pulling = asyncio.create_task(pull(engine, "embed", "sha256:0", LOGINS, report))
    await started.wait()
    pulling.cancel()
    await played.hung_up.wait()


def test_call_that_never_returns_lets_the_process_exit(docker_client):
    program = """
import asyncio, threading
from shepherd.images import Engine

async def main():
    engine, inside = Engine(), threading.Event()
    call = asyncio.create_task(engine.call(lambda _: (inside.set(), threading.Event().wait())))
    await asyncio.to_thread(inside.wait)
    await engine.close()

asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
