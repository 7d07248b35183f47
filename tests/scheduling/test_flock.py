"""Sharing, parking and estimates, with the real flock and ledger on a fake clock."""

import asyncio
import json
import time
from collections import Counter

import pytest

from shepherd.documents import job_document
from shepherd.jobs import Job, Options, Pin, Target
from shepherd.ledger.waits import Waits
from shepherd.sheep.events import Capacity
from tests.core.farm import BATCHES, LANES, SERIAL, SINGLY, TO_LOAD, on_a_fake_clock, open_farm


def tokens(**weights):
    entry = {"role": "submit"}
    return {"tokens": [entry | {"name": n, "token": n * 32, "weight": w} for n, w in weights.items()]}


async def latency(farm, name, seconds=0.05, **fields):
    began = time.monotonic()
    await farm.wait((await farm.queue(name, 1, seconds, **fields))[0])
    return time.monotonic() - began


async def shares(farm, seconds, of=lambda job: job.owner):
    """Of the sheep's working time, over so many seconds."""
    since = len(farm.ends)
    await asyncio.sleep(seconds)
    used = Counter()
    for job in farm.ends[since:]:
        used[of(job)] += job.finished_at - job.started_at
    return {who: each / used.total() for who, each in used.items()}


@on_a_fake_clock
async def test_bulk_that_has_taken_both_sheep_gives_one_back_to_a_call():
    async with open_farm(pool={"sheep": 2, "parked": 0}, models={"chat": {"min_warm": 1}}) as farm:
        await farm.queue("m:1", 250, seconds=0.6)
        await asyncio.sleep(20)
        assert {str(view.target) for view in farm.views()} == {"m:1"}
        assert await latency(farm, "chat:1", 0.07) < TO_LOAD + 1
        await asyncio.sleep(3)  # The bulk has just loaded there again, and first has its least turn.
        assert await latency(farm, "chat:1", 0.07) < 4 * TO_LOAD + TO_LOAD + 1


@on_a_fake_clock
async def test_reserved_sheep_answers_at_once_beside_any_bulk():
    async with open_farm(pool={"sheep": 2}, models={"chat": {"reserved": 1}}) as farm:
        await farm.queue("m:1", 150, seconds=0.6, priority=1000)
        for _ in range(3):
            await asyncio.sleep(22)
            assert await latency(farm, "chat:1", 0.07) < 0.08


@on_a_fake_clock
async def test_job_that_only_reserved_sheep_could_run_says_so():
    async with open_farm(models={"chat": {"reserved": 1}}) as farm:
        await asyncio.sleep(5)
        [job] = await farm.queue("m:1")
        await asyncio.sleep(100)
        waiting = farm.flock.waiting(job)
        assert (waiting.reason, waiting.eta) == ("reserved", None)
        assert "cpu-0 holds chat:1" in waiting.detail


@on_a_fake_clock
async def test_priority_wins_over_shares_and_says_so():
    async with open_farm() as farm:
        urgent = await farm.queue("m:1", 150, seconds=0.35, priority=1000, owner="ann")
        [plain] = await farm.queue("m:1", owner="bob")
        await asyncio.sleep(TO_LOAD + 1)
        waiting = farm.flock.waiting(plain)
        assert waiting.reason == "priority" and 140 < waiting.position < 150
        plain = await farm.wait(plain)
        assert plain.started_at >= (await farm.wait(urgent[-1])).finished_at
        waited = job_document(plain)["waited"]
        assert waited["loading"] == pytest.approx(TO_LOAD, abs=0.1)
        assert waited["priority"] == pytest.approx(150 * 0.35, abs=1)


@pytest.mark.parametrize(("versions", "sheep"), [("111", 2), ("123", 1), ("112", 3)])
@on_a_fake_clock
async def test_owners_share_time_by_weight_whatever_their_backlogs_and_jobs(versions, sheep):
    async with open_farm(pool={"sheep": sheep}, auth=tokens(a=1, b=1, c=2)) as farm:
        for owner, version, count, seconds in zip("abc", versions, (500, 70, 450), (1, 2, 0.6), strict=True):
            await farm.queue(f"m:{version}", count, seconds, owner=owner)
        await asyncio.sleep(50)  # The first loads have long least turns, which are then made up for.
        got = await shares(farm, 110)
        assert got == pytest.approx({"a": 0.25, "b": 0.25, "c": 0.5}, rel=0.1)


@pytest.mark.parametrize("version", ["1", "2"])
@on_a_fake_clock
async def test_waiting_job_of_a_lower_priority_costs_its_owner_no_share(version):
    async with open_farm(auth=tokens(a=2, b=1)) as farm:
        for owner in "ab":
            await farm.queue("m:1", 100, 1, owner=owner)
        await farm.queue(f"m:{version}", owner="b", priority=-5)
        await asyncio.sleep(10)
        assert await shares(farm, 60) == pytest.approx({"a": 2 / 3, "b": 1 / 3}, rel=0.1)


@on_a_fake_clock
async def test_weights_hold_between_pinned_and_unpinned_jobs():
    async with open_farm(auth=tokens(a=2, b=1)) as farm:
        await farm.queue("m:1", 100, 1, owner="a", pin=Pin("cpu"))
        await farm.queue("m:1", 100, 1, owner="b")
        await asyncio.sleep(10)
        assert await shares(farm, 60) == pytest.approx({"a": 2 / 3, "b": 1 / 3}, rel=0.1)


@pytest.mark.parametrize("version", ["1", "2"])
@on_a_fake_clock
async def test_idleness_earns_no_credit(version):
    async with open_farm() as farm:
        await farm.run(version)
        await farm.queue("m:1", 200, 0.6, owner="ann")
        await farm.queue(f"m:{version}", 1, 0.6, owner="bob")
        await asyncio.sleep(60)
        await farm.queue(f"m:{version}", 60, 0.6, owner="bob")
        assert await shares(farm, 30) == pytest.approx({"ann": 0.5, "bob": 0.5}, rel=0.15)


@pytest.mark.parametrize("version", ["1", "2"])
@on_a_fake_clock
async def test_groups_items_get_a_tenth_beside_their_owners_single_jobs(version):
    async with open_farm() as farm:
        for number in (version, "1"):
            await farm.run(number, seconds=0.6)
        await asyncio.sleep(10)
        await farm.queue("m:1", 50, 0.6, group="g")
        await farm.queue(f"m:{version}", 250, 0.6)
        await asyncio.sleep(2)
        assert await shares(farm, 120, lambda job: job.group) == pytest.approx(
            {"g": 0.1, None: 0.9}, rel=0.15
        )


@pytest.mark.parametrize("owner", [None, "bob"])
@pytest.mark.parametrize(("capacity", "version"), [(SERIAL, "1"), (SINGLY, "1"), (SERIAL, "2")])
@on_a_fake_clock
async def test_lone_caller_waits_for_an_item_or_two(capacity, version, owner):
    async with open_farm(capacity) as farm:
        farm.delays = {(step, number): 0.002 for step in ("sleep", "wake") for number in "12"}
        for number in "12" + version:
            await farm.run(number, seconds=0.05)
        await farm.queue("m:1", 200, group="g")
        await asyncio.sleep(0.51)
        times = [await latency(farm, f"m:{version}", owner=owner) for _ in range(20)]
        assert max(times) < 0.05 * (2.4 if version == "1" else 3.4)
        assert sum(job.group == "g" for job in farm.ends) > 20


@pytest.mark.parametrize("capacity", [LANES, Capacity(max_in_flight=2)])
@on_a_fake_clock
async def test_runner_with_jobs_in_flight_keeps_room_for_a_single_job(capacity):
    async with open_farm(capacity) as farm:
        await farm.queue("m:1", 40, seconds=30, group="g")
        for owner in (None, "bob", "bob"):
            await asyncio.sleep(12)
            assert await latency(farm, "m:1", owner=owner) < 0.06
        assert len(farm.starts) == 3 + 2 * (capacity.max_in_flight - 1)


@on_a_fake_clock
async def test_canary_wins_a_parking_place_from_versions_that_were_busy_long_ago():
    async with open_farm(pool={"parked": 3}) as farm:
        for version in "456":
            farm.add_version(f"m/{version}")
        for _ in range(15):
            for version in "1234":
                await farm.run(version)
            await asyncio.sleep(60)
        await asyncio.sleep(600)
        farm.events.clear()
        for _ in range(20):
            await farm.run("5")
            await farm.run("6")
        assert sum(event.startswith("load") for event in farm.events) <= 8


@on_a_fake_clock
async def test_nothing_is_planned_while_nothing_changes():
    async with open_farm(pool={"sheep": 4}) as farm:
        for number in range(7, 37):
            farm.add_version(f"m/{number}")
            await farm.queue(f"m:{number}", 2, seconds=1000)
        await asyncio.sleep(65)
        before = farm.flock._dispatcher.plans
        await asyncio.sleep(30)
        assert farm.flock._dispatcher.plans - before <= 3


@on_a_fake_clock
async def test_queued_jobs_know_their_position_and_when_they_start():
    async with open_farm() as farm:
        await farm.run("2", seconds=1)
        await farm.run("1", seconds=1)
        jobs = await farm.queue("m:1", 11, seconds=1)
        [other] = await farm.queue("m:2", seconds=1)
        await asyncio.sleep(0.5)
        now, told = time.time(), {job: farm.flock.waiting(job) for job in [*jobs[1:], other]}
        assert [waiting.position for waiting in told.values()] == [*range(10), 0]
        for job, waiting in told.items():
            assert (await farm.wait(job)).started_at - now == pytest.approx(waiting.eta, abs=0.6)


@pytest.mark.parametrize("capacity", [SERIAL, BATCHES, LANES], ids=["serial", "batches", "lanes"])
@on_a_fake_clock
async def test_eta_soon_follows_jobs_that_have_become_far_slower(capacity):
    async with open_farm(capacity) as farm:
        for job in await farm.queue("m:1", 100, seconds=0.01):
            await farm.wait(job)
        last = (await farm.queue("m:1", 120, seconds=5))[-1]
        await asyncio.sleep(11)
        now, waiting = time.time(), farm.flock.waiting(await farm.ledger.find(last.id))
        assert waiting.eta == pytest.approx((await farm.wait(last)).started_at - now, rel=0.1)


@on_a_fake_clock
async def test_finished_job_says_what_it_waited_for():
    async with open_farm(pool={"parked": 0}) as farm:
        await farm.run("1")
        never_queued = await farm.run("1")
        await farm.queue("m:1", 1, seconds=5)
        _, second, cancelled = await farm.queue("m:2", 3, seconds=3)
        await asyncio.sleep(1)
        assert job_document(second)["waited"] is None
        assert job_document(await farm.ledger.cancel(cancelled.key))["waited"] == pytest.approx(
            {"turn": 1}, abs=0.1
        )
        waited = job_document(await farm.wait(second))["waited"]
        assert waited == pytest.approx({"turn": 5, "loading": TO_LOAD, "busy": 3}, abs=0.1)
        assert job_document(never_queued)["waited"] == {}


@on_a_fake_clock
async def test_wait_for_another_job_is_told_apart_from_the_wait_for_a_sheep():
    async with open_farm() as farm:
        await farm.run("1")
        first, _, _ = await farm.queue("m:1", 3, seconds=4)
        [later] = await farm.queue("m:1", blocked_by=first.key, options=Options(after=first.id))
        waited = job_document(await farm.wait(later))["waited"]
        assert waited == pytest.approx({"dependency": 4, "busy": 8}, abs=0.1)


def test_long_history_of_reasons_loses_no_seconds():
    waits, job = Waits(), Job("key", "id", Target("m", "1"), created_at=0)
    for second in range(1000):
        waits.note(second, {(job.target, job.pin, 0): ("busy", "turn", "turn", "turn")[second % 4]})
    assert json.loads(waits.of([job], 1000)[0]) == {"busy": 250, "turn": 750}
