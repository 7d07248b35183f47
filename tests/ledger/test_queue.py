"""Accepting, claiming and committing."""

import asyncio
import sqlite3

import psycopg
import pytest

from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, File, Party, Pin, State, Target
from shepherd.ledger import Backlog, Filters
from tests.fixtures.support import eventually
from tests.ledger.rig import (
    BROKEN,
    OTHER,
    PATIENCE,
    V1,
    V2,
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


async def test_every_field_comes_back_as_it_was_written(ledger):
    target = Target("team/embed", "1.10", "sha256:abc")
    inputs = (
        File("z/ü '?%s.bin", 256, "application/octet-stream", None, bytes(range(256))),
        File("empty", 0, "text/plain", None, b""),
        File("big", 5 * 2**30, "video/mp4", "key/inputs/2"),
    )
    request = {"params": '{"b": "🐑\\u0000", "a": 1}', "priority": -1000, "pin": Pin("gpus", "gpu0")}
    request |= {"timeout": 0.1, "alias": "beta", "fingerprint": "f", "owner": "ann", "expires_at": 4e9 + 0.1}
    job = await submit(ledger, "mine", target, inputs=inputs, **request)
    assert await ledger.find("mine", contents=True) == job._replace(place=1)
    assert [file.data for file in (await ledger.find("mine")).inputs] == [None] * 3

    (first,) = await claim(ledger, 1, target)
    assert first.inputs == inputs
    assert await ledger.find("mine", contents=True) == first
    assert await ledger.writer.end(first._replace(crowd=3).requeued(5.5, reason="Swapped."))
    (second,) = await claim(ledger, 1, target)
    assert (second.crowd, second.past[-1].reason) == (3, "Swapped.")

    log = File("log", 2, "text/plain", None, b"hi")
    ended = second.failed(BROKEN, second.started_at + 1)._replace(outputs=inputs[::-1], log=log)
    assert await ledger.writer.end(ended)
    assert await ledger.find("mine", contents=True) == ended


@pytest.mark.parametrize("field", ["message", "traceback"])
async def test_job_ends_whatever_characters_its_error_holds(ledger, field):
    job = await running(ledger, "j")
    failure = Failure(FailureKind.MODEL, **{"message": "m", field: "a\0b\udc80"})
    assert await ledger.writer.end(job.failed(failure, 1.0))
    assert getattr((await ledger.find("j")).failure, field) == r"a\x00b\udc80"


async def test_an_id_belongs_to_the_first_job_until_that_is_deleted(ledger):
    sheep = Sheep(ledger, room=5)
    rivals = [new_job("mine", fingerprint=mark, inputs=(File(mark, 0, "", None, b""),)) for mark in "abc"]
    assert await asyncio.gather(*(ledger.writer.accept(job)[1] for job in rivals[:2])) == [True, False]
    assert not await ledger.writer.accept(rivals[2])[1]
    assert [(job.key, job.inputs) for job in sheep.jobs] == [(rivals[0].key, rivals[0].inputs)]
    assert ledger.backlog == []

    assert not await ledger.delete_if_final(rivals[0].key)
    await ledger.writer.end(done(sheep.jobs[0]))
    assert await ledger.delete_if_final(rivals[0].key)
    assert await ledger.writer.accept(rivals[2])[1]


async def test_higher_priority_goes_first_then_the_oldest_whatever_the_pin(ledger):
    await submit(ledger, "background", priority=-1)
    await submit(ledger, "old", pin=Pin("gpus"))
    await submit(ledger, "middle")
    await submit(ledger, "new", pin=Pin(sheep="gpu0"))
    await submit(ledger, "urgent", priority=7)
    await submit(ledger, "another-version", V2, priority=9)
    assert [job.id for job in await claim(ledger, 2)] == ["urgent", "old"]
    assert [job.id for job in await claim(ledger, 9)] == ["middle", "new", "background"]


async def test_a_pinned_job_goes_only_where_it_may(ledger):
    pins = {
        "pool": Pin("cpus"),
        "sheep": Pin("", "gpu1"),
        "here": Pin("", "a.gpu0"),
        "there": Pin("", "b.gpu0"),
    }
    await submit_all(ledger, [new_job(name, pin=pin) for name, pin in pins.items()])
    assert [job.id for job in await claim(ledger, 9)] == ["here"]
    assert [job.id for job in await claim(ledger, 9, name="gpu1")] == ["sheep"]
    assert [job.id for job in await claim(ledger, 9, name="cpu0", pool="cpus")] == ["pool"]
    assert [line.pin for line in ledger.backlog] == [pins["there"]]


@pytest.mark.parametrize("fingerprint", [None, "own id"])
async def test_job_for_a_sheep_with_room_is_accepted_and_claimed_in_one_commit(ledger, commits, fingerprint):
    sheep, before = Sheep(ledger, room=1), commits.count
    await submit(ledger, "j", fingerprint=fingerprint)
    assert commits.count == before + 1
    assert [await ledger.find("j")] == sheep.jobs
    assert await state_of(ledger, "j") == (State.RUNNING, 1)


async def test_a_new_job_does_not_jump_the_queue(ledger):
    sheep = Sheep(ledger)
    await submit(ledger, "first")
    sheep.offer(1)
    await submit(ledger, "second")
    assert sheep.ids == ["first"]


async def test_sheep_share_a_backlog_evenly_within_their_room(ledger):
    await submit_all(ledger, [new_job() for _ in range(7)])
    flock = [Sheep(ledger, room=room, name=f"gpu{n}") for n, room in enumerate([1, 9, 9])]
    await settle(ledger)
    assert [len(sheep.jobs) for sheep in flock] == [1, 3, 3]
    assert len({job.key for sheep in flock for job in sheep.jobs}) == 7


async def test_jobs_claimed_for_a_sheep_that_withdraws_in_mid_commit_go_back_untouched(ledger, commits):
    job = await submit(ledger, "j", expires_at=4e9)
    async with commits.held() as reached:
        sheep = Sheep(ledger, room=1)
        await reached.wait()
        sheep.withdraw()
    await settle(ledger)
    assert (sheep.jobs, queued(ledger)) == ([], 1)
    assert await ledger.find("j") == job._replace(place=1)


async def test_work_that_cannot_be_claimed_causes_no_spin(ledger, commits):
    await submit(ledger, "expired", expires_at=1.0)
    await submit(ledger, "elsewhere", pin=Pin("cpus"))
    sheep = Sheep(ledger, room=1)
    await settle(ledger)
    before = commits.count
    for _ in range(100):
        await ledger.find("expired")
    assert sheep.jobs == []
    assert commits.count - before < 20


async def test_a_quick_unhurried_job_is_written_once(ledger, commits):
    sheep, before = Sheep(ledger, room=1), commits.count
    told = listen(ledger)
    job, accepted = ledger.writer.accept(new_job("j"), unhurried=True)
    assert sheep.jobs == [job]
    ended = done(job, outputs=(File("output", 2, "text/plain", None, b"ok"),))
    assert await asyncio.gather(accepted, ledger.writer.end(ended)) == [True, True]
    assert (commits.count, told()) == (before + 1, [ended])
    assert await ledger.find("j", contents=True) == ended


async def test_a_slow_unhurried_job_is_written_while_it_runs(ledger):
    Sheep(ledger, room=1)
    job, accepted = ledger.writer.accept(new_job("j"), unhurried=True)
    assert await accepted
    assert await ledger.find("j") == job
    assert await ledger.writer.end(done(job))
    assert await state_of(ledger, "j") == (State.DONE, 1)


async def test_an_unwritten_job_that_is_given_back_is_queued(ledger):
    Sheep(ledger, room=1)
    job, accepted = ledger.writer.accept(new_job("j"), unhurried=True)
    assert await asyncio.gather(accepted, ledger.writer.end(job.requeued(1.0))) == [True, True]
    assert (await state_of(ledger, "j"), queued(ledger)) == ((State.QUEUED, 0), 1)


async def test_all_that_arrives_during_a_commit_shares_the_next(ledger, commits):
    await submit_all(ledger, [new_job() for _ in range(100)])
    held, before = await claim(ledger, 100), commits.count
    async with commits.held() as reached:
        writes = [ledger.writer.accept(new_job())[1]]
        await reached.wait()
        for job in held:
            writes += [ledger.writer.accept(new_job())[1], ledger.writer.end(done(job))]
            await asyncio.sleep(0)
        assert not any(write.done() for write in writes)
    assert all(await asyncio.gather(*writes))
    assert (commits.count, queued(ledger)) == (before + 2, 101)


async def test_one_bad_write_fails_alone(ledger):
    ending, sheep = await running(ledger, "ending"), Sheep(ledger, room=5)
    jobs = [new_job(name, fingerprint="f", priority=n) for name, n in [("a", 0), ("bad", 1001), ("b", 0)]]
    writes = [*(ledger.writer.accept(job)[1] for job in jobs), ledger.writer.end(done(ending))]
    first, bad, *rest = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(bad, sqlite3.IntegrityError | psycopg.IntegrityError)
    assert [first, *rest] == [True] * 3
    await eventually(lambda: sheep.ids == ["a", "b"], PATIENCE)
    assert [job.id for job in await everything(ledger)] == ["ending", "a", "b"]


async def test_an_outage_refuses_new_jobs_and_keeps_results(ledger, commits):
    job = await running(ledger, "j")
    commits.down = True
    ended = ledger.writer.end(done(job))
    with pytest.raises(Unavailable):
        await submit(ledger, "refused")
    assert not ended.done()
    commits.down = False
    assert await ended
    assert ledger.writer.outage is None
    assert [(job.id, job.state) for job in await everything(ledger)] == [("j", State.DONE)]


async def test_backlog_counts_by_version_pin_priority_and_party(ledger):
    jobs = [new_job(priority=priority, created_at=10.0 + n) for n, priority in enumerate([-5, 0, 3, 0])]
    jobs += [new_job(pin=Pin("cpus"), created_at=20.0), new_job(None, V2, created_at=30.0)]
    await submit_all(ledger, [*jobs, new_job(None, V2, created_at=31.0, owner="ann")])
    others = {
        Backlog(V1, Pin(), 1, -5, 10.0, Party(), 1),
        Backlog(V1, Pin("cpus"), 1, 0, 20.0, Party(), 1),
        Backlog(V2, Pin(), 1, 0, 30.0, Party(), 1),
        Backlog(V2, Pin(), 1, 0, 31.0, Party("ann"), 1),
    }
    first = {Backlog(V1, Pin(), 1, 3, 12.0, Party(), 1), Backlog(V1, Pin(), 2, 0, 11.0, Party(), 2)}
    assert set(ledger.backlog) == first | others
    await claim(ledger, 2)
    assert set(ledger.backlog) == {Backlog(V1, Pin(), 1, 0, 13.0, Party(), 2), *others}


async def test_owner_with_a_deep_backlog_does_not_hold_up_another(ledger):
    await submit_all(ledger, [new_job(owner=owner) for owner in ["ann"] * 50 + ["bob"] * 9])
    ledger.writer.claims.weights = {(V1, 0): {"bob": 2}}
    assert sorted(job.owner for job in await claim(ledger, 9)) == ["ann"] * 3 + ["bob"] * 6


async def test_owner_whose_jobs_have_all_expired_does_not_hold_up_another(ledger):
    await submit_all(ledger, [new_job(owner="ann", expires_at=1.0) for _ in range(5)])
    await submit_all(ledger, [new_job(owner="bob") for _ in range(5)])
    assert [job.owner for job in await claim(ledger, 4)] == ["bob"] * 4


async def test_lists_are_newest_first_filtered_and_paged(ledger):
    await running(ledger, "a", owner="ann")
    await submit(ledger, "b", V2)
    last = await submit(ledger, "c", OTHER, owner="ann")

    async def listed(limit=9, **filters):
        return "".join(job.id for job in await ledger.newest(limit, Filters(**filters)))

    assert (await listed(), await listed(2), await listed(before=last.key)) == ("cba", "cb", "ba")
    assert (await listed(state=State.QUEUED), await listed(owner="ann")) == ("cb", "ca")
    assert (await listed(model="embed"), await listed(model="embed", version="1")) == ("ba", "a")
    await submit(ledger, "d")
    await submit(ledger, "e", V2)
    assert [await listed(limit, model="embed") for limit in (1, 2, 3, 9)] == ["e", "ed", "edb", "edba"]
    assert await listed(model="embed", before=last.key, state=State.QUEUED) == "b"


async def test_a_waiter_is_woken_by_the_commit_and_not_by_the_run_before_a_retry(ledger):
    job = await running(ledger, "j")
    with ledger.watch("j") as watch:
        await ledger.cancel(job.key)
        waiting = asyncio.create_task(watch.wait(await ledger.retry(job.key, ""), 600))
        ended = done((await claim(ledger))[0])
        assert not waiting.done()
        await ledger.writer.end(ended)
        assert await waiting == ended
    assert ledger.watchers.by_id == {}
