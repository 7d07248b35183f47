"""What follows from a job's end is written with it: its dependents' course, and its notices."""

import json
import time

from shepherd.jobs import FailureKind, File, Options, State
from shepherd.ledger import NoticeKind
from tests.ledger.rig import (
    BROKEN,
    OTHER,
    V1,
    V2,
    Node,
    claim,
    deploy,
    done,
    everything,
    listen,
    new_job,
    queued,
    running,
    settle,
    submit,
    submit_all,
)

OUTPUT = File("output", 2, "text/plain", None, b"hi")
HOOK = Options(webhook="http://hooks.example/a")


def after(job):
    return {"blocked_by": job.key, "options": Options(after=job.id)}


async def test_a_waiting_job_is_counted_but_no_sheep_gets_it_until_it_has_the_outputs(ledger):
    first = await running(ledger)
    await submit(ledger, "second", OTHER, **after(first))
    assert (queued(ledger), ledger.queued(), await claim(ledger, 1, OTHER)) == (0, {"rank": 1}, [])
    stored = File("a/b", 9, "", f"{first.key}/t/outputs/1")
    await ledger.writer.end(done(first, outputs=(OUTPUT, stored)))
    (second,) = await claim(ledger, 1, OTHER)
    assert (second.inputs, ledger.queued()) == ((OUTPUT._replace(name="input"), stored), {})

    assert await ledger.delete_if_final(first.key)
    assert await ledger.unnamed([first.key, second.key]) == set()
    await ledger.writer.end(done(second))
    assert await ledger.delete_if_final(second.key)
    assert await ledger.unnamed(second.folders) == {first.key}


async def test_an_input_of_its_own_is_never_replaced(ledger):
    first = await running(ledger)
    await ledger.writer.end(done(first, outputs=(OUTPUT, OUTPUT._replace(name="a/b"))))
    for name in ("input", "a"):
        await submit(ledger, name, inputs=(OUTPUT._replace(name=name),), **after(first))
    assert [file.name for file in (await ledger.find("input")).inputs] == ["input", "output", "a/b"]
    assert "`a`" in (await ledger.find("a")).failure.message


async def test_a_failure_passes_down_a_long_chain_in_one_commit(ledger, commits):
    chain = [await running(ledger, "first")]
    for _ in range(60):
        chain.append(new_job(**after(chain[-1])))
    await submit_all(ledger, chain[1:])
    before = commits.count
    told = listen(ledger)
    await ledger.writer.end(chain[0].failed(BROKEN, time.time()))
    assert ([job.key for job in told()], commits.count - before) == ([job.key for job in chain], 1)
    last = (await everything(ledger))[-1].failure
    assert (last.kind, last.traceback) == (FailureKind.DEPENDENCY, BROKEN.traceback)
    assert last.message == f"The job before it, `{chain[-2].id}`, did not succeed: It raised."


async def test_a_retried_job_waits_again_for_as_long_as_there_is_hope(ledger):
    first = await submit(ledger, "first")
    second = await submit(ledger, "second", OTHER, **after(first))
    await ledger.cancel(first.key)
    assert "was cancelled" in (await ledger.find("second")).failure.message
    for job in (first, second):
        await ledger.retry(job.key, "")
    assert ((await ledger.find("second")).state, await claim(ledger, 1, OTHER)) == (State.QUEUED, [])

    await ledger.cancel(first.key)
    await ledger.delete_if_final(first.key)
    await ledger.retry(second.key, "")
    assert "has been deleted" in (await ledger.find("second")).failure.message


async def test_a_waiting_job_expires_and_moves_with_a_rollback(ledger):
    first = await running(ledger, target=OTHER)
    await deploy(ledger, V1)
    await deploy(ledger, V2)
    await submit(ledger, "moved", V2, alias="default", **after(first))
    await submit(ledger, "late", expires_at=1.0, **after(first))
    await ledger.aliases.roll_back("embed", "default")
    await ledger.expire()
    assert (await ledger.find("late")).failure.kind is FailureKind.EXPIRED
    assert await claim(ledger) == []
    await ledger.writer.end(done(first))
    assert [job.id for job in await claim(ledger)] == ["moved"]


async def test_a_chain_is_accepted_whole_or_not_at_all(ledger):
    for fresh in (True, False):
        first = new_job()
        assert await ledger.accept([first, new_job("named", **after(first))])[1] is fresh
    assert len(await everything(ledger)) == 2


async def test_a_notice_outlasts_its_job_and_the_node_that_held_it(where):
    node = Node(where)
    ledger = await node.start()
    job = await running(ledger, "j", options=HOOK)
    assert await ledger.outbox.take(NoticeKind.WEBHOOK, {}, 9) == []
    for _ in range(2):  # As after a commit whose answer was lost.
        await ledger.writer.end(ended := done(job, finished_at=5.0))
    await ledger.delete_if_final(ended.key)
    (notice,) = await ledger.outbox.take(NoticeKind.WEBHOOK, {}, 9)
    assert await ledger.outbox.take(NoticeKind.WEBHOOK, {notice.lane: {notice.key}}, 9) == []
    await node.kill()

    async with Node(where) as ledger:
        assert await ledger.outbox.take(NoticeKind.WEBHOOK, {}, 9) == [notice]
        assert (json.loads(notice.body)["type"], json.loads(notice.body)["data"]["id"]) == ("job.done", "j")
        await ledger.outbox.put_off(notice, 3600)
        assert await ledger.outbox.take(NoticeKind.WEBHOOK, {}, 9) == []


async def test_a_full_lane_holds_up_no_other(ledger):
    for host in "aaab":
        await ledger.cancel((await submit(ledger, options=Options(webhook=f"http://{host}/"))).key)
    taken = await ledger.outbox.take(NoticeKind.WEBHOOK, {}, 2)
    assert [notice.lane for notice in taken] == ["a", "a", "b"]


async def test_one_node_has_a_notice_at_a_time(database_url):
    async with Node(database_url, "a") as one, Node(database_url, "b") as other:
        await one.cancel((await submit(one, options=HOOK)).key)
        await settle(other)
        assert [len(await node.outbox.take(NoticeKind.WEBHOOK, {}, 9)) for node in (other, one)] == [1, 0]
