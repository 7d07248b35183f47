"""Sheep whose pods have to wait, or are taken away, on a fake clock."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import patch

from shepherd.config.settings import POD_IDLE_TIMEOUT
from shepherd.jobs import File, Job, Pin, Target
from shepherd.names import new_key
from shepherd.sheep.files import JobFiles
from shepherd.sheep.launchers.launcher import Exit, Pending, Remote
from tests.core.farm import Pretender, on_a_fake_clock, open_farm

NO_ROOM = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu"
CLOUD = {"type": "kubernetes", "sheep": 4}
MODELS = {f"m:{version}": {"mode": "http", "image": "server", "attempts": 1} for version in "123"}


class Far(Remote):
    started = send = put = take = drop = None


class InPod(Pretender):
    """It waits for one of the farm's GPUs, first come first served."""

    @property
    def fits(self):
        return self.recipe.target.version not in self._farm.too_large

    async def _launch(self, spec):
        self._note_remote(Far())
        self._farm.pods.append(self)
        self._spawn(self._wait_for_room())

    async def _wait_for_room(self):
        while self not in [pod for pod in self._farm.pods if pod.fits][: self._farm.gpus]:
            self.remote.pending = Pending(NO_ROOM, unplaced=True)
            self.remote.changed()
            await asyncio.sleep(1)
        self.remote.pending = None
        self.remote.changed()
        await super()._launch(None)

    async def _end(self):
        self._farm.pods.remove(self)
        await super()._end()


@asynccontextmanager
async def cluster(gpus, **pools):
    async def kind(recipe, classic):
        return partial(InPod if recipe.pods else Pretender, farm, recipe)

    async with open_farm(pools={"cloud": CLOUD, **pools}, models=MODELS) as farm:
        farm.pods, farm.gpus, farm.kind, farm.too_large = [], gpus, kind, ()
        yield farm


@on_a_fake_clock
async def test_a_pending_pod_is_why_a_job_waits_and_costs_it_nothing_however_long():
    async with cluster(gpus=0) as farm:
        job = await farm.submit()
        await asyncio.sleep(1500)
        waiting = farm.flock.waiting(job)
        assert waiting.reason == "pending" and NO_ROOM in waiting.detail and len(farm.pods) == 1
        farm.gpus = 1
        job = await farm.wait(job)
        assert (job.state, job.attempts) == ("done", 1)
        assert farm.flock.profiles.of(job.target).load < 5


@on_a_fake_clock
async def test_a_pending_pod_is_not_why_a_job_for_another_pool_waits():
    async with cluster(gpus=0, own={"type": "docker"}) as farm:
        [far] = await farm.queue("m:1", pin=Pin("cloud"))
        *_, near = await farm.queue("m:1", 2, seconds=100, pin=Pin("own"))
        await asyncio.sleep(10)
        assert [farm.flock.waiting(job).reason for job in (far, near)] == ["pending", "busy"]


@on_a_fake_clock
async def test_an_idle_pod_makes_way_for_one_that_has_no_room():
    async with cluster(gpus=1) as farm:
        for version in "1231":
            job = await farm.run(version)
            assert job.state == "done" and job.finished_at - job.created_at < 10
        await asyncio.sleep(1)
        assert [pod.recipe.target for pod in farm.pods] == [Target("m", "1")]


@on_a_fake_clock
async def test_a_busy_version_and_a_pending_one_take_turns():
    async with cluster(gpus=1) as farm:
        first = [await farm.submit("1", seconds=1) for _ in range(300)]
        await asyncio.sleep(10)
        job = await farm.run("2")
        assert job.finished_at - job.created_at < 2 * farm.settings.max_wait
        assert {(await farm.wait(job)).attempts for job in first} == {1}


@on_a_fake_clock
async def test_a_pending_pod_leaves_its_job_to_a_free_sheep_of_another_pool_and_is_withdrawn():
    async with cluster(gpus=0, own={"type": "docker"}) as farm:
        farm.flock.drain(own := farm.flock.sheep["own-0"], True)
        job = await farm.submit()
        await asyncio.sleep(5)
        assert len(farm.pods) == 1
        farm.flock.drain(own, False)
        assert (await farm.wait(job)).sheep == "own-0"
        await asyncio.sleep(1)
        assert farm.pods == []


@on_a_fake_clock
async def test_a_pending_pod_is_withdrawn_when_only_jobs_for_another_pool_are_left():
    async with cluster(gpus=0, own={"type": "docker"}) as farm:
        farm.flock.drain(farm.flock.sheep["own-0"], True)
        await farm.queue("m:1", pin=Pin("own"))
        [far] = await farm.queue("m:1", pin=Pin("cloud"))
        await asyncio.sleep(5)
        assert len(farm.pods) == 1
        await farm.ledger.cancel(far.key)
        await asyncio.sleep(5)
        assert farm.pods == []


@on_a_fake_clock
async def test_a_pod_that_is_not_used_goes():
    async with cluster(gpus=1) as farm:
        await farm.run()
        await asyncio.sleep(POD_IDLE_TIMEOUT - 1)
        assert len(farm.pods) == 1
        await asyncio.sleep(2)
        assert farm.pods == []


@on_a_fake_clock
async def test_pods_that_are_taken_away_while_they_load_or_work_charge_nothing():
    async with cluster(gpus=1) as farm:
        job = await farm.submit(seconds=100)
        for seconds in [0.5] * 5 + [5] * 5:
            while not farm.pods:
                await asyncio.sleep(0.1)
            await asyncio.sleep(seconds)
            farm.pods[0]._exited(Exit(lost="Its pod was deleted."), loaded=True)
            await asyncio.sleep(0.01)
        job = await farm.wait(job)
        assert (job.state, job.attempts, len(farm.starts)) == ("done", 1, 6)


@on_a_fake_clock
async def test_a_large_input_is_sent_to_the_pod_before_its_job():
    sent = []

    async def place(files, job, folder):
        return {"input": None}

    async def put(remote, folder):
        sent.append(list(farm.starts))

    with (
        patch.object(JobFiles, "place", place),
        patch.multiple(Far, put=put, drop=lambda remote, folder: None),
    ):
        async with cluster(gpus=1) as farm:
            key, inputs = new_key(), (File("input", 2**20, "text/plain", "stored"),)
            job = Job(key, key, await farm.catalog.locate("m", "1"), time.time(), inputs, '{"fail": 1}')
            await farm.ledger.writer.accept(job)[1]
            await farm.wait(job)
            assert (sent, farm.starts) == ([[]], [key])


@on_a_fake_clock
async def test_a_version_that_no_machine_can_ever_hold_does_not_take_every_sheep():
    async with cluster(gpus=2) as farm:
        farm.too_large = ("3",)
        await farm.submit("3")
        for version in "12" * 10:
            job = await farm.run(version)
            assert job.finished_at - job.created_at < 20
            await asyncio.sleep(3)
