"""Usage adds up to the time that the sheep really worked, whatever became of the jobs."""

import asyncio
import json
import time

import pytest

from shepherd.jobs import State
from shepherd.sheep.token_counts import count_tokens
from tests.core.farm import BATCHES, LANES, SERIAL, on_a_fake_clock, open_farm


async def totals(farm, *by):
    await asyncio.sleep(0.1)
    return await farm.ledger.usage(0, time.time() + 1, by or ["model"], None, None, 100)


def seconds(expected):
    return pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize(("capacity", "each"), [(SERIAL, 4), (BATCHES, 1), (LANES, 1)])
@on_a_fake_clock
async def test_jobs_that_run_together_divide_the_time(capacity, each):
    async with open_farm(capacity) as farm:
        jobs = [await farm.submit(seconds=4) for _ in range(4)]
        assert [(await farm.wait(job)).sheep_seconds for job in jobs] == [seconds(each)] * 4
        (total,) = await totals(farm)
        assert (total.model, total.jobs, total.sheep_seconds) == ("m", 4, seconds(4 * each))


@on_a_fake_clock
async def test_a_job_in_flight_pays_alone_once_its_company_has_left():
    async with open_farm(LANES) as farm:
        jobs = [await farm.submit(seconds=length) for length in (2, 30)]
        assert [(await farm.wait(job)).sheep_seconds for job in jobs] == [seconds(1), seconds(29)]
        assert (await totals(farm))[0].sheep_seconds == seconds(30)


@on_a_fake_clock
async def test_every_run_of_a_job_that_crashes_counts():
    async with open_farm() as farm:
        job = await farm.run(seconds=7, crash=True)
        (total,) = await totals(farm)
        assert (job.attempts, job.sheep_seconds) == (3, seconds(21))
        assert (total.jobs, total.sheep_seconds) == (1, seconds(21))


@on_a_fake_clock
async def test_a_job_that_times_out_counts_until_its_runner_lets_go():
    async with open_farm() as farm:
        job = await farm.run(timeout=3, seconds=5, deaf=True)
        await asyncio.sleep(10)
        (total,) = await totals(farm)
        assert (job.sheep_seconds, total.jobs, total.sheep_seconds) == (seconds(3), 1, seconds(5))


@on_a_fake_clock
async def test_a_cancelled_job_counts_only_if_it_ran():
    async with open_farm() as farm:
        await farm.run(seconds=1)
        jobs = [await farm.submit(seconds=100) for _ in range(2)]
        await asyncio.sleep(25)
        for job in reversed(jobs):
            await farm.ledger.cancel(job.key)
        (total,) = await totals(farm)
        jobs = [await farm.ledger.find(job.id) for job in jobs]
        assert [(job.state, job.sheep_seconds) for job in jobs] == [
            (State.CANCELLED, seconds(25)),
            (State.CANCELLED, 0),
        ]
        assert (total.jobs, total.sheep_seconds) == (2, seconds(26))


@on_a_fake_clock
async def test_a_long_job_is_counted_while_it_runs_and_in_the_hours_that_it_takes():
    async with open_farm() as farm:
        await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        loop.now += (3600 - 30 - time.time()) % 3600
        job = await farm.submit(seconds=60)
        await asyncio.sleep(29)
        (so_far,) = await totals(farm)
        assert so_far.jobs == 0 and 17 <= so_far.sheep_seconds <= 27
        await farm.wait(job)
        first, second = await totals(farm, "hour")
        assert (second.hour - first.hour, first.jobs, second.jobs) == (3600, 0, 1)
        assert first.sheep_seconds + second.sheep_seconds == seconds(60)


def events(*values):
    return b"".join(b"data: %s\n\n" % json.dumps(value).encode() for value in values)


@pytest.mark.parametrize(
    ("body", "counts"),
    [
        (b'{"usage": {"prompt_tokens": 7, "completion_tokens": 3, "details": {"a": 1}}}', (7, 3)),
        (events({"usage": None}, {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}), (7, 3)),
        (events(*({"usage": {"prompt_tokens": 7, "completion_tokens": n}} for n in (1, 2, 3))), (7, 3)),
        (
            events(
                {"message": {"usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 1}}},
                {"usage": {"output_tokens": 3}},
            ),
            (7, 3),
        ),
        (events({"timings": {"cache_n": 5, "prompt_n": 2, "predicted_n": 3}}), (7, 3)),
        (b'{"done":true,"prompt_eval_count":7,"eval_count":3}\n', (7, 3)),
        (json.dumps({"content": '{"usage": {"prompt_tokens": 99}}'}).encode(), (0, 0)),
        (b'{"usage": {"prompt_tokens": -1, "completion_tokens": 1e400, "input_tokens": true}}', (0, 0)),
        (b'\xff"usage": {"prompt_tokens": 7', (0, 0)),
        (b'"usage":' + b'{"usage":' * 5000, (0, 0)),
    ],
    ids=range(10),
)
def test_tokens_are_read_as_servers_report_them(body, counts):
    assert count_tokens(body) == counts
