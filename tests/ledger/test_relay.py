"""Questions between nodes hold up no other work, and wait for none."""

import asyncio

import psycopg
import pytest

from shepherd.ledger.postgres import _LOCK
from tests.fixtures.support import eventually
from tests.ledger.rig import PATIENCE, Node, submit


@pytest.fixture
async def pair(database_url):
    async with Node(database_url, "a") as a, Node(database_url, "it's b") as b:
        yield a, b


async def test_a_question_is_answered_while_the_writers_lock_is_taken(pair, database_url):
    a, b = pair
    b.cluster.relay.answer_with(lambda question: asyncio.sleep(0, question[1].encode()))
    with psycopg.connect(database_url) as holder:
        holder.execute(f"SELECT pg_advisory_xact_lock({_LOCK})")
        assert await a.cluster.relay.ask("it's b", "echo", "hello") == b"hello"
        assert holder.execute("SELECT count(*) FROM messages").fetchone() == (0,)


async def test_a_slow_answer_holds_up_neither_other_answers_nor_those_who_wait_for_jobs(pair):
    (a, b), asked, gate = pair, [], asyncio.Event()

    async def answer(question):
        asked.append(question[0])
        if question[0] == "slow":
            await gate.wait()
        return question[0].encode()

    b.cluster.relay.answer_with(answer)
    slow = asyncio.create_task(a.cluster.relay.ask("it's b", "slow"))
    await eventually(lambda: asked)
    assert await a.cluster.relay.ask("it's b", "quick") == b"quick"
    job = await submit(a, "waited-for")
    with b.watch(job.id) as watch:
        await a.cancel(job.key)
        assert (await watch.wait(job, PATIENCE)).state.final
    gate.set()
    assert (await slow, asked) == (b"slow", ["slow", "quick"])
