"""Several ledgers on one PostgreSQL."""

import asyncio
import time
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from shepherd.errors import ConfigError, Unavailable
from shepherd.jobs import File, State
from shepherd.ledger import Alias, Ledger, roster
from tests.fixtures.relay import Relay
from tests.fixtures.support import eventually
from tests.ledger.rig import (
    PATIENCE,
    V1,
    Node,
    Sheep,
    deploy,
    done,
    everything,
    new_job,
    running,
    settle,
    state_of,
    submit,
    submit_all,
)


@pytest.fixture
async def pair(database_url, commits):
    nodes = [Node(database_url, name) for name in "ab"]
    yield await asyncio.gather(*(node.start() for node in nodes))
    await asyncio.gather(*(node.stop() for node in nodes))


class Stalling(Relay):
    """Falls silent part of the way through a large statement."""

    stalled = False

    async def _pump(self, reader, writer):
        while data := await reader.read(2**16):
            if b"stall here" in data and not self.stalled:
                writer.write(data[: data.index(b"stall here")])
                self.stalled = True
                await asyncio.Future()
            writer.write(data)
            await writer.drain()
        writer.write_eof()


async def submit_patiently(ledger, job_id):
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(Unavailable):
                return await submit(ledger, job_id)


async def lapse(ledger, name):
    sql = "UPDATE nodes SET lease_until = ledger_clock() WHERE name = ?"
    await ledger.writer.write(lambda db: db.execute(sql, [name]).rowcount)


async def test_two_nodes_never_claim_the_same_job(pair):
    jobs = [new_job() for _ in range(200)]
    await asyncio.gather(submit_all(pair[0], jobs[::2]), submit_all(pair[1], jobs[1::2]))
    flock = [Sheep(ledger, name=name, room=3) for ledger in pair for name in ("gpu0", "gpu1")]
    await eventually(lambda: all(sheep.jobs for sheep in flock), PATIENCE)

    def drained():
        for sheep in flock:
            sheep.offer(3)
        return sum(len(sheep.jobs) for sheep in flock) >= len(jobs)

    await eventually(drained, PATIENCE)
    assert sorted(job for sheep in flock for job in sheep.jobs) == await everything(pair[0])
    await eventually(lambda: not any(ledger.backlog for ledger in pair), PATIENCE)


async def test_jobs_results_and_aliases_reach_the_other_node(pair):
    front, back = pair
    assert front.id == back.id
    sheep = Sheep(back, room=1)
    with front.watch("j") as watch:
        waiting = asyncio.create_task(watch.wait(await submit(front, "j"), 600))
        (job,) = await eventually(lambda: sheep.jobs, PATIENCE)
        await back.writer.end(ended := done(job, outputs=(File("output", 1, "", None, b"x"),)))
        assert await waiting == ended
    await deploy(front, V1)
    await eventually(lambda: back.aliases.current == {("embed", "default"): Alias(V1)}, PATIENCE)


async def test_a_limit_on_sheep_holds_across_nodes(pair):
    a, b = pair
    first = await running(a)
    sheep = Sheep(b, room=1, limit=1)
    await submit(b, "j")
    await settle(b)
    assert sheep.jobs == []
    await a.writer.end(done(first))
    await eventually(lambda: sheep.ids == ["j"], PATIENCE)


async def test_a_live_nodes_name_cannot_be_taken(pair, database_url):
    impostor = Node(database_url, "a", node_id="another")
    with pytest.raises(ConfigError, match="named `a`"):
        await impostor.start()


async def test_jobs_are_taken_over_only_when_the_lease_has_lapsed(database_url):
    async with Node(database_url, "a") as cut_off, Node(database_url, "b", lease=0.5) as ledger:
        job = await running(cut_off, "j")
        await ledger.reap(await ledger.writer.write(roster.clock))
        assert await state_of(ledger, "j") == (State.RUNNING, 1)
        await lapse(ledger, "a")
        sheep = Sheep(ledger, room=1)
        (again,) = await eventually(lambda: sheep.jobs, PATIENCE)
        assert (again.attempts, again.node) == (2, "b")
        assert await cut_off.writer.end(done(job)) is False


async def test_a_lease_that_lapses_while_the_database_stalls_a_takeover_is_not_lost(
    database_url, monkeypatch
):
    stalled, resumed, over = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def reap_once(*arguments, reap=Ledger.reap):
        stalled.set()
        await resumed.wait()
        await reap(*arguments)
        over.set()
        await asyncio.Future()

    monkeypatch.setattr(Ledger, "reap", reap_once)
    async with Node(database_url, "a") as healthy, Node(database_url, "b", lease=0.5):
        job = await running(healthy, "j")
        async with asyncio.timeout(PATIENCE):
            await stalled.wait()
            await lapse(healthy, "a")
            resumed.set()
            await over.wait()
        assert await state_of(healthy, "j") == (State.RUNNING, 1)
        assert await healthy.writer.end(done(job)) is True


async def test_a_node_frozen_between_statements_loses_its_turn(pair, commits):
    frozen, other = pair
    async with commits.held() as reached:
        _, accepted = frozen.writer.accept(new_job("lost"))
        await reached.wait()
        await submit_patiently(other, "j")
    with pytest.raises(Unavailable):
        await accepted
    assert [job.id for job in await everything(other)] == ["j"]


async def test_a_node_frozen_halfway_through_a_statement_loses_its_turn(database_url):
    server = urlsplit(database_url)
    with Stalling((server.hostname, server.port)) as relay:
        relayed = database_url.replace(f"{server.hostname}:{server.port}", relay.address)
        async with Node(relayed, "a") as frozen, Node(database_url, "b") as other:
            job = new_job("lost", params=f'{{"text": "{"x" * 30_000} stall here"}}')
            _, accepted = frozen.writer.accept(job)
            await eventually(lambda: relay.stalled, PATIENCE)
            try:
                await submit_patiently(other, "j")
            finally:
                relay.cut()
                with pytest.raises(Unavailable):
                    await accepted
            assert [job.id for job in await everything(other)] == ["j"]


async def test_a_lost_node_is_taken_over_though_the_databases_clock_has_stepped_back(database_url):
    async with (lost := Node(database_url, "a", lease=1)) as one, Node(database_url, "b", lease=1) as other:
        await running(one, "j")
        await lost.kill()

        def as_an_hour_later(db):
            db.execute("UPDATE nodes SET lease_until = lease_until + 3600")
            other.cluster._renewed_at = time.time() + 3600

        await other.writer.write(as_an_hour_later)
        async with asyncio.timeout(PATIENCE):
            while await state_of(other, "j") != (State.QUEUED, 1):
                await asyncio.sleep(0.05)
