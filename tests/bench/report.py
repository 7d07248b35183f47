"""Results, for people and as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from tests.bench.machine import Machine
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run


def show_header(machine: Machine, run: Run) -> None:
    print(f"Machine: {machine.cores} cores of {machine.processor}, {machine.memory_gib:.1f} GiB")
    print(f"System:  {machine.system}, Python {machine.python}, load average {machine.load:.1f}")
    print(f"Disk:    {machine.filesystem}, {machine.fsync_ms:.2f} ms for an fsync")
    print(f"Rounds:  {run.rounds}" + (" (quick: do not quote these figures)" if run.quick else ""))


def show(outcome: Outcome) -> None:
    for figure in outcome.figures:
        line = f"  {figure.name:44}{number(figure.median):>9} {figure.unit:9}"
        if len(figure.samples) > 1:
            line += f"({number(min(figure.samples))} to {number(max(figure.samples))})"
        print(line.rstrip())
    for target in outcome.targets:
        print(f"  {_verdict(target)}")
    if outcome.skipped:
        print(f"  Skipped. {outcome.skipped}")
    if outcome.failure:
        print(f"  FAILED. {outcome.failure}")
    print(f"  ({outcome.seconds:.0f} s)", flush=True)


def show_summary(outcomes: Mapping[str, Outcome], path: Path) -> None:
    due = [(name, each) for name, outcome in outcomes.items() for each in outcome.targets if not each.beyond]
    print(f"\n{sum(target.met for _, target in due)} of {len(due)} targets met. Every sample is in {path}")
    for name, target in due:
        if not target.met:
            print(f"  {_verdict(target)}  ({name})")
    for name, outcome in outcomes.items():
        if outcome.failure or outcome.skipped:
            print(f"  {'FAILED' if outcome.failure else 'skipped':8}{name}")
    print(f"It took {sum(outcome.seconds for outcome in outcomes.values()) / 60:.1f} minutes.")


def save(path: Path, machine: Machine, run: Run, outcomes: Mapping[str, Outcome]) -> None:
    workloads = {
        name: asdict(outcome)
        | {
            "figures": [asdict(figure) | {"median": figure.median} for figure in outcome.figures],
            "targets": [_target_document(target) for target in outcome.targets],
        }
        for name, outcome in outcomes.items()
    }
    document = {"machine": asdict(machine), **asdict(run), "workloads": workloads}
    path.write_text(json.dumps(document, indent=2) + "\n")


def _target_document(target: Target) -> dict:
    names = {"ours": target.ours.name, "reference": target.reference.name}
    return asdict(target) | names | {"ratio": target.ratio, "met": target.met}


def _verdict(target: Target) -> str:
    word = "met" if target.met else "not yet" if target.beyond else "MISSED"
    return (
        f"{word:8}{_quote(target.ours)} / {_quote(target.reference)} = {number(target.ratio)}x; "
        f"{'goal beyond' if target.beyond else 'target'} {target.relation} {target.bound:g}x"
    )


def _quote(figure: Figure) -> str:
    return f"{figure.name} ({number(figure.median)} {figure.unit})"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"
