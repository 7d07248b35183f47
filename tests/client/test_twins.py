"""What is particular to either client. All else is tested against both."""

import asyncio
import threading

import pytest

import shepherd.client
from shepherd.client import AsyncClient, Client, JobCancelled
from tests.client.rig import steps


@pytest.fixture(scope="module")
def connect():
    return Client


@pytest.mark.parametrize("name", ["Client", "Job", "Group", "Stream"])
def test_both_have_the_same_methods(name):
    def methods(name):
        kind = getattr(shepherd.client, name)
        return {each for each in dir(kind) if each[0] != "_" and callable(getattr(kind, each))}

    assert methods(name) == methods(f"Async{name}")


async def test_tasks_share_an_async_client_with_no_thread(node):
    async def texts():
        for text in "ab":
            yield text

    before = set(threading.enumerate())
    async with AsyncClient(node.url, "") as client:
        job = await client.submit("talker:1", "held", params=steps(("gate", "never")))
        others = asyncio.gather(*(client.predict("talker:1", f"n{n}") for n in range(20)))
        with pytest.raises(JobCancelled):  # If the wait blocked the loop, the cancel would never be sent.
            await asyncio.gather(job.result(), (await client.job(job.id)).cancel())
        assert await others == [f"N{n}".encode() for n in range(20)]
        assert [each async for each in client.map("talker:1", texts())] == [b"A", b"B"]
        assert [piece async for piece in client.stream("talker:1", params=steps(("emit", 1)))] == [1]
    assert set(threading.enumerate()) <= before


def test_client_works_inside_an_event_loop_and_outlives_it(client):
    async def notebook_cell():
        results = client.map("talker:1", ["a", "b", "c"])
        return next(results), results

    first, rest = asyncio.run(notebook_cell())
    assert [first, *rest] == [b"A", b"B", b"C"]


def test_client_keeps_its_connection(client, monkeypatch):
    client.sheep()
    monkeypatch.delattr("urllib3.util.connection.create_connection")
    job = client.submit("talker:1", "x")
    assert (job.result(), job.delete(), client.predict("talker:1", "y")) == (b"X", None, b"Y")
