"""The simulator's figures, held to their targets.

A seed takes most of a minute and always ends the same, so there are no rounds: simulations run on every
core, and their figures are kept until the scheduler, the simulator or the workload changes.
"""

import gc
import hashlib
import inspect
import json
import multiprocessing
import statistics
import sys
from pathlib import Path

from shepherd import jobs
from tests.bench import skewed
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import HOME, Run

FEW_SECONDS = 600
Rows = dict[str, dict[str, float]]


def skewed_traffic(run: Run) -> Outcome:
    seeds = _simulate(skewed.SEEDS[:1], FEW_SECONDS) if run.quick else _simulate(skewed.SEEDS, skewed.SECONDS)
    mean, p99 = _average(seeds, "mean"), _average(seeds, "p99")
    targets = [Target(mean[name], mean["baseline"], "<=", bound) for name, bound in skewed.TARGETS.items()]
    targets += [Target(p99[name], p99["baseline"], "<=", 1) for name in skewed.TARGETS]
    return Outcome([*mean.values(), *p99.values()], targets)


def estimates(run: Run) -> Outcome:
    """A job that is told no `eta` counts as a miss."""
    seeds, seconds = (skewed.SEEDS[:1], FEW_SECONDS * 3) if run.quick else (skewed.SEEDS[:3], 3600)
    ratios = [ratio for seed in seeds for ratio in skewed.estimates(seed, seconds)]
    close = Figure("within 1.5x", "%", [100 * statistics.fmean(1 / 1.5 <= ratio <= 1.5 for ratio in ratios)])
    middle = Figure("real wait / eta, median", "x", [statistics.median(ratios)])
    return Outcome([close, middle], [Target(close, Figure("all", "%", [100]), ">=", 0.5)])


def _average(seeds: list[Rows], kind: str) -> dict[str, Figure]:
    return {
        name: Figure(f"{name} {kind} wait", "s", [statistics.fmean(s[name][f"{kind}_wait"] for s in seeds)])
        for name in seeds[0]
    }


def _simulate(seeds: range, seconds: int) -> list[Rows]:
    folder = HOME / "skewed" / f"{_fingerprint()}-{seconds}"
    folder.mkdir(parents=True, exist_ok=True)
    # The baseline is the quickest. With it last, no core waits long for another at the end.
    paths = {
        (seed, name): folder / f"{seed}-{name}.json" for name in reversed(skewed.POLICIES) for seed in seeds
    }
    missing = [(*case, seconds, path) for case, path in paths.items() if not path.exists()]
    print(f"  Simulations: {len(missing)} to run, {len(paths) - len(missing)} kept from before", flush=True)
    if missing:
        # A simulation makes many objects and few cycles, so each gets a process that never collects.
        with multiprocessing.Pool(initializer=gc.disable, maxtasksperchild=1) as pool:
            pool.starmap(_simulate_one, missing, chunksize=1)
    return [{name: json.loads(paths[seed, name].read_text()) for name in skewed.POLICIES} for seed in seeds]


def _simulate_one(seed: int, name: str, seconds: int, path: Path) -> None:
    path.write_text(json.dumps(skewed.simulate(seed, *skewed.POLICIES[name], seconds)))


def _fingerprint() -> str:
    """A digest of Python's version, the workload, the simulator, the scheduler and the type that it sorts."""
    digest = hashlib.sha256((sys.version + inspect.getsource(jobs.Target)).encode())
    for name in sorted(sys.modules):
        if name.startswith(("shepherd.scheduling", "tests.scheduling.", skewed.__name__)):
            digest.update(Path(sys.modules[name].__file__).read_bytes())
    return digest.hexdigest()[:16]
