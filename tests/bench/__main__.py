"""The command line: run the chosen workloads, print their results, and keep them as JSON."""

import signal
import sys
from datetime import UTC, datetime

import click

from tests.bench import machine, report
from tests.bench.run import HOME, Run, scratch
from tests.bench.workloads import WORKLOADS


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", type=click.IntRange(1), help="Take medians of this many.  [default: 5, or 1]")
@click.option("--quick", is_flag=True, help="One short round, to see that it works. The figures mean little.")
def main(names: tuple[str, ...], rounds: int | None, quick: bool) -> None:
    """Run the named workloads, or all. A wrong answer gives exit code 1; a missed target does not."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that every server is stopped.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    chosen = {name: WORKLOADS[name] for name in names or WORKLOADS}
    for workload in chosen.values():
        for require in workload.needs:
            require()

    run = Run(rounds or (1 if quick else 5), quick)
    with scratch() as folder:
        facts = machine.describe(folder)
    report.show_header(facts, run)
    path = HOME / f"results-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json"
    outcomes = {}
    for name, workload in chosen.items():
        print(f"\n{name}: {workload.summary}", flush=True)
        outcomes[name] = workload.measure(run)
        report.show(outcomes[name])
        report.save(path, facts, run, outcomes)
    report.show_summary(outcomes, path)


if __name__ == "__main__":
    main(prog_name="python -m tests.bench")
