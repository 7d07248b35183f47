"""What is particular to either client. All else is tested against both."""

import asyncio
import inspect
import threading

import pytest

import shepherd.client
from shepherd.client import AsyncClient, Client, JobCancelled
from tests.client.rig import scripted, steps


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


def test_a_subclass_that_overrides_request_sees_the_calls_of_other_methods(client, node):
    class Stamped(Client):
        def request(self, method, path, query=None, *, headers=None, **options):
            return super().request(method, path, query, headers={"X-Team": "a", **(headers or {})}, **options)

    job = client.submit("talker:1", "x")
    with (
        scripted(lambda each, _: each.answer(*each.ask(node)[:2])) as proxy,
        Stamped(proxy.url, "") as stamped,
    ):
        assert stamped.job(job.id).id == next(stamped.jobs(limit=1)).id == job.id
        assert stamped.models() and stamped.sheep() and stamped.deployments() == []
    assert [each.headers["X-Team"] for each in proxy.seen] == ["a"] * 5


@pytest.mark.parametrize("name", ["Client", "Job", "Reply"])
def test_no_blocking_method_passes_for_an_async_one(name):
    """`mock` and tracing libraries unwrap a method to choose between a plain and an async stand-in."""
    methods = inspect.getmembers(getattr(shepherd.client, name), inspect.isfunction)
    inner = [inspect.unwrap(method) for _, method in methods]
    assert not [
        each for each in inner if inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
    ]
    assert list(inspect.signature(Client.predict).parameters)[:3] == ["self", "model", "inputs"]
