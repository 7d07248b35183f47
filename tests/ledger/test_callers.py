"""Jobs that are of use only to the caller who waits for them."""

from shepherd.jobs import FailureKind, Options, State
from shepherd.ledger.database import AT_ONCE
from tests.ledger.rig import Node, claim, done, everything, new_job, queued, running, submit, submit_all


def waited_for_at(ledger):
    return Options(gateway=True, caller=ledger.cluster.me.boot)


async def test_a_restart_cancels_all_that_were_waited_for_and_no_other(where):
    node = Node(where)
    ledger = await node.start()
    await running(ledger, options=waited_for_at(ledger))
    await submit_all(ledger, [new_job(options=waited_for_at(ledger)) for _ in range(AT_ONCE + 1)])
    await submit(ledger, "ordinary")
    await node.kill()
    async with Node(where) as ledger:
        await submit(ledger, "new", options=waited_for_at(ledger))
        await ledger.reap()
        left = [job.id for job in await everything(ledger) if job.state is not State.CANCELLED]
        assert (left, queued(ledger)) == (["ordinary", "new"], 2)


async def test_one_that_a_user_has_retried_outlives_its_caller_but_is_still_deleted_early(where):
    async with Node(where) as ledger:
        job = await submit(ledger, options=Options(gateway=True, caller="gone", answered=True))
        await ledger.reap()
        await ledger.retry(job.key, "")
        await ledger.reap()
        (job,) = await claim(ledger)
        assert job.requeued(1.0).state is State.QUEUED
        await ledger.writer.end(done(job))
        assert [each.key for each in await ledger.delete_requests(4e9)] == [job.key]


async def test_a_lost_run_is_repeated_unless_its_answer_had_begun(where):
    options, node = Options(gateway=True, streamed=True), Node(where)
    ledger = await node.start()
    silent, answering = [await running(ledger, options=options) for _ in range(2)]
    assert await ledger.mark_answered(answering)
    await node.kill()
    async with Node(where) as ledger:
        await ledger.reap()
        assert [job.state for job in await everything(ledger)] == [State.QUEUED, State.FAILED]
        assert (await ledger.find(answering.id)).failure.kind is FailureKind.CRASH
        assert not await ledger.mark_answered(silent)


async def test_early_deletion_takes_only_finished_requests_and_a_part_at_a_time(where):
    async with Node(where) as ledger:
        requests = [new_job(options=waited_for_at(ledger)) for _ in range(AT_ONCE + 2)]
        await submit_all(ledger, [*requests, ordinary := new_job()])
        await ledger.cancel_requests([job.key for job in (*requests[1:], ordinary)])
        assert await ledger.delete_requests(ordinary.created_at) == []
        assert [len(await ledger.delete_requests(4e9)) for _ in range(3)] == [AT_ONCE, 1, 0]
        assert [job.key for job in await everything(ledger)] == [requests[0].key, ordinary.key]
