"""Work on many rows: it is done a slice at a time, by any node, and finished after a crash."""

import asyncio
import time
from collections import Counter
from pathlib import Path

import pytest

from shepherd.jobs import Failure, FailureKind, File, Options, Pin, State
from shepherd.ledger import Filters, queue, slices
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.ledger import _STEPS
from shepherd.ledger.slices import Intent, Kind, More
from tests.ledger.rig import (
    BROKEN,
    OTHER,
    V1,
    V2,
    Node,
    Sheep,
    carried_out,
    claim,
    count,
    deploy,
    done,
    everything,
    listen,
    new_job,
    outputs,
    running,
    submit,
)

OUTPUT = File("output", 60_000, "text/plain", None, b"x" * 60_000)


@pytest.fixture
def many(where):
    """The server is slower to fill, and shows nothing more for it."""
    return 20_000 if isinstance(where, Path) else 3000


@pytest.fixture
def written(monkeypatch):
    """By transaction: how many rows it has changed."""
    rows, execute = Counter(), Connection.execute

    def counting(self, sql, parameters=()):
        cursor = execute(self, sql, parameters)
        if not sql.lstrip().startswith("SELECT"):
            rows[self] += max(cursor.rowcount, 0)
        return cursor

    monkeypatch.setattr(Connection, "execute", counting)
    return rows


async def fill(ledger, jobs):
    for start in range(0, len(jobs), 5000):
        await ledger.writer.write(lambda db, start=start: queue.insert(db, jobs[start : start + 5000]))


def after(job, **fields):
    return new_job(None, OTHER, blocked_by=job.key, options=Options(after=job.id), **fields)


def lines(ledger):
    return {line.target: line.queued for line in ledger.backlog}


async def test_a_rollback_is_finished_after_a_kill_and_no_job_starts_on_the_bad_version(where, many, written):
    async with (node := Node(where)) as ledger:
        await deploy(ledger, V1)
        await deploy(ledger, V2)
        await fill(ledger, [*(new_job(None, V2, alias="default") for _ in range(many)), new_job("named", V2)])
        written.clear()
        await ledger.aliases.roll_back("embed", "default")
        await node.kill()
        assert lines(ledger)[V2] > 1
    async with Node(where) as ledger:
        bad = Sheep(ledger, V2, room=5)
        await carried_out(ledger)
        assert (lines(ledger), bad.ids) == ({V1: many}, ["named"])
        assert max(written.values()) < 5 * AT_ONCE


async def test_another_node_finishes_a_rollback_and_takes_the_jobs_that_it_sent_late(database_url):
    async with (node := Node(database_url, "a")) as one, Node(database_url, "b") as other:
        await deploy(one, V1)
        await deploy(one, V2)
        early = new_job(None, V2, alias="default")
        await fill(one, [new_job(None, V2, alias="default") for _ in range(1500)])
        await one.aliases.moved((await one.aliases.roll_back("embed", "default"))[0])
        await node.kill()
        await fill(other, [early])
        await other.cluster.look_around()
        await other.cluster.publish("{}")
        await carried_out(other)
        assert await count(other, "jobs WHERE version = '1'") == 1501


async def test_a_version_that_is_deployed_again_keeps_what_has_not_been_moved(ledger):
    await deploy(ledger, V1)
    await deploy(ledger, V2)
    await fill(ledger, [new_job(None, V2, alias="default") for _ in range(6000)])
    await ledger.aliases.roll_back("embed", "default")
    await deploy(ledger, V2)
    await carried_out(ledger)
    assert sum(lines(ledger).values()) == 6000
    assert len(await claim(ledger, 1, V2)) == 1


async def test_many_children_share_one_output_and_are_released_after_a_kill(where, many, written):
    async with (node := Node(where)) as ledger:
        first = await running(ledger, "first")
        await fill(ledger, children := [after(first) for _ in range(many)])
        written.clear()
        await asyncio.gather(
            ledger.writer.end(done(first, outputs=(OUTPUT,))), ledger.delete_if_final(first.key)
        )
        await node.kill()
        assert 0 < lines(ledger)[OTHER] < many
    async with Node(where) as ledger:
        await carried_out(ledger)
        assert (lines(ledger), await ledger.find("first")) == ({OTHER: many}, None)
        assert max(written.values()) < 5 * AT_ONCE
        assert await count(ledger, "files WHERE data IS NOT NULL") == 1
        as_input = OUTPUT._replace(name="input")
        assert [job.inputs for job in await claim(ledger, 2, OTHER)] == [(as_input,)] * 2
        assert (await ledger.find_file(children[-1].id, "input", "input"))[1] == as_input


async def test_an_only_child_is_released_with_the_end_even_beside_a_crowd(ledger):
    crowded, plain = await running(ledger), await running(ledger)
    await fill(
        ledger, [*(after(crowded) for _ in range(3 * AT_ONCE)), only := after(plain)._replace(target=V2)]
    )
    await asyncio.gather(*(ledger.writer.end(done(job)) for job in (crowded, plain)))
    assert lines(ledger)[only.target] == 1
    assert lines(ledger)[OTHER] < 3 * AT_ONCE


@pytest.mark.parametrize("shape", ["wide", "deep", "both"])
async def test_a_cancel_reaches_every_job_that_waits_in_slices(where, written, shape):
    async with (node := Node(where)) as ledger:
        jobs = [await submit(ledger)]
        for number in range(700):
            jobs.append(after(jobs[{"wide": 0, "deep": number, "both": max(number - 349, 0)}[shape]]))
        await fill(ledger, jobs[1:])
        written.clear()
        await ledger.cancel(jobs[0].key)
        await node.kill()
        assert ledger.queued()
    async with Node(where) as ledger:
        await carried_out(ledger)
        assert {job.failure.kind for job in (await everything(ledger))[1:]} == {FailureKind.DEPENDENCY}
        assert not ledger.queued()
        assert max(written.values()) < 3 * AT_ONCE


async def test_those_who_wait_hear_of_a_failure_in_a_later_slice_and_it_is_not_copied_whole(ledger):
    first = await running(ledger)
    await fill(ledger, [after(first) for _ in range(2 * AT_ONCE + 1)])
    told = listen(ledger)
    await ledger.writer.end(first.failed(Failure(BROKEN.kind, "m" * 60_000, "t" * 60_000), time.time()))
    await carried_out(ledger)
    assert len({job.key for job in told()}) == len(told()) == 2 * AT_ONCE + 2
    assert len(told()[-1].failure.message + told()[-1].failure.traceback) < 5000


async def test_a_deleted_job_is_gone_at_once_and_its_outputs_with_the_last_child(ledger):
    first = await running(ledger, "first", owner="ann", inputs=(OUTPUT,))
    await fill(ledger, children := [after(first), after(first, inputs=(OUTPUT._replace(name="own"),))])
    await ledger.writer.end(done(first, outputs=(OUTPUT, *outputs(99, first.key)), log=OUTPUT))
    assert (await ledger.delete_if_final(first.key)).folders == {first.key}
    assert not await ledger.delete_if_final(first.key)
    assert await ledger.delete_finished(4e9) == await ledger.newest(9, Filters(owner="ann")) == []
    assert [job.key for job in await everything(ledger)] == [job.key for job in children]
    await ledger.cancel((again := await submit(ledger, "first")).key)
    await ledger.delete_if_final(again.key)

    inputs = (await ledger.find(children[1].id, contents=True)).inputs
    assert [file.name for file in inputs] == ["own", "input", *(f"part/{n}" for n in range(99))]
    for file in inputs:
        assert (await ledger.find_file(children[1].id, "input", file.name))[1] == file
    assert (await ledger.find_file(children[1].id, "input", "output"))[1] is None
    for child, free in zip(children, [set(), {first.key}], strict=True):
        await ledger.cancel(child.key)
        assert await ledger.unnamed((await ledger.delete_if_final(child.key)).folders) == free
    await carried_out(ledger)
    assert (await count(ledger, "jobs"), await count(ledger, "files")) == (0, 0)


async def test_a_job_with_many_files_is_deleted_in_slices_and_never_shown_in_part(where, written):
    async with (node := Node(where)) as ledger:
        job = await running(ledger, "big")
        await ledger.writer.end(done(job, outputs=outputs(20_000, job.key)))
        written.clear()
        assert [deleted.folders for deleted in await ledger.delete_finished(4e9)] == [{job.key}]
        await node.kill()
    async with Node(where) as ledger:
        assert (await ledger.find("big"), await everything(ledger)) == (None, [])
        assert await ledger.unnamed([job.key]) == {job.key}
        await carried_out(ledger)
        assert (await count(ledger, "jobs"), await count(ledger, "files")) == (0, 0)
        assert 0 < max(written.values()) < 5000


async def test_jobs_with_many_inputs_make_for_shorter_slices(ledger):
    jobs = [new_job(inputs=outputs(1000), state=State.CANCELLED, finished_at=1.0) for _ in range(12)]
    await fill(ledger, jobs)
    assert [len(await ledger.delete_finished(4e9)) for _ in range(4)] == [5, 5, 2, 0]


async def test_failing_a_queue_is_finished_after_a_kill_and_spares_later_jobs(where, written):
    async with (node := Node(where)) as ledger:
        await fill(ledger, [new_job() for _ in range(2000)])
        written.clear()
        begun = asyncio.Event()
        ledger.writer.backlog_changed.connect(lambda: ledger.writer.lines.queued < 2000 and begun.set())
        failing = asyncio.create_task(ledger.fail_queued(V1, [Pin()], BROKEN))
        await begun.wait()
        failing.cancel()
        await node.kill()
        assert lines(ledger)[V1] > 0
    async with Node(where) as ledger:
        await submit(ledger, "later")
        await carried_out(ledger)
        assert [job.id for job in await everything(ledger) if job.failure != BROKEN] == ["later"]
        assert max(written.values()) < 2 * AT_ONCE


async def test_a_lost_nodes_jobs_are_taken_over_in_slices_and_one_is_charged_for_each_sheep(where, written):
    async with (node := Node(where)) as ledger:
        await fill(ledger, [new_job() for _ in range(1000)])
        for number in range(10):
            await claim(ledger, 100, name=f"gpu{number}")
        await node.kill()
    async with Node(where) as ledger:
        written.clear()
        await ledger.reap()
        assert Counter(job.attempts for job in await everything(ledger)) == {0: 990, 1: 10}
        assert (lines(ledger), max(written.values()) < 2 * AT_ONCE) == ({V1: 1000}, True)


async def test_an_intent_that_is_endless_or_broken_holds_up_no_other(ledger, monkeypatch, caplog):
    def endless(db, subject, progress):
        db.allowance = 0
        return More()

    monkeypatch.setitem(_STEPS, Kind.MOVE, endless)
    monkeypatch.setitem(_STEPS, Kind.PURGE, lambda *_: 1 / 0)
    for kind in (Kind.MOVE, Kind.PURGE):
        await ledger.writer.write(lambda db, kind=kind: slices.intend(db, Intent(kind, "it")))
    first = await running(ledger)
    await fill(ledger, [after(first) for _ in range(3 * AT_ONCE)])
    await ledger.writer.end(done(first))
    async with asyncio.timeout(60):
        while ledger.writer.lines.blocked:
            await asyncio.sleep(0.02)
    assert caplog.text.count("could not purge it") == 1


async def test_exactly_as_many_jobs_are_queued_as_the_limit_allows(ledger):
    await submit(ledger, "taken")
    chains = [[new_job("taken")], *([new_job()] for _ in range(80)), [first := new_job(), after(first)]]
    answers = await asyncio.gather(*(ledger.accept(chain, limit=50)[1] for chain in chains))
    assert (Counter(answers), ledger.queued()) == ({True: 49, False: 1, None: 32}, {"embed": 50})
    await ledger.cancel(key := chains[1][0].key)
    assert [bool(await ledger.retry(key, "", limit)) for limit in (49, 50)] == [False, True]


async def test_the_limit_holds_across_nodes(database_url):
    async with Node(database_url, "a") as one, Node(database_url, "b") as other:
        accepts = [node.accept([new_job()], limit=50)[1] for node in (one, other) * 40]
        assert Counter(await asyncio.gather(*accepts)) == {True: 50, None: 30}
