"""The simulator's figures, held to their targets. They are the same in every run, so there are no rounds."""

from tests.bench import skewed
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run


def skewed_traffic(run: Run) -> Outcome:
    rows = skewed.measure(skewed.SEEDS[:1] if run.quick else skewed.SEEDS)
    mean = {name: Figure(f"{name} mean wait", "s", [row["mean_wait"]]) for name, row in rows.items()}
    p99 = {name: Figure(f"{name} p99 wait", "s", [row["p99_wait"]]) for name, row in rows.items()}
    targets = [Target(mean[name], mean["baseline"], "<=", bound) for name, bound in skewed.TARGETS.items()]
    targets += [Target(p99[name], p99["baseline"], "<=", 1) for name in skewed.TARGETS]
    return Outcome([*mean.values(), *p99.values()], targets)
