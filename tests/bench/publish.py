"""Publishes a run: its data file, its plot, and the two tables of docs/performance.md."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tests.bench.plot import draw
from tests.bench.report import number
from tests.bench.run import HOME

DOCS = Path(__file__).parents[2] / "docs"
PAGE, DATA, PLOT = DOCS / "performance.md", DOCS / "performance.json", DOCS / "images/performance.svg"
CONTESTANTS = ("Shepherd", "Mosec", "LitServe", "Celery", "Ollama")
RACES = (
    ("No-op jobs a second, 64 callers", "overhead", ""),
    ("The same, with Shepherd's sent as a [group](groups.md) of 100,000", "group", ""),
    ("A no-op job, one caller, ms", "latency", " p50"),
    ("Batched jobs a second, 64 callers", "batching", ""),
    ("A batched job, one caller, ms", "batching", " p50"),
    ("all-MiniLM-L6-v2 sentences a second", "real-model", ""),
    ("30 chats at once with 3 models, one at a time in memory, s", "chat-models", ""),
    ("Loads that those chats took", "chat-models", "'s loads"),
)
"""A row's label, its workload, and what follows the contestant in the names of its figures."""


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(paths: Sequence[Path]) -> None:
    """Publish the results in PATHS; by default, those of the latest run that was not quick.

    A workload in a later file replaces the same one in an earlier file.
    """
    if not (paths := paths or sorted(HOME.glob("results-*.json"))[-1:]):
        raise click.ClickException("There are no results yet. Run `make bench`.")
    runs = [json.loads(path.read_text()) for path in paths]
    if any(run["quick"] for run in runs):
        raise click.ClickException("A quick run's figures are not fit to publish.")
    workloads = {name: workload for run in runs for name, workload in run["workloads"].items()}
    results = {"machine": runs[0]["machine"], "workloads": workloads}
    DATA.write_text(_listing(results))
    PLOT.write_text(draw(results))
    PAGE.write_text(with_tables(PAGE.read_text(), json.loads(DATA.read_text())))
    print(f"Wrote {DATA}, {PLOT} and the tables of {PAGE}. Its prose, and the README's, are yours to mend.")


def with_tables(page: str, results: dict) -> str:
    """Each table replaces the one that has the same first heading."""
    for table in (_peers(results["workloads"]), _misses(results["workloads"])):
        first = re.escape(table[: table.index("|", 1)])
        page = re.sub(rf"^{first}.*\n(\|.*\n)*", table, page, flags=re.MULTILINE)
    return page


def _listing(results: dict) -> str:
    """JSON with a line for each figure and target, so that a change can be read."""
    text = json.dumps(
        json.loads(json.dumps(results), parse_float=lambda x: float(f"{float(x):.5g}")), indent=1
    )
    return (
        re.sub(r"(?ms)^    \{\n.*?^    \}", lambda entry: "    " + json.dumps(json.loads(entry[0])), text)
        + "\n"
    )


def _peers(workloads: dict) -> str:
    rows = []
    for label, workload, suffix in RACES:
        figures = workloads[workload]["figures"]
        medians = {figure["name"].partition(",")[0]: number(figure["median"]) for figure in figures}
        rows.append([label, *(medians.get(name + suffix, "") for name in CONTESTANTS)])
    return _table(["Work", *CONTESTANTS], rows)


def _misses(workloads: dict) -> str:
    rows = [
        [
            f"`{name}`: {target['ours']} / {target['reference']}",
            f"{number(target['ratio'])}×",
            f"{'≥' if target['relation'] == '>=' else '≤'} {target['bound']:g}×",
        ]
        for name, workload in workloads.items()
        for target in workload["targets"]
        if not target["met"] and not target["beyond"]
    ]
    return _table(["Missed", "Measured", "Target"], rows)


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |\n" for row in (heads, *rows))
    return "".join([head, "|---|" + "--:|" * (len(heads) - 1) + "\n", *body])


if __name__ == "__main__":
    main(prog_name="python -m tests.bench.publish")
