"""Cancel, retry, expiry and retention."""

import asyncio
import time

from shepherd.jobs import FailureKind, File, Pin, State, Target
from shepherd.ledger.database import AT_ONCE
from tests.ledger.rig import (
    BROKEN,
    V1,
    V2,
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

FILE = File("file", 1, "text/plain", None, b"x")


async def test_cancel_ends_a_queued_job_once_and_leaves_a_finished_one(ledger):
    finished, job = done(await running(ledger, "done")), await submit(ledger, "j")
    await ledger.writer.end(finished)
    told = listen(ledger)
    cancelled, again = await asyncio.gather(ledger.cancel(job.key), ledger.cancel(job.key))
    assert (cancelled.state, again, told()) == (State.CANCELLED, None, [cancelled])
    assert (await claim(ledger), ledger.backlog) == ([], [])
    assert await ledger.cancel(finished.key) is None
    assert await ledger.retry(finished.key, "") is None
    assert await ledger.find("done") == finished


async def test_a_cancel_is_announced_even_if_its_caller_hangs_up(ledger, commits):
    job = await submit(ledger)
    told = listen(ledger)
    async with commits.held() as reached:
        caller = asyncio.create_task(ledger.cancel(job.key))
        await reached.wait()
        caller.cancel()
    await settle(ledger)
    assert [(job.key, job.state) for job in told()] == [(job.key, State.CANCELLED)]


async def test_retry_keeps_the_inputs_and_queues_the_job_for_the_present_image(ledger):
    old, new = Target("embed", "1", "old"), Target("embed", "1", "new")
    job = await running(ledger, "j", old, inputs=(FILE,))
    assert await ledger.retry(job.key, "new") is None
    await ledger.writer.end(job.failed(BROKEN, time.time())._replace(log=FILE, outputs=(FILE,)))
    retried, again = await asyncio.gather(ledger.retry(job.key, "new"), ledger.retry(job.key, "new"))
    assert (retried.state, again) == (State.QUEUED, None)
    assert [(line.target, line.queued) for line in ledger.backlog] == [(new, 1)]
    (job,) = await claim(ledger, 1, new)
    assert (job.attempts, job.inputs, job.outputs, job.log, job.failure) == (1, (FILE,), (), None, None)


async def test_only_jobs_that_are_due_and_never_started_expire(ledger):
    started = await running(ledger, "started", expires_at=4e9)
    await ledger.writer.end(started._replace(expires_at=1.0).requeued(2.0, reason="Swapped."))
    due = [new_job(expires_at=1.0) for _ in range(AT_ONCE + 1)]
    await submit_all(ledger, [new_job("later", expires_at=4e9), *due])
    assert [job.id for job in await claim(ledger, 9)] == ["started", "later"]
    await ledger.expire()
    kinds = [job.failure and job.failure.kind for job in await everything(ledger)]
    assert (kinds.count(FailureKind.EXPIRED), kinds.count(None), ledger.backlog) == (len(due), 2, [])

    await ledger.retry(due[0].key, "")
    await ledger.expire()
    assert await state_of(ledger, due[0].id) == (State.QUEUED, 0)


async def test_fail_queued_fails_a_whole_line_and_no_other(ledger):
    await running(ledger, "running")
    doomed = [new_job() for _ in range(AT_ONCE + 1)]
    await submit_all(ledger, [*doomed, new_job(pin=Pin("cpus")), new_job(None, V2)])
    told = listen(ledger)
    await ledger.fail_queued(V1, [Pin()], BROKEN)
    assert [(job.key, job.failure) for job in told()] == [(job.key, BROKEN) for job in doomed]
    assert (queued(ledger), await state_of(ledger, "running")) == (2, (State.RUNNING, 1))


async def test_retention_goes_by_when_a_job_finished_and_takes_its_files(ledger):
    names = ["done", "failed", "cancelled", "recent", "running", "queued"]
    await submit_all(ledger, [new_job(name, created_at=10.0, inputs=(FILE,)) for name in names])
    a, b, c, recent, _ = await claim(ledger, 5)
    ends = [
        done(a, finished_at=20.0),
        b.failed(BROKEN, 20.0),
        done(c, state=State.CANCELLED, finished_at=20.0),
    ]
    await asyncio.gather(*map(ledger.writer.end, [*ends, done(recent, finished_at=40.0)]))
    assert sorted(job.id for job in await ledger.delete_finished(30.0)) == sorted(names[:3])
    assert await ledger.delete_finished(30.0) == await ledger.delete_finished(-1e9) == []
    assert [job.id for job in await everything(ledger)] == names[3:]
    assert await ledger.writer.write(lambda db: db.execute("SELECT count(*) FROM files").fetchone()) == (3,)
