"""Skewed traffic: how long jobs wait when 50 versions of very unequal popularity share 8 simulated sheep.

Popularity follows Zipf's law. Bursts of jobs arrive at random, and fill `MODEL_SHARE` of the flock's time.
The baseline never parks; `parked_N` is the real planner with `parked: N`.
"""

import math
import random
import statistics
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from shepherd.jobs import Target
from shepherd.scheduling import Assignment, SheepState, plan
from tests.scheduling.simulator import Costs, Job, Sheep, Simulation

SHEEP, VERSIONS, SECONDS = 8, 50, 4 * 3600
ZIPF, LARGEST_BURST, MODEL_SHARE = 1.1, 40, 0.4
SEEDS = range(1, 11)
POLICIES = {"baseline": (None, 0), "parked_0": (plan, 0), "parked_2": (plan, 2)}
"""The planner, and how many runners a sheep may park."""
TARGETS = {"parked_0": 0.9, "parked_2": 0.5}
"""The most that the mean wait may be, as a share of the baseline's."""


def workload(seed: int, seconds: float = SECONDS) -> tuple[dict[Target, Costs], list[Job]]:
    rng = random.Random(seed)
    costs = {}
    for rank in range(1, VERSIONS + 1):
        load = rng.uniform(5, 60)
        run = math.exp(rng.uniform(math.log(0.1), math.log(2)))
        costs[Target(f"model-{rank}", "1")] = Costs(load=load, run=run, wake=load / 20)
    targets, popularity = list(costs), [rank**-ZIPF for rank in range(1, VERSIONS + 1)]
    mean_job = statistics.fmean([cost.run for cost in costs.values()], popularity)
    bursts_per_second = MODEL_SHARE * SHEEP / (mean_job * (1 + LARGEST_BURST) / 2)
    jobs, now = [], 0.0
    while (now := now + rng.expovariate(bursts_per_second)) < seconds:
        [target] = rng.choices(targets, popularity)
        jobs += [Job(target, now) for _ in range(rng.randint(1, LARGEST_BURST))]
    return costs, jobs


def baseline(costs: Mapping[Target, Costs], now, demand, flock, profiles, policy) -> list[Assignment]:
    """Give the longest-idle sheep to the longest-waiting version that lacks one or has a deep backlog.

    Unlike the real policy, it is told the true load and job times.
    """
    free = [sheep for sheep in flock if sheep.state in (SheepState.EMPTY, SheepState.IDLE)]
    holding = {sheep.id: sheep.target for sheep in flock}

    def needs_a_sheep(wanted) -> bool:
        cost, count = costs[wanted.target], list(holding.values()).count(wanted.target)
        return count == 0 or wanted.queued * cost.run / count > 2 * cost.load

    assignments = []
    for sheep in sorted(free, key=lambda sheep: sheep.idle_since):
        if wanted := min(filter(needs_a_sheep, demand), key=lambda each: each.oldest, default=None):
            holding[sheep.id] = wanted.target
            assignments.append(Assignment(sheep.id, wanted.target))
    return assignments


def simulate(seed: int, planner: Callable | None, parked: int, seconds: float = SECONDS) -> dict[str, float]:
    """Run one seed until its last job is done. With no planner, run the baseline."""
    costs, jobs = workload(seed, seconds)
    flock = [Sheep(f"gpu-{index}", parking=parked) for index in range(SHEEP)]
    if planner:
        simulation = Simulation(flock, costs).run(jobs)
    else:  # Nothing that the baseline decides depends on the clock.
        simulation = Simulation(flock, costs, planner=partial(baseline, costs), tick=math.inf).run(jobs)
    waits = [job.wait for job in jobs]
    return {
        "mean_wait": statistics.fmean(waits),
        "p99_wait": statistics.quantiles(waits, n=100)[-1],
        "loads": len(simulation.loads),
    }


def estimates(seed: int, seconds: float) -> list[float]:
    """For each job that has to queue: its real wait, divided by the `eta` that it is told on arrival."""
    costs, jobs = workload(seed, seconds)
    told: dict[Job, float | None] = {}

    def ask(simulation: Simulation) -> None:
        for wanted in simulation.queue.demand():
            for line in simulation.queue.lines(wanted):
                for position, job in enumerate(line if line[-1] not in told else ()):
                    if job not in told:
                        told[job] = simulation.outlook.eta(wanted, position, simulation.now)

    Simulation([Sheep(f"gpu-{index}", parking=2) for index in range(SHEEP)], costs, watch=ask).run(jobs)
    return [job.wait / eta if eta else math.inf for job, eta in told.items()]


def measure(seeds: Iterable[int] = SEEDS) -> dict[str, dict[str, float]]:
    """Waits are seconds from a job's arrival to its start. Each figure is the mean over the seeds."""
    seeds = list(seeds)
    figures = {}
    for name, (planner, parked) in POLICIES.items():
        runs = [simulate(seed, planner, parked) for seed in seeds]
        row = figures[name] = {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
        row["mean_ratio"] = row["mean_wait"] / figures["baseline"]["mean_wait"]
        row["p99_ratio"] = row["p99_wait"] / figures["baseline"]["p99_wait"]
    return figures


def main() -> None:
    print(f"{'':10}{'mean wait':>18}{'p99 wait':>18}{'loads':>8}")
    for name, row in measure().items():
        line = (
            f"{name:10}{row['mean_wait']:8.1f} s ({row['mean_ratio']:.2f}x)"
            f"{row['p99_wait']:8.1f} s ({row['p99_ratio']:.2f}x){row['loads']:8.0f}"
        )
        if name in TARGETS:
            met = row["mean_ratio"] <= TARGETS[name] and row["p99_ratio"] <= 1
            line += f"  {'meets' if met else 'MISSES'} {TARGETS[name]}x with p99 no worse"
        print(line)


if __name__ == "__main__":
    main()
