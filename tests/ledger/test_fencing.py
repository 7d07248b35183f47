"""Only one attempt counts, and nothing is lost between attempts."""

import asyncio

import pytest

from shepherd.errors import Unavailable
from shepherd.jobs import FailureKind, File, State
from shepherd.ledger import roster
from tests.fixtures.support import eventually
from tests.ledger.rig import (
    BROKEN,
    PATIENCE,
    Node,
    Sheep,
    claim,
    done,
    everything,
    listen,
    new_job,
    queued,
    running,
    settle,
    state_of,
    submit,
    submit_all,
)

OUTPUT = File("output", 2, "text/plain", None, b"ok")
LOG = File("log", 3, "text/plain", None, b"bye")


async def assert_changes_nothing(ledger, stale):
    before = await ledger.find(stale.id, contents=True), queued(ledger)
    for end in (done(stale, outputs=(OUTPUT,)), stale.failed(BROKEN, 1.0), stale.requeued(1.0)):
        assert await ledger.writer.end(end) is False
    assert (await ledger.find(stale.id, contents=True), queued(ledger)) == before


async def test_a_token_is_void_after_a_requeue_a_cancel_and_a_retry(ledger):
    first = await running(ledger, "j")
    await ledger.writer.end(first.requeued(1.0))
    await assert_changes_nothing(ledger, first)
    (second,) = await claim(ledger)
    await assert_changes_nothing(ledger, first)
    await ledger.cancel(first.key)
    await assert_changes_nothing(ledger, second)
    await ledger.retry(first.key, "")
    await assert_changes_nothing(ledger, second)
    (third,) = await claim(ledger)
    await assert_changes_nothing(ledger, second)
    assert await ledger.holding_tokens([first.key, "unknown"]) == {first.key: third.token}
    assert await ledger.writer.end(done(third))
    await assert_changes_nothing(ledger, third)


async def test_of_a_stale_and_a_present_end_in_one_commit_the_present_one_counts(ledger):
    stale = await running(ledger, "j")
    await ledger.writer.end(stale.requeued(1.0))
    ended = done((await claim(ledger))[0], outputs=(OUTPUT,))
    late = done(stale, outputs=(OUTPUT._replace(data=b"no"),))
    assert await asyncio.gather(*map(ledger.writer.end, [late, ended, late])) == [False, True, False]
    assert await ledger.find("j", contents=True) == ended


async def test_an_end_whose_answer_was_lost_counts_once(ledger, commits):
    await submit_all(ledger, [new_job("ends"), new_job("returns")])
    (ends, returns) = await claim(ledger, 2)
    told = listen(ledger)
    commits.lose_answer, ended = True, done(ends, outputs=(OUTPUT,), log=LOG)
    counts, _ = await asyncio.gather(ledger.writer.end(ended), ledger.writer.end(returns.requeued(1.0)))
    assert (counts, told(), queued(ledger)) == (True, [ended], 1)
    assert await ledger.find("ends", contents=True) == ended


async def test_a_claim_whose_answer_was_lost_is_given_back_uncharged(ledger, commits):
    await submit(ledger, "j")
    commits.lose_answer = True
    sheep = Sheep(ledger, room=1)
    await eventually(lambda: sheep.jobs, PATIENCE)
    assert [await ledger.find("j")] == sheep.jobs
    assert (sheep.jobs[0].attempts, sheep.jobs[0].past, queued(ledger)) == (1, (), 0)


async def test_a_job_whose_acceptance_was_in_doubt_still_runs(ledger, commits):
    sheep, commits.lose_answer = Sheep(ledger, room=1), True
    with pytest.raises(Unavailable):
        await submit(ledger, "j", fingerprint="f")
    await eventually(lambda: sheep.jobs, PATIENCE)
    assert await state_of(ledger, "j") == (State.RUNNING, 1)


async def test_a_cancelled_run_leaves_its_log_and_nothing_else(ledger):
    job = await running(ledger, "j")
    cancelled = await ledger.cancel(job.key)
    for _ in range(2):
        assert await ledger.writer.end(done(job, state=State.CANCELLED, log=LOG))
    assert await ledger.find("j", contents=True) == cancelled._replace(log=LOG)


async def test_a_waiter_sees_a_cancelled_job_as_it_was_committed(ledger):
    job = await running(ledger, "j")
    with ledger.watch("j") as watch:
        await ledger.cancel(job.key)
        await ledger.writer.end(done(job, state=State.CANCELLED))
        assert await watch.wait(job, 600) == await ledger.find("j")


async def test_after_a_dead_boot_only_the_first_job_of_each_sheep_is_charged(where):
    async with (node := Node(where)) as ledger:
        await submit_all(ledger, [new_job(name) for name in "abcd"])
        held = [*await claim(ledger, 2), *await claim(ledger, 1, name="gpu1")]
        identity = ledger.id
        await node.kill()
    async with Node(where) as ledger:
        await ledger.reap()
        jobs = await everything(ledger)
        assert [(job.state, job.attempts) for job in jobs] == [(State.QUEUED, n) for n in (1, 0, 1, 0)]
        assert "node a was lost" in jobs[0].past[-1].reason
        assert (ledger.id, queued(ledger)) == (identity, 4)
        await claim(ledger, 4)
        await ledger.reap(await ledger.writer.write(roster.clock))
        assert queued(ledger) == 0
        await assert_changes_nothing(ledger, held[0])


async def test_a_job_that_keeps_killing_its_node_fails(where):
    for boot in range(3):
        async with (node := Node(where, attempts=2)) as ledger:
            await ledger.reap()
            if not boot:
                await submit(ledger, "j")
            await claim(ledger)
            job = await ledger.find("j")
            await node.kill()
    assert (job.state, job.attempts, job.failure.kind) == (State.FAILED, 2, FailureKind.CRASH)


async def test_a_node_that_stops_gives_its_jobs_back_uncharged(where):
    async with Node(where) as ledger:
        await running(ledger, "j")
    async with Node(where) as ledger:
        await settle(ledger)
        assert (await state_of(ledger, "j"), queued(ledger)) == ((State.QUEUED, 0), 1)
