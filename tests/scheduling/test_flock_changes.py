"""Whole stories, played in the simulator."""

import pytest

from shepherd.jobs import Target
from shepherd.scheduling import Policy, Warm
from tests.scheduling.scenes import A2, A, B, C
from tests.scheduling.simulator import TICK, Costs, Job, Sheep, Simulation

COSTS = dict.fromkeys((A, A2, B, C), Costs(load=5, run=1, wake=0.1))


def flock(names, **options):
    return [Sheep(name, **options) for name in names]


def endless(target, **options):
    return [Job(target, 0, **options) for _ in range(400)]


@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize("arriving_for", [0, 0.3, 1, 2])
def test_interleaved_jobs_are_grouped_so_that_each_version_loads_once(arriving_for, window):
    versions = [Target("model", str(number)) for number in range(6)]
    jobs = [Job(versions[index % 6], arriving_for * index / 300) for index in range(300)]
    costs = dict.fromkeys(versions, Costs(load=1.1, run=0.021))
    simulation = Simulation(flock("xy", window=window), costs).run(jobs)
    assert sorted(switch.target for switch in simulation.loads) == versions
    assert max(job.finished for job in jobs) == pytest.approx(3 * (1.1 + 50 * 0.021), abs=0.01)


@pytest.mark.parametrize("priority", [0, 100])
def test_one_job_gets_past_endless_work_within_max_wait(priority):
    lone = Job(B, 10)
    simulation = Simulation(flock("x", window=4), COSTS).run([*endless(A, priority=priority), lone])
    assert 60 + 5 <= lone.wait <= 60 + TICK + 1 + 5
    assert [switch.target for switch in simulation.loads] == [A, B, A]


def test_job_in_hand_finishes_before_the_switch():
    long, urgent = Job(A, 0), Job(B, 10, priority=9)
    Simulation(flock("x"), {**COSTS, A: Costs(load=5, run=300)}).run([long, urgent])
    assert (long.finished, urgent.started) == (305, 310)


def test_overload_becomes_fair_turns_and_not_thrash():
    simulation = Simulation(flock("x"), COSTS, Policy(max_wait=1))
    simulation.run([*endless(A), *endless(B), *endless(C)], until=220)
    assert [switch.target for switch in simulation.loads] == [A, B, C] * 3
    assert [switch.at for switch in simulation.loads] == list(range(0, 220, 26))


def test_pinned_job_runs_while_its_version_is_busy_elsewhere():
    pinned = Job(A, 10, pin=frozenset("y"))
    Simulation(flock("xy"), COSTS).run(
        [*endless(A, pin=frozenset("x")), *endless(B, pin=frozenset("y")), pinned]
    )
    assert pinned.sheep == "y"
    assert pinned.wait <= 60 + TICK + 1 + 5


def test_pinned_job_gets_the_only_place_that_max_concurrency_allows():
    pinned = Job(A2, 10, pin=frozenset("y"))
    Simulation(flock("xy"), COSTS, Policy(max_concurrency={"a": 1})).run([*endless(A), pinned])
    assert pinned.wait <= 60 + TICK + 1 + 5


def test_deep_backlog_spreads_over_the_flock():
    jobs = endless(A)
    simulation = Simulation(flock("wxyz"), COSTS).run(jobs)
    assert len(simulation.loads) == 4
    assert max(job.finished for job in jobs) < 400 / 4 + 2 * 5 + 1


def test_swapping_back_to_a_parked_runner_costs_one_wake():
    jobs = [Job((A, B)[index % 2], 10 * index) for index in range(6)]
    Simulation(flock("x", parking=1), COSTS).run(jobs)
    assert [job.wait for job in jobs] == pytest.approx([5, 5, 0.1, 0.1, 0.1, 0.1])


def test_min_warm_comes_back_once_and_background_work_leaves_it_alone():
    policy = Policy(warm=(Warm(A, frozenset("x"), 1), Warm(A2, frozenset("x"), 1)))
    jobs = [*(Job(B, 10 + 3 * index) for index in range(10)), Job(C, 20, priority=-1)]
    simulation = Simulation(flock("x"), COSTS, policy).run(jobs, until=200)
    assert [switch.target for switch in simulation.loads] == [A, B, A]
