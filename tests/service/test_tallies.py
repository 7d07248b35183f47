"""Finished jobs are counted by model and by step, in bounded memory."""

import json

import pytest

from shepherd.jobs import Job, State, Target
from shepherd.service.activity import MOST_MODELS, STEPS, Tallies, Tally, quantile

NOON = 1_800_000_000.0


def job(ended, waited=0.0, ran=1.0, state=State.DONE, model="m"):
    times = {"created_at": ended - ran - waited, "started_at": ended - ran, "finished_at": ended}
    return Job("key", "id", Target(model, "1"), state=state, **times)


def counted(jobs):
    tallies = Tallies()
    for each in jobs:
        tallies.count([each])
    return tallies


def total(tallies, window, now):
    result = Tally()
    for _, models in tallies.recent(window, now):
        result.add(Tally.decode(json.loads(json.dumps(models["m"].encode()))))
    return result


def test_percentiles_are_within_three_percent_or_so():
    tally = total(counted(job(NOON + n / 50, waited=n, ran=0.02) for n in range(1, 1001)), 60, NOON + 30)
    assert tally.done == 1000
    assert [quantile(tally.latency, share) for share in (0.5, 0.99)] == pytest.approx([500, 990], rel=0.035)
    assert quantile(tally.run, 0.5) == pytest.approx(0.02, rel=0.035)


def test_only_done_jobs_have_a_latency_and_cancelled_ones_are_not_failures():
    tally = total(counted(job(NOON, state=state) for state in (State.FAILED, State.CANCELLED)), 60, NOON)
    assert (tally.done, tally.failed, quantile(tally.latency, 0.5)) == (0, 1, None)


def test_a_clock_that_steps_back_does_no_harm():
    tallies = counted([job(NOON), job(NOON - 500, ran=-3), job(NOON + 1, ran=0)])
    assert (total(tallies, 60, NOON + 1).done, total(tallies, 900, NOON + 1).done) == (2, 3)


def test_each_window_holds_its_own_span_and_no_more():
    tallies = counted(job(NOON + second) for second in range(0, 7200, 2))
    assert [total(tallies, window, NOON + 7199).done for window in (60, 300, 3600)] == [30, 150, 1800]
    assert len(tallies.recent(60, 0)) == STEPS
    assert total(tallies, 3600, NOON + 11_000).done == 0


def test_made_up_model_names_cannot_fill_memory():
    [(_, models)] = counted(job(NOON, model=f"m{n}") for n in range(1000)).recent(60, NOON)
    assert len(models) == MOST_MODELS
