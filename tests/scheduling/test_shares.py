"""Owners' shares of a pool, where a third kind of work is in the way."""

from collections import Counter

import pytest

from shepherd.jobs import Party, Target
from shepherd.scheduling import Policy, shares
from tests.scheduling.scenes import A2, A, B, C
from tests.scheduling.simulator import Costs, Job, Sheep, Simulation

ANN, BOB, EVE = Party("ann", True), Party("bob", True), Party("eve")


def play(sheep, jobs, until, *, third=5.0, **policy):
    costs = {A: Costs(1, 5), B: Costs(1, 5), C: Costs(1, third)}
    flock = [Sheep(f"gpu-{number}") for number in range(sheep)]
    return Simulation(flock, costs, Policy(**policy), tick=2).run(jobs, until=until)


def bulk(target, party, count=2000, at=0):
    return [Job(target, at, party=party) for _ in range(count)]


def anns_part(jobs, since):
    """Of the time that she and bob have had."""
    used = Counter()
    for job in jobs:
        if job.finished and job.started >= since:
            used[job.party.owner] += job.finished - job.started
    return used["ann"] / (used["ann"] + used["bob"])


def test_urgent_calls_win_no_sheep_for_the_bulk_of_their_version():
    jobs = bulk(A, ANN) + bulk(B, BOB) + [Job(A, at, 1, party=EVE) for at in range(50, 500, 13)]
    simulation = play(4, jobs, until=500)
    assert anns_part(jobs, since=50) == pytest.approx(0.5, abs=0.05)
    assert len(simulation.loads) < 20


def test_group_gets_what_its_owners_single_jobs_leave_of_the_share():
    calls = [Job(C, at * 5.0, party=Party("ann")) for at in range(100)]
    jobs = bulk(A, ANN) + bulk(B, BOB) + calls
    play(8, jobs, until=500)
    assert anns_part(jobs, since=100) == pytest.approx(0.5, abs=0.05)


def test_owner_who_cannot_use_its_share_does_not_upset_the_others(monkeypatch):
    monkeypatch.setattr(shares, "LONGEST_DEBT", 60)
    jobs = bulk(A, ANN) + bulk(B, BOB) + bulk(C, EVE)
    play(4, jobs, until=700, max_concurrency={"c": 1})
    assert anns_part(jobs, since=250) == pytest.approx(0.5, abs=0.05)


def test_newcomer_gets_no_credit_from_a_long_job_that_runs_beside():
    jobs = [Job(C, 0, party=EVE), *bulk(A, ANN), *bulk(B, BOB, at=400)]
    play(4, jobs, until=800, third=1000)
    assert anns_part(jobs, since=400) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("earlier", [0, 1], ids=["new", "back"])
def test_newcomer_gets_no_credit_from_an_owner_whom_a_limit_holds_back(earlier):
    jobs = bulk(C, EVE) + bulk(A, ANN) + bulk(B, BOB, count=20 * earlier) + bulk(B, BOB, at=400)
    play(4, jobs, until=700, max_concurrency={"c": 1})
    assert anns_part(jobs, since=400) == pytest.approx(0.5, abs=0.05)


def test_nor_does_an_owner_who_has_had_all_it_wanted():
    limited = Target("limited", "1")
    jobs = [*bulk(limited, EVE), *bulk(A, ANN), Job(C, 0, party=BOB), *bulk(B, BOB, at=396)]
    costs = {limited: Costs(1, 5), A: Costs(1, 5), B: Costs(1, 5), C: Costs(1, 410)}
    flock = [Sheep(f"gpu-{number}") for number in range(8)]
    Simulation(flock, costs, Policy(max_concurrency={"limited": 1}), tick=2).run(jobs, until=650)
    assert anns_part(jobs, since=400) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("late", ["eve", "fay", "joe"], ids=["caller", "owner of a long job", "newcomer"])
def test_steady_calls_that_wait_only_briefly_earn_little_credit(late):
    """Eve nearly always has a call in the queue, but never enough of them to use her share."""
    calls = [Job(C, at / 2, party=EVE) for at in range(0, 900, 9)]
    jobs = [*bulk(A, ANN), *bulk(B, BOB), *calls, *bulk(C, Party(late, True), at=440)]
    jobs += [Job(A2, 0, party=Party("fay"))] * (late == "fay")
    costs = dict.fromkeys((A, B, C), Costs(10, 5)) | {A2: Costs(10, 440)}
    Simulation([Sheep(f"gpu-{number}") for number in range(7)], costs, tick=2).run(jobs, until=800)
    used = Counter(job.party.owner for job in jobs if job.finished and job.started >= 500)
    assert used[late] / used.total() == pytest.approx(1 / 3, abs=0.05)
