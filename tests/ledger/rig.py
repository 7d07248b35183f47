"""A real ledger that can be killed, a sheep that only takes jobs, and a way to meddle with commits."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import psycopg

from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, File, Job, State, Target
from shepherd.ledger import Deployment, DeploymentState, Filters, StandingClaim, open_ledger
from shepherd.names import new_key

V1, V2, V3 = (Target("embed", version) for version in "123")
OTHER = Target("rank", "1")
BROKEN = Failure(FailureKind.MODEL, "It raised.", "Traceback")
PATIENCE = 90


class Node:
    """A ledger that is open in a task of its own."""

    def __init__(self, where, name="a", lease=600, node_id=None, attempts=3):
        self._arguments = (where, node_id or name, name, lease, lambda target: attempts)

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()

    async def start(self):
        opened, self._stopping = asyncio.Future(), asyncio.Event()
        self._task = asyncio.create_task(self._run(opened))
        await asyncio.wait([opened, self._task], return_when=asyncio.FIRST_COMPLETED)
        return (opened if opened.done() else self._task).result()

    async def stop(self):
        self._stopping.set()
        if not self._task.cancelled():
            await self._task

    async def kill(self):
        """It gives nothing back."""
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self, opened):
        async with open_ledger(*self._arguments) as ledger:
            opened.set_result(ledger)
            await self._stopping.wait()


class Sheep:
    """Each job that it is given uses up room."""

    def __init__(self, ledger, target=V1, *, room=0, name="gpu0", pool="gpus", limit=None):
        me = ledger.cluster.me
        self.jobs = []
        self.claim = StandingClaim(target, me.boot, me.name, pool, name, "rev", self._take, limit)
        self._writer = ledger.writer
        self.offer(room)

    @property
    def ids(self):
        return [job.id for job in self.jobs]

    def offer(self, room):
        self.claim.room = room
        self._writer.stand(self.claim)

    def withdraw(self):
        self._writer.withdraw(self.claim)

    def _take(self, jobs):
        self.jobs += jobs
        self.claim.room -= len(jobs)
        self.claim.held += len(jobs)


class Commits:
    """Stands between the ledger and its real sessions."""

    def __init__(self):
        self.count = 0
        self.lose_answer = False
        """The next write is committed, and then reported as an outage."""
        self.down = False
        self._gate = None

    @asynccontextmanager
    async def held(self):
        """The next write does its work, then waits before it commits. Yields an event that says it waits."""
        loop, reached, proceed = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def gate():
            loop.call_soon_threadsafe(reached.set)
            proceed.wait()

        self._gate = gate
        try:
            yield reached
        finally:
            proceed.set()

    def around(self, session):
        transact = session.transact

        def meddle(work, write):
            if not write:
                return transact(work, write)
            if self.down:
                raise Unavailable("The database is down.")

            def gated(db):
                result = work(db)
                gate, self._gate = self._gate, None
                if gate:
                    gate()
                return result

            result = transact(gated, write)
            self.count += 1
            if self.lose_answer:
                self.lose_answer = False
                raise Unavailable("The answer was lost.")
            return result

        session.transact = meddle
        return session


def emptied(url):
    with psycopg.connect(url) as db:
        db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


def new_job(job_id=None, target=V1, **fields):
    now = fields.pop("created_at", None) or time.time()
    key = new_key(now)
    return Job(key, job_id or key, target, now, **fields)


def done(job, **fields):
    return job._replace(**{"state": State.DONE, "finished_at": time.time(), **fields})


async def submit(ledger, job_id=None, target=V1, **fields):
    job, accepted = ledger.writer.accept(new_job(job_id, target, **fields))
    assert await accepted
    return job


async def submit_all(ledger, jobs):
    assert all(await asyncio.gather(*(ledger.writer.accept(job)[1] for job in jobs)))


def listen(ledger):
    """Gives a function that says which jobs the ledger has told of since."""
    ledger.writer.tell_the_rest()
    ledger.ended.connect((jobs := []).extend)
    return lambda: ledger.writer.tell_the_rest() or jobs


async def settle(ledger):
    """Wait for the commit under way, and for those that follow from it."""
    for _ in range(2):
        await ledger.writer.write(lambda db: None)


async def carried_out(ledger):
    """Wait until no intent is left."""
    async with asyncio.timeout(120):
        while await count(ledger, "intents"):
            await asyncio.sleep(0.02)
    await settle(ledger)


async def count(ledger, rows):
    return await ledger._read(lambda db: db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])


def outputs(number, folder="folder"):
    return tuple(File(f"part/{n}", 1, "text/plain", f"{folder}/t/outputs/{n}") for n in range(number))


async def claim(ledger, count=1, target=V1, **options):
    """What a sheep with that much room is given now."""
    sheep = Sheep(ledger, target, room=count, **options)
    await settle(ledger)
    sheep.withdraw()
    return sheep.jobs


async def running(ledger, job_id=None, target=V1, **fields):
    await submit(ledger, job_id, target, **fields)
    (job,) = await claim(ledger, 1, target)
    return job


async def deploy(ledger, target, weight=100, alias="default"):
    deployment = Deployment(new_key(), target, alias, weight, None, time.time())
    await ledger.aliases.begin(deployment)
    return await ledger.aliases.conclude(replace(deployment, state=DeploymentState.LIVE))


async def everything(ledger):
    """Oldest first."""
    return (await ledger.newest(10_000, Filters()))[::-1]


async def state_of(ledger, job_id):
    job = await ledger.find(job_id)
    return job.state, job.attempts


def queued(ledger):
    return sum(line.queued for line in ledger.backlog)
