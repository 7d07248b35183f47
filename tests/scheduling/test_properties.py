"""What holds for any traffic, checked on seeded random flocks with pins, priorities, limits and parking."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from shepherd.jobs import Party, Target
from shepherd.scheduling import Outlook, Policy, SheepState, Warm, plan
from tests.scheduling.simulator import TICK, Costs, Job, Sheep, Simulation

pytestmark = pytest.mark.parametrize("seed", [*range(23), 99])

LONGEST_LOAD, LONGEST_RUN = 2.0, 1.5
TARGETS = [Target(model, version) for model in "abc" for version in "12"]


def random_flock(rng, planner=None, watch=lambda simulation: None) -> Simulation:
    names = [f"gpu-{index}" for index in range(rng.randint(1, 4))]
    flock = [Sheep(name, parking=rng.randint(0, 2), window=rng.choice([1, 3])) for name in names]
    costs = {}
    for target in TARGETS:
        load = rng.uniform(0.5, LONGEST_LOAD)
        costs[target] = Costs(load, run=rng.uniform(0.3, LONGEST_RUN), wake=load / 10)
    policy = Policy(
        max_wait=rng.choice([2, 10]),
        max_concurrency={model: rng.randint(1, 2) for model in rng.sample("abc", 2)},
        warm=tuple(Warm(target, frozenset(names), 1) for target in rng.sample(TARGETS, rng.randint(0, 2))),
    )
    return Simulation(flock, costs, policy, planner, watch)


def random_jobs(rng, names) -> list[Job]:
    jobs = []
    for _ in range(rng.randint(5, 14)):
        target, at, priority = rng.choice(TARGETS), rng.uniform(0, 60), rng.choice([-1, 0, 0, 0, 1, 5])
        pin = frozenset([rng.choice(names)]) if rng.random() < 0.3 else None
        pause = rng.choice([0, 0, 1])
        jobs += [Job(target, at + index * pause, priority, pin) for index in range(rng.choice([1, 5, 30]))]
    return jobs


def play(seed, **options) -> tuple[Simulation, list[Job]]:
    rng = random.Random(seed)
    simulation = random_flock(rng, **options)
    jobs = random_jobs(rng, list(simulation.flock))
    return simulation.run(jobs, until=400), jobs


def test_no_version_starves(seed):
    """Bound: `max_wait`, then one least turn, job in hand and load for each queue that can be ahead."""
    simulation, jobs = play(seed)
    foreground = [job for job in jobs if job.priority >= 0]
    assert all(job.finished for job in foreground)
    queues = {(job.target, job.pin) for job in foreground}
    bound = simulation.policy.max_wait + (len(queues) + 1) * (5 * LONGEST_LOAD + LONGEST_RUN + TICK)
    for job in foreground:
        turns = [
            other.started
            for other in jobs
            if other.target == job.target
            and other.started
            and job.arrived <= other.started <= job.started
            and (job.pin is None or other.sheep in job.pin)
        ]
        moments = sorted([job.arrived, *turns])
        assert max(later - earlier for earlier, later in itertools.pairwise(moments)) <= bound


def test_no_pin_or_limit_is_exceeded(seed):
    def within_limits(simulation):
        held = Counter(sheep.target.model for sheep in simulation.flock.values() if sheep.target)
        assert all(held[model] <= limit for model, limit in simulation.policy.max_concurrency.items())

    _, jobs = play(seed, watch=within_limits)
    assert all(job.sheep in job.pin for job in jobs if job.pin and job.sheep)


def test_no_sheep_is_taken_from_its_work_without_cause(seed):
    """An idle sheep stays with its queue, and a foreground turn lasts four times its switch."""

    def checked(now, demand, flock, profiles, policy):
        assignments = plan(now, demand, flock, profiles, policy)
        named = {assignment.sheep for assignment in assignments}
        for sheep in (sheep for sheep in flock if sheep.id in named):
            if sheep.state is SheepState.IDLE:
                assert not [each for each in demand if each.target == sheep.target and sheep.id in each.sheep]
            elif sheep.state is SheepState.BUSY and sheep.priority >= 0:
                assert now >= sheep.since + 4 * sheep.took
        return assignments

    play(seed, planner=checked)


def test_plan_stands_when_it_is_asked_again_and_every_wait_has_a_reason(seed):
    def checked(now, demand, flock, profiles, policy):
        assignments = plan(now, demand, flock, profiles, policy)
        if assignments:
            orders = {assignment.sheep: assignment.target for assignment in assignments}
            told = [
                replace(sheep, next=orders.get(sheep.id)) if sheep.state is SheepState.BUSY else sheep
                for sheep in flock
            ]
            assert set(plan(now, demand[::-1], told[::-1], profiles, policy)) == set(assignments)
            for wanted in demand:
                waiting = Outlook(now, demand, flock, profiles, policy).explain(wanted, wanted.priority)
                assert "gpu-" in waiting.detail
        return assignments

    play(seed, planner=checked)


def test_overload_spends_at_most_a_fifth_of_the_time_on_switching(seed):
    rng = random.Random(seed)
    simulation, seconds = random_flock(rng), 100
    jobs = [Job(target, 0, priority) for target in TARGETS for priority in [rng.randint(0, 2)] * 1400]
    simulation.run(jobs, until=seconds)
    for name in simulation.flock:
        completed = [switch.seconds for switch in simulation.switches if switch.sheep == name][:-1]
        assert sum(completed) <= seconds / 5


def test_plan_holds_for_as_long_as_it_says(seed):
    """So nothing is missed by not planning again until then."""

    def checked(now, demand, flock, profiles, policy):
        outlook = Outlook(now, demand, flock, profiles, policy)
        if not outlook.assignments and outlook.valid_until > now + TICK:
            assert plan(min(outlook.valid_until - 0.01, now + 10), demand, flock, profiles, policy) == []
        return outlook.assignments

    play(seed, planner=checked)


def test_no_version_keeps_a_second_sheep_for_long_from_one_that_has_none(seed):
    rng = random.Random(seed)
    flock = [Sheep(f"gpu-{index}", parking=rng.randint(0, 2)) for index in range(rng.randint(2, 4))]
    costs = {
        target: Costs(rng.uniform(0.5, LONGEST_LOAD), rng.uniform(0.3, LONGEST_RUN)) for target in TARGETS
    }
    calls = [Job(target, rng.uniform(0, 20)) for target in TARGETS[1 : len(flock)]]
    Simulation(flock, costs).run([*(Job(TARGETS[0], 0) for _ in range(500)), *calls], until=50)
    assert max(job.wait for job in calls) <= 6 * LONGEST_LOAD + LONGEST_RUN + TICK


def test_reserved_sheep_is_never_without_its_version_once_it_has_it(seed):
    rng, target, held = random.Random(seed), TARGETS[0], []

    def watch(simulation):
        held.append(any(sheep.target == target for sheep in simulation.flock.values()))

    simulation = random_flock(rng, watch=watch)
    names = frozenset(simulation.flock)
    simulation.policy = Policy(simulation.policy.max_wait, warm=(Warm(target, names, 1, reserved=1),))
    jobs = [job for job in random_jobs(rng, sorted(names)) if not job.pin and job.target != TARGETS[1]]
    simulation.run(jobs, until=200)
    assert all(held)


def test_owners_get_their_due_of_any_flock_on_any_versions(seed):
    rng, seconds = random.Random(seed), 400
    flock = [Sheep(f"gpu-{index}", parking=2) for index in range(rng.randint(1, 3))]
    costs = {target: Costs(0.2, rng.uniform(1, 2), wake=0.05) for target in TARGETS}
    weights = {owner: rng.randint(1, 3) for owner in ["ann", "bob", "eve"][: rng.randint(2, 3)]}
    jobs = [
        Job(target, 0, party=Party(owner))
        for owner in weights
        for target in rng.sample(TARGETS[:3], rng.randint(1, 2))
        for _ in range(seconds)
    ]
    simulation = Simulation(flock, costs, weights=weights, tick=1).run(jobs, until=seconds / len(flock))
    used = Counter()
    for job in filter(lambda job: job.finished, jobs):
        used[job.party.owner] += job.finished - job.started
    for owner, weight in weights.items():
        assert used[owner] / used.total() == pytest.approx(weight / sum(weights.values()), rel=0.1)
    assert sum(switch.seconds for switch in simulation.switches) < 0.05 * seconds
