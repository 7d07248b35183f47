"""A sheep's life and the dispatcher's orders, on a fake clock."""

import asyncio
import random
import time

import pytest

from shepherd.jobs import Target
from tests.core.farm import BATCHES, LANES, SERIAL, SINGLY, TO_LOAD, TO_WAKE, on_a_fake_clock, open_farm

every_kind = pytest.mark.parametrize(
    "capacity", [SERIAL, BATCHES, LANES, SINGLY], ids=["serial", "batches", "lanes", "singly"]
)


@on_a_fake_clock
async def test_a_version_is_parked_between_its_turns():
    async with open_farm() as farm:
        for version in "121":
            job = await farm.run(version)
        assert farm.events == ["load 1", "sleep 1", "load 2", "sleep 2", "wake 1"]
        assert job.finished_at - job.created_at < TO_LOAD


@on_a_fake_clock
async def test_without_parking_a_runner_is_stopped_before_the_next_loads():
    async with open_farm(pool={"parked": 0}) as farm:
        for version in "121":
            await farm.run(version)
        assert farm.events == ["load 1", "stop 1", "load 2", "stop 2", "load 1"]


@on_a_fake_clock
async def test_a_runner_that_does_not_wake_is_replaced_and_no_job_is_charged():
    async with open_farm() as farm:
        await farm.run("1"), await farm.run("2")
        farm.delays["wake", "1"] = 1e6
        job = await farm.run("1")
        assert (job.state, job.attempts, farm.events[-3:]) == ("done", 1, ["wake 1", "stop 1", "load 1"])


@every_kind
@on_a_fake_clock
async def test_interleaved_jobs_cost_one_load_for_each_version(capacity):
    async with open_farm(capacity, pool={"parked": 0}) as farm:
        for job in [await farm.submit(version) for version in "123" * 20]:
            await farm.wait(job)
        assert sorted(event for event in farm.events if "load" in event) == ["load 1", "load 2", "load 3"]


@on_a_fake_clock
async def test_jobs_in_flight_take_as_long_as_one():
    async with open_farm(LANES) as farm:
        await farm.run()
        began = time.monotonic()
        await asyncio.gather(*(farm.run(seconds=10) for _ in range(16)))
        assert 20 < time.monotonic() - began < 20.1
        await asyncio.sleep(1)
        assert farm.flock.profiles.of(Target("m", "1")).run <= 10 / 8


@on_a_fake_clock
async def test_a_runner_is_parked_only_when_its_jobs_in_flight_have_ended():
    async with open_farm(LANES) as farm:
        long = await farm.submit("1", seconds=300)
        await asyncio.sleep(10)
        urgent = await farm.run("2", priority=5)
        long = await farm.wait(long)
        assert (long.state, long.attempts, long.past) == ("done", 1, ())
        assert 0 < urgent.started_at - long.finished_at < TO_WAKE + TO_LOAD + 0.1


@every_kind
@on_a_fake_clock
async def test_an_endless_queue_gives_another_version_a_turn_within_max_wait(capacity):
    async with open_farm(capacity, scheduler={"max_wait": "20s"}) as farm:
        for _ in range(500):
            await farm.submit("1", seconds=1)
        job = await farm.run("2")
        assert job.started_at - job.created_at < 20 + 1 + TO_WAKE + TO_LOAD + 0.5


@on_a_fake_clock
async def test_one_crasher_among_eight_is_found_by_halves():
    async with open_farm(LANES, model={"attempts": 1}) as farm:
        jobs = [await farm.submit(seconds=0.1 if n == 5 else 1, crash=n == 5) for n in range(8)]
        fates = [(job.state, job.attempts) for job in [await farm.wait(job) for job in jobs]]
        assert fates == [("done", 1)] * 5 + [("failed", 1)] + [("done", 1)] * 2
        assert farm.events.count("load 1") <= 5


@on_a_fake_clock
async def test_a_failed_load_fails_its_queue_together_and_mending_needs_no_restart():
    async with open_farm() as farm:
        farm.broken.add("1")
        jobs = [await farm.submit() for _ in range(10)]
        assert {(await farm.wait(job)).failure.kind for job in jobs} == {"load"}
        assert farm.events == ["load 1", "stop 1"]
        farm.broken.clear()
        assert (await farm.run()).state == "done"


@on_a_fake_clock
async def test_a_version_that_has_loaded_before_is_tried_again_first():
    async with open_farm(pool={"parked": 0}) as farm:
        await farm.run("1"), await farm.run("2")
        farm.broken.add("1")
        job = await farm.submit("1")
        await asyncio.sleep(TO_LOAD + 0.1)
        farm.broken.clear()
        assert ((await farm.wait(job)).state, farm.events.count("load 1")) == ("done", 3)


@on_a_fake_clock
async def test_bad_input_never_costs_a_runner_its_place():
    async with open_farm() as farm:
        states = [(await farm.run(fail=fail)).state for fail in [False, *[True] * 6, False]]
        assert (states, farm.events) == (["done", *["failed"] * 6, "done"], ["load 1"])


@on_a_fake_clock
async def test_a_batch_never_mixes_versions():
    async with open_farm(BATCHES) as farm:
        jobs = [await farm.submit(version) for version in "121212"]
        starts = [(await farm.wait(job)).started_at for job in jobs]
        assert starts == starts[:2] * 3 and starts[0] != starts[1]


@on_a_fake_clock
async def test_a_load_that_never_ends_fails_at_load_timeout():
    async with open_farm(model={"load_timeout": 100}) as farm:
        farm.delays["load", "1"] = 1e6
        job = await farm.run()
        assert "load_timeout" in job.failure.message
        assert 100 < job.finished_at - job.created_at < 101


@on_a_fake_clock
async def test_idle_timeout_stops_parked_and_awake_runners_but_no_busy_one():
    async with open_farm(model={"idle_timeout": "1m"}) as farm:
        await farm.run("1")
        long = await farm.submit("2", seconds=100)
        await asyncio.sleep(59)
        assert "stop 1" not in farm.events
        assert (await farm.wait(long)).past == () and farm.events[-1] == "stop 1"
        await asyncio.sleep(59)
        assert farm.views()[0].state == "idle"
        await asyncio.sleep(2)
        assert (farm.views()[0].state, farm.events[-1]) == ("empty", "stop 2")
        assert (await farm.run("2")).state == "done"


@on_a_fake_clock
async def test_min_warm_outranks_idle_timeout():
    async with open_farm(model={"idle_timeout": "10s", "min_warm": 1}) as farm:
        await asyncio.sleep(100)
        assert farm.events == ["load 3"]


@on_a_fake_clock
async def test_a_drained_sheep_finishes_its_jobs_in_flight_and_takes_no_more():
    async with open_farm(LANES) as farm:
        jobs = [await farm.submit(seconds=30) for _ in range(9)]
        await asyncio.sleep(10)
        farm.flock.drain(farm.flock.sheep["cpu-0"], True)
        await asyncio.sleep(100)
        assert [(await farm.ledger.find(job.id)).state for job in jobs] == ["done"] * 8 + ["queued"]
        assert farm.events == ["load 1", "stop 1"]


@on_a_fake_clock
async def test_a_stop_gives_back_what_outlasts_its_grace_free_of_charge():
    async with open_farm(LANES) as farm:
        jobs = [await farm.submit(seconds=seconds) for seconds in (10, 100)]
        await asyncio.sleep(5)
        await farm.flock.stop(20)
        await asyncio.sleep(1)
        jobs = [await farm.ledger.find(job.id) for job in jobs]
        assert [(job.state, job.attempts) for job in jobs] == [("done", 1), ("queued", 0)]


@every_kind
@pytest.mark.parametrize("seed", range(12))
@on_a_fake_clock
async def test_in_any_interleaving_each_job_ends_once_in_time_and_nobody_innocent_is_charged(capacity, seed):
    rng = random.Random(seed)
    pool = {"sheep": rng.choice([1, 1, 3]), "parked": rng.choice([0, 2])}
    async with open_farm(capacity, pool=pool, model={"timeout": 5}, scheduler={"max_wait": "10s"}) as farm:

        async def caller(fate):
            await asyncio.sleep(rng.choice([0, 5, 5.02, rng.uniform(0, 40)]))
            seconds = 1000 if fate == "timeout" else rng.choice([0.001, 0.02, 0.3, 2])
            job = await farm.submit(
                rng.choice("1123"),
                priority=rng.choice([0, 0, 0, 3]),
                seconds=seconds,
                crash=fate == "crash",
                fail=fate == "input",
                deaf=rng.random() < 0.3,
            )
            if rng.random() < 0.15:
                await asyncio.sleep(rng.choice([0, 0.01, 1, 4]))
                fate = "cancelled" if await farm.ledger.cancel(job.key) else fate
            return fate, await farm.wait(job)

        async def operator():
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(rng.uniform(0, 10))
                sheep = rng.choice(list(farm.flock.sheep.values()))
                farm.flock.drain(sheep, True)
                await asyncio.sleep(rng.choice([0, 0.01, 3]))
                farm.flock.drain(sheep, False)

        fates = rng.choices(["done", "input", "crash", "timeout"], [20, 2, 1, 1], k=60)
        _, *outcomes = await asyncio.gather(operator(), *map(caller, fates))
        await asyncio.sleep(12)

        assert sorted(job.id for job in farm.ends) == sorted(job.id for _, job in outcomes)
        assert [view.held for view in farm.views()] == [0] * pool["sheep"]
        assert not farm.ledger.backlog and not farm.flock.live_jobs.lives
        for fate, job in outcomes:
            assert (job.failure.kind if job.failure else job.state) == fate
            assert fate == "cancelled" or job.attempts == (3 if fate == "crash" else 1)
            assert fate != "done" or job.outputs[0].data == job.id.encode()
            assert fate != "timeout" or 5 <= round(job.finished_at - job.started_at, 6) < 5.11
