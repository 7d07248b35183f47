"""Turns a run's results into the tables and the plot of docs/performance.md."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from tests.bench.plot import draw
from tests.bench.report import number
from tests.bench.run import HOME

TIMES = "×"


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw this SVG file instead.")
def main(paths: Sequence[Path], plot: Path | None) -> None:
    """Print the results in PATHS as Markdown; by default, those of the latest run that was not quick.

    A workload in a later file replaces the same one in an earlier file.
    """
    if not (paths := paths or sorted(HOME.glob("results-*.json"))[-1:]):
        raise click.ClickException("There are no results yet. Run `make bench`.")
    runs = [json.loads(path.read_text()) for path in paths]
    results = runs[0] | {
        "quick": any(run["quick"] for run in runs),
        "workloads": {name: workload for run in runs for name, workload in run["workloads"].items()},
    }
    if plot:
        plot.parent.mkdir(parents=True, exist_ok=True)
        plot.write_text(draw(results))
    else:
        print(markdown(results))


def markdown(results: dict) -> str:
    machine, workloads = results["machine"], results["workloads"]
    parts = ["**A quick run: do not quote these figures.**"] if results["quick"] else []
    parts.append(
        f"{machine['cores']} cores of {machine['processor']}, {machine['memory_gib']:.1f} GiB, "
        f"{machine['system']}, Python {machine['python']}. An fsync takes {machine['fsync_ms']:.2f} ms on "
        f"{machine['filesystem']}. A figure with a range is a median of up to {results['rounds']} rounds."
    )
    targets = [_target(name, each) for name, workload in workloads.items() for each in workload["targets"]]
    parts += ["## Targets", _table(["Workload", "Ratio", "Measured", "Target", "Met"], "--r--", targets)]
    for name, workload in workloads.items():
        parts += [f"## `{name}`: {workload['summary']}"]
        if workload["figures"]:
            parts.append(_table(["", "Figure", "Range"], "-rr", map(_figure, workload["figures"])))
        else:
            parts.append(f"Skipped. {workload['skipped']}" if workload["skipped"] else "It failed.")
    return "\n\n".join(parts)


def _target(workload: str, target: dict) -> list[str]:
    bound = f"{'≥' if target['relation'] == '>=' else '≤'} {target['bound']:g}{TIMES}"
    return [
        f"`{workload}`",
        f"{target['ours']} / {target['reference']}",
        f"{number(target['ratio'])}{TIMES}",
        f"{bound} (the goal beyond)" if target["beyond"] else bound,
        "yes" if target["met"] else "no" if target["beyond"] else "**no**",
    ]


def _figure(figure: dict) -> list[str]:
    samples, unit = figure["samples"], {"x": TIMES, "%": "%"}.get(figure["unit"], f" {figure['unit']}")
    spread = f"{number(min(samples))} to {number(max(samples))}" if len(samples) > 1 else ""
    return [figure["name"], number(figure["median"]) + unit, spread]


def _table(heads: Sequence[str], alignments: str, rows: Iterable[Sequence[str]]) -> str:
    rule = "|" + "".join("--:|" if each == "r" else "---|" for each in alignments)
    head, *body = (f"| {' | '.join(row)} |" for row in (heads, *rows))
    return "\n".join([head, rule, *body])


if __name__ == "__main__":
    main(prog_name="python -m tests.bench.publish")
