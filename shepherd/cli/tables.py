"""Columns that read well in a terminal, and that `grep` and `awk` can take apart."""

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import click

from shepherd.cli.terminal import coloured, one_line, span
from shepherd.client.records import WaitingInfo

_COLOURS = {
    **dict.fromkeys(["done", "live", "idle"], "green"),
    **dict.fromkeys(["running", "busy"], "cyan"),
    **dict.fromkeys(["queued", "loading", "stopping"], "yellow"),
    **dict.fromkeys(["failed", "withdrawn"], "red"),
    **dict.fromkeys(["cancelled", "draining", "drained", "rolled_back"], "magenta"),
}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column that is empty in every row is left out. The one headed STATE is coloured."""
    cells = [["" if value is None else one_line(str(value)) for value in row] for row in rows]
    shown = [column for column in range(len(headings)) if any(row[column] for row in cells)]
    widths = {column: max(len(row[column]) for row in (headings, *cells)) for column in shown}
    for row in (headings, *cells):
        parts = []
        for column in shown:
            text = (row[column] or "-").ljust(widths[column] if column != shown[-1] else 0)
            colour = _COLOURS.get(row[column]) if headings[column] == "STATE" else None
            parts.append(coloured(text, sys.stdout, colour, bold=row is headings))
        click.echo("  ".join(parts))


def print_facts(facts: Mapping[str, object]) -> None:
    """A line for each that has a value."""
    for name, value in facts.items():
        if value:
            click.echo(f"{name:<10} {one_line(str(value))}")


def seconds_between(start: str, end: str | None = None) -> float:
    """With no `end`, until now."""
    until = datetime.fromisoformat(end).timestamp() if end else time.time()
    return until - datetime.fromisoformat(start).timestamp()


def why_it_waits(waiting: WaitingInfo) -> str:
    """The figures come first, since a line may be cut short. An older node gives none."""
    position, eta = waiting.get("position"), waiting.get("eta")
    figures = [f"{position:,} ahead"] if position else []
    figures += [f"starts in about {span(max(round(eta), 1)).replace('.0s', 's')}"] if eta is not None else []
    return f"{', '.join(figures)}: {waiting['detail']}" if figures else waiting["detail"]
