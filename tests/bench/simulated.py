"""The simulator's figures, held to their targets.

A seed takes about a minute and always ends the same, so there are no rounds: seeds run side by side, and
each one's figures are kept until the code that made them changes.
"""

import hashlib
import json
import multiprocessing
import statistics
import sys
from pathlib import Path

from tests.bench import skewed
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import HOME, Run

Rows = dict[str, dict[str, float]]


def skewed_traffic(run: Run) -> Outcome:
    seeds = _simulate(skewed.SEEDS[:1] if run.quick else skewed.SEEDS)
    mean, p99 = _average(seeds, "mean"), _average(seeds, "p99")
    targets = [Target(mean[name], mean["baseline"], "<=", bound) for name, bound in skewed.TARGETS.items()]
    targets += [Target(p99[name], p99["baseline"], "<=", 1) for name in skewed.TARGETS]
    return Outcome([*mean.values(), *p99.values()], targets)


def _average(seeds: list[Rows], kind: str) -> dict[str, Figure]:
    return {
        name: Figure(f"{name} {kind} wait", "s", [statistics.fmean(s[name][f"{kind}_wait"] for s in seeds)])
        for name in seeds[0]
    }


def _simulate(seeds: range) -> list[Rows]:
    folder = HOME / "skewed" / _fingerprint()
    folder.mkdir(parents=True, exist_ok=True)
    paths = {seed: folder / f"{seed}.json" for seed in seeds}
    missing = [seed for seed in seeds if not paths[seed].exists()]
    print(f"  Seeds: {len(missing)} to simulate, {len(seeds) - len(missing)} kept from before", flush=True)
    if missing:
        with multiprocessing.Pool(min(len(missing), multiprocessing.cpu_count())) as pool:
            for seed, rows in zip(missing, pool.imap(skewed.measure, [[s] for s in missing]), strict=True):
                paths[seed].write_text(json.dumps(rows))
    return [json.loads(path.read_text()) for path in paths.values()]


def _fingerprint() -> str:
    """A digest of Python's version, the workload, the simulator, and all of Shepherd that is imported."""
    digest = hashlib.sha256(sys.version.encode())
    for name in sorted(sys.modules):
        if name.startswith(("shepherd.", "tests.scheduling.", skewed.__name__)):
            digest.update(Path(sys.modules[name].__file__).read_bytes())
    return digest.hexdigest()[:16]
