"""`shepherd usage`, `disk` and `prune`."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import click

from shepherd.cli.options import duration, span_options
from shepherd.cli.remote import checked, complete_model, json_option, owner_option, remote, remote_fail_fast
from shepherd.cli.tables import print_table
from shepherd.cli.terminal import count, examples, one_line, print_json, say, size, span
from shepherd.client import Client, UsageInfo
from shepherd.names import check_model

_BY = ("day", "hour", "owner", "model")
_model_option = click.option(
    "-m",
    "--model",
    metavar="NAME",
    callback=checked(check_model),
    shell_complete=complete_model,
    help="Only this model's.",
)


def _keys(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    words = {word.strip() for each in given for word in each.split(",")}
    if not words <= set(_BY):
        raise click.BadParameter(f"it takes {', '.join(_BY)}, joined by commas.")
    return [word for word in _BY if word in words] or ["owner", "model"]


@click.command(
    epilog=examples(
        "shepherd usage --since 7d --by owner",
        "shepherd usage --since 2026-01-01 --until 2026-02-01 --by day,model --owner research",
    )
)
@span_options
@click.option(
    "--by",
    metavar="KEYS",
    multiple=True,
    callback=_keys,
    help="Any of owner, model, day and hour.  [default: owner,model]",
)
@owner_option(help="Only this token's.")
@_model_option
@json_option
@remote_fail_fast
def usage(client: Client, by: list[str], as_json: bool, **filters: Any) -> None:
    """Show who has used the sheep, by default in the last 7 days. Hours count whole."""
    rows = client.usage(by=by, **filters)
    if as_json:
        print_json({"usage": rows})
    elif rows:
        whole = sum(row["sheep_seconds"] for row in rows)
        headings = (*map(str.upper, by), "JOBS", "SHEEP-TIME", "SHARE", "TOKENS-IN", "TOKENS-OUT")
        print_table(headings, [(*(_key(row, key) for key in by), *_figures(row, whole)) for row in rows])
    else:
        say("Nothing has run in that time.")


@click.command(epilog=examples("shepherd disk"))
@json_option
@remote
def disk(client: Client, as_json: bool) -> None:
    """Show what takes space: all nodes' jobs, and this node's environments, caches and pulled images."""
    report = client.disk()
    if as_json:
        print_json(report)
        return
    entries = report["entries"]
    needs = ["nothing" if each["prunable"] else each["needed_by"] for each in entries]
    rows = [(*_entry(each), need) for each, need in zip(entries, needs, strict=True)]
    print_table(("KIND", "NAME", "SIZE", "JOBS", "NEEDED BY"), rows)
    click.echo(
        f"\n{size(report['free'])} of {size(report['total'])} are free at {one_line(report['data_root'])}."
    )
    if unneeded := [each["bytes"] for each in entries if each["prunable"]]:
        click.echo(f"`shepherd prune` would free {size(sum(unneeded))}.")
    _say_notes(report)


@click.command(
    epilog=examples(
        "shepherd prune", "shepherd prune --older-than 7d --dry-run", "shepherd prune --older-than 1h -m chat"
    )
)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=duration,
    help="Also delete jobs and groups that ended this long ago, such as 7d.",
)
@_model_option
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would go.")
@json_option
@remote
def prune(client: Client, older_than: float | None, model: str | None, dry_run: bool, as_json: bool) -> None:
    """Free the environments, caches and pulled images that nothing needs; with --older-than, jobs too."""
    report = client.prune(older_than=older_than, model=model, dry_run=dry_run)
    if as_json:
        print_json(report)
        return
    if freed := report["freed"]:
        print_table(("KIND", "NAME", "SIZE", "JOBS"), map(_entry, freed))
        total = size(sum(each["bytes"] or 0 for each in freed))
        groups = sum(each["kind"] == "group" for each in freed)
        besides = f", and {count(groups, 'group')}" if groups else ""
        click.echo(f"\n{'This would free' if dry_run else 'Freed'} {total}{besides}.")
    else:
        click.echo("There is nothing to free." + ("" if older_than else " Jobs go only with --older-than."))
    _say_notes(report)


def _key(row: Mapping[str, Any], key: str) -> str:
    if key in ("day", "hour"):
        return f"{datetime.fromisoformat(row[key]):{'%Y-%m-%d' if key == 'day' else '%Y-%m-%dT%H:%MZ'}}"
    return row[key] or "-"


def _figures(row: UsageInfo, whole: float) -> tuple[str | None, ...]:
    """Sheep work side by side, so their time is in hours and never in days."""
    seconds, tokens = row["sheep_seconds"], (row["input_tokens"], row["output_tokens"])
    time = span(seconds) if seconds < 3600 else f"{seconds // 3600:,.0f}h{seconds // 60 % 60:02.0f}m"
    return (
        f"{row['jobs']:,}",
        time,
        f"{seconds / (whole or 1):.0%}",
        *(f"{n:,}" if n else None for n in tokens),
    )


def _entry(entry: Mapping[str, Any]) -> tuple[object, ...]:
    taken, jobs = entry["bytes"], entry["jobs"]
    return entry["kind"], entry["name"], None if taken is None else size(taken), jobs and f"{jobs:,}"


def _say_notes(report: Mapping[str, Any]) -> None:
    for note in report["notes"]:
        say(one_line(note), "yellow")
