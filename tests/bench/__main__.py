"""The command line: run the chosen workloads, print their results, and keep them as JSON."""

import signal
import sys
import time
import traceback
from dataclasses import replace
from datetime import UTC, datetime

import click
import pytest

from tests.bench import machine, report
from tests.bench.outcome import Outcome
from tests.bench.run import HOME, BenchError, Run, scratch
from tests.bench.workloads import WORKLOADS, Workload

DEADLINE = 1200
"""Seconds for one workload, so that one that hangs does not keep the others from running."""


class _Overdue(SystemExit):
    """Not an `Exception`, so that neither a library nor the event loop takes it for its own."""


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rounds", type=click.IntRange(1), help="Take medians of this many.  [default: 5, or 1]")
@click.option("--quick", is_flag=True, help="One small round, to see that it works. The figures mean little.")
def main(names: tuple[str, ...], rounds: int | None, quick: bool) -> None:
    """Run the named workloads, or all.

    A wrong answer or a missing program fails that workload, and gives exit code 1. A missed target does not.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that every server is stopped.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGALRM, _give_up)

    run = Run(rounds or (1 if quick else 5), quick)
    with scratch() as folder:
        facts = machine.describe(folder)
    report.show_header(facts, run)
    path = HOME / f"{'quick' if quick else 'results'}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json"
    outcomes = {}
    for name in names or WORKLOADS:
        print(f"\n{name}: {WORKLOADS[name].summary}", flush=True)
        start = time.monotonic()
        outcome = _attempt(WORKLOADS[name], run)
        outcomes[name] = replace(outcome, summary=WORKLOADS[name].summary, seconds=time.monotonic() - start)
        report.show(outcomes[name])
        report.save(path, facts, run, outcomes)
    report.show_summary(outcomes, path)
    sys.exit(any(outcome.failure for outcome in outcomes.values()))


def _attempt(workload: Workload, run: Run) -> Outcome:
    """Whatever goes wrong in one workload costs only its own figures."""
    signal.alarm(DEADLINE)
    try:
        for require in workload.needs:
            require()
        return workload.measure(run)
    except (BenchError, _Overdue, pytest.skip.Exception, pytest.fail.Exception) as error:
        return Outcome(failure=str(error))  # The last two are how the fixtures say that something is missing.
    except Exception:  # noqa: BLE001
        return Outcome(failure=traceback.format_exc())
    finally:
        signal.alarm(0)


def _give_up(*_: object) -> None:
    raise _Overdue(f"It did not end within {DEADLINE} s.")


if __name__ == "__main__":
    main(prog_name="python -m tests.bench")
