"""Callers that are slow, many or not HTTP, against a node in this process, so that its bounds can shrink."""

import asyncio
import json
import logging
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import wraps
from urllib.parse import urlsplit

import pytest
import uvloop

from shepherd.api import bodies, connections
from shepherd.config.settings import MiB, PoolSettings, PoolType, Settings
from shepherd.node import open_node
from tests.fixtures.node import write_puppet

SUBMIT = "POST /v1/jobs?model=puppet:1"
MULTIPART = "Content-Type: multipart/form-data; boundary=b"
PART = b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n'


def on_uvloop(test):
    """As in `shepherd serve`: the loops differ in how they buffer what is written."""
    return wraps(test)(lambda **fixtures: uvloop.run(asyncio.wait_for(test(**fixtures), 90)))


class Line:
    """One connection, spoken to by hand."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def ask(self, line, *headers, body=b""):
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""])
        self.writer.write(head.encode() + body)
        return self

    async def reply(self):
        status, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        self.headers = dict(line.split(": ", 1) for line in lines)
        self.body = await self.reader.readexactly(int(self.headers.get("Content-Length", 0)))
        return int(status.split()[1])

    async def problem(self):
        status = await self.reply()
        assert self.headers["Content-Type"].startswith("application/problem+json")
        return status, json.loads(self.body)["code"]

    async def trickle(self, until):
        while not until.done():
            self.writer.write(b"x")
            await asyncio.wait([until], timeout=0.02)
        return until.result()

    async def rest(self):
        with suppress(ConnectionError):
            return await self.reader.read()
        return b""


@pytest.fixture
def node(tmp_path):
    @asynccontextmanager
    async def start():
        write_puppet(tmp_path / "models/puppet/1", "1")
        pool = PoolSettings("cpu", PoolType.BARE, models_dir=tmp_path / "models")
        settings = Settings("barn", tmp_path / "data", (pool,), port=0, shutdown_grace=0)
        async with open_node(settings, lambda: settings) as running, AsyncExitStack() as lines:

            async def connect():
                reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(running.url).port)
                lines.callback(writer.transport.abort)
                return Line(reader, writer)

            yield connect

    return start


@pytest.mark.parametrize(("headers", "start"), [((), b""), ((MULTIPART,), PART)])
@on_uvloop
async def test_an_upload_that_stops_or_trickles_is_refused(node, monkeypatch, headers, start):
    monkeypatch.setattr(bodies, "SILENCE", 0.3)
    async with node() as connect:
        silent, slow = [
            (await connect()).ask(SUBMIT, "Content-Length: 9000000", *headers, body=start + b"x" * MiB)
            for _ in range(2)
        ]
        assert await slow.trickle(asyncio.ensure_future(slow.problem())) == (400, "upload_stalled")
        assert await silent.problem() == (400, "upload_stalled")


@on_uvloop
async def test_large_uploads_are_counted_and_small_ones_pass_them(node, monkeypatch):
    monkeypatch.setattr(bodies, "MOST_UPLOADS", 1)
    large = (f"Content-Length: {MiB}", "Expect: 100-continue")
    async with node() as connect:
        first = (await connect()).ask(SUBMIT, *large)
        assert await first.reply() == 100
        assert await (await connect()).ask(SUBMIT, *large).problem() == (429, "too_many_uploads")
        chunked = (await connect()).ask(SUBMIT, "Transfer-Encoding: chunked", body=b"100000\r\n" + b"x" * MiB)
        assert await chunked.problem() == (429, "too_many_uploads")
        for route in ("/v1/groups?model=puppet:1", "/v1/embeddings", "/v1/batches", "/start-job"):
            assert await (await connect()).ask(f"POST {route}", *large).reply() == 429, route
        assert await (await connect()).ask(SUBMIT, "Content-Length: 1", body=b"x").reply() == 202

        first.writer.write(b"x" * MiB)
        assert await first.reply() == 202
        quitter = (await connect()).ask(SUBMIT, *large)
        assert await quitter.reply() == 100
        quitter.writer.transport.abort()
        while await (await connect()).ask(SUBMIT, *large).reply() != 100:
            pass


@pytest.mark.parametrize(
    ("line", "size", "status"),
    [
        ("POST /v1/jobs?model=nobody", 1, 404),
        (SUBMIT, 2**40, 413),
        ("POST /v3", 1, 404),
        ("PUT /v1/jobs", 1, 405),
    ],
)
@on_uvloop
async def test_a_refusal_comes_before_the_body_is_asked_for(node, line, size, status):
    async with node() as connect:
        caller = (await connect()).ask(line, f"Content-Length: {size}", "Expect: 100-continue")
        assert (await caller.reply(), caller.headers["Connection"]) == (status, "close")


@on_uvloop
async def test_a_json_body_is_asked_for_too(node):
    body = b'{"model": "puppet"}'
    async with node() as connect:
        caller = await connect()
        caller.ask("POST /v1/rollbacks", f"Content-Length: {len(body)}", "Expect: 100-continue")
        assert await caller.reply() == 100
        caller.writer.write(body)
        assert await caller.problem() == (409, "nothing_to_roll_back")


@on_uvloop
async def test_a_connection_that_never_finishes_its_headers_is_closed_and_a_waiter_is_not(node, monkeypatch):
    monkeypatch.setattr(connections, "IDLE", 0.3)
    monkeypatch.setattr(connections, "STALL", 0.1)
    async with node() as connect:
        waiter = (await connect()).ask(f"{SUBMIT}&wait=1&params=%7B%22gate%22:%22shut%22%7D")
        silent, slow = await connect(), await connect()
        slow.writer.write(b"GET /healthz HTTP/1.1\r\nX-Long: ")
        assert await slow.trickle(asyncio.ensure_future(slow.rest())) == b""
        assert await silent.rest() == b""
        assert await waiter.reply() == 202


@on_uvloop
async def test_a_reader_that_stops_is_dropped_and_gives_up_its_place(node, monkeypatch):
    monkeypatch.setattr(connections, "most_connections", lambda: 1)
    monkeypatch.setattr(connections, "STALL", 0.5)
    size = 32 * MiB
    async with node() as connect:
        reader = (await connect()).ask(f"{SUBMIT}&id=big", f"Content-Length: {size}", body=bytes(size))
        assert await reader.reply() == 202
        assert await (await connect()).ask("GET /healthz").rest() == b""

        reader.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        reader.ask("GET /v1/jobs/big/inputs/input")
        while not await (await connect()).ask("GET /healthz", "Connection: close").rest():
            await asyncio.sleep(0.05)
        assert len(await reader.rest()) < size


@on_uvloop
async def test_what_is_not_http_gets_a_problem_and_leaves_the_log_alone(node, caplog, monkeypatch):
    monkeypatch.setattr(bodies, "SILENCE", 0.3)
    start = b"POST /v1/jobs?model=puppet:1 HTTP/1.1\r\nHost: localhost\r\n"
    async with node() as connect:
        for sent in (
            b"\x16\x03\x01 a TLS greeting\r\n\r\n",
            b"GET /a b HTTP/1.1\r\n\r\n",
            b"GET /" + b"x" * 300_000 + b" HTTP/1.1\r\n\r\n",
            start + b"Authorization: Bearer hunter2" + b"2" * 9000 + b"\r\n\r\n",
            start + b"X: 1\r\n" * 200 + b"\r\n",
            start + b"Content-Length: -1\r\n\r\n",
            start + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        ):
            caller = await connect()
            caller.writer.write(sent)
            assert await caller.problem() == (400, "malformed")
            assert b"hunter2" not in caller.body
        for target in ("*", "http://[::1", "//[", "http://a:b/", "/%ff%00", "/v1/jobs?%ff=%ff"):
            caller = (await connect()).ask(f"GET {target}", "Connection: close")
            assert (await caller.problem())[0] in (400, 404), target

        late = (await connect()).ask(SUBMIT, "Transfer-Encoding: chunked", "Expect: 100-continue")
        assert await late.reply() == 100
        late.writer.write(b"1\r\nx\r\nzz\r\n")
        assert (await late.problem())[0] == 400
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
