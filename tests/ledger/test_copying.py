"""A job whose outputs are committed for its `to` never runs again, so any copy of them is the right one."""

from shepherd.jobs import File, Options, State
from tests.ledger.rig import BROKEN, Node, claim, done, new_job, running

OUTPUTS = (File("output", 2, "text/plain", None, b"ok"),)
TO = Options(destination="s3://results/out/")


async def copying(ledger, job_id="j"):
    ran = await running(ledger, job_id, options=TO)
    job = done(ran, outputs=OUTPUTS).to_copy(ran.holder)
    assert await ledger.writer.end(job)
    return job


async def taken_over(ledger):
    assert await claim(ledger) == []
    [job] = await ledger.take_copies(await ledger.unattended_copies(10))
    assert (job.state, job.outputs, await ledger.unattended_copies(10)) == (State.RUNNING, OUTPUTS, [])
    return job


async def test_its_end_counts_once_however_often_it_is_committed(ledger):
    job = await copying(ledger)
    assert await ledger.writer.end(job)
    await ledger.reap()
    assert await ledger.unattended_copies(10) == []
    await ledger.finish_copies([done(job), done(job)])
    await ledger.finish_copies([job.failed(BROKEN, 1)])
    assert await ledger.writer.end(job)
    found = await ledger.find("j", contents=True)
    assert (found.state, found.outputs) == (State.DONE, OUTPUTS)


async def test_a_run_that_was_cancelled_first_is_not_to_be_copied(ledger):
    ran = await running(ledger, "j", options=TO)
    await ledger.cancel(ran.key)
    assert await ledger.writer.end(done(ran, outputs=OUTPUTS).to_copy(ran.holder)) is False


async def test_a_retry_after_a_cancel_only_copies(ledger):
    job = await copying(ledger)
    await ledger.cancel(job.key)
    await ledger.finish_copies([done(job)])
    assert (await ledger.find("j")).state is State.CANCELLED
    await ledger.retry(job.key, "")
    await ledger.finish_copies([done(await taken_over(ledger))])
    assert (await ledger.find("j")).state is State.DONE


async def test_it_outlives_a_kill_on_its_last_attempt_and_a_stop(where):
    killed = Node(where, attempts=1)
    await copying(await killed.start())
    await killed.kill()
    for _ in range(2):
        async with Node(where, attempts=1) as ledger:
            await ledger.reap()
            assert (await taken_over(ledger)).attempts == 1


async def test_it_does_not_count_as_work_on_a_sheep(ledger):
    await copying(ledger)
    await ledger.writer.accept(new_job())[1]
    assert len(await claim(ledger, name="gpu1", limit=1)) == 1
