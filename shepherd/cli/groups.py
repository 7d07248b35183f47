"""`shepherd groups`."""

import json
from typing import get_args

import click

from shepherd.cli.group_results import cause_lines, ended, items, outcomes
from shepherd.cli.options import list_options
from shepherd.cli.remote import check_group, complete_group, json_option, remote_fail_fast
from shepherd.cli.tables import print_facts, print_table, seconds_between
from shepherd.cli.terminal import examples, one_line, print_json, say, span
from shepherd.client import Client, Group, GroupInfo
from shepherd.client.records import GroupState


@click.command(
    epilog=examples(
        "shepherd groups --state running",
        "shepherd groups $GROUP",
        "shepherd result --group $GROUP -o results.jsonl",
    )
)
@click.argument(
    "group_id", metavar="[ID]", required=False, callback=check_group, shell_complete=complete_group
)
@click.option("-s", "--state", type=click.Choice(get_args(GroupState)), help="Only groups in this state.")
@list_options
@json_option
@remote_fail_fast
def groups(
    client: Client,
    group_id: str | None,
    state: GroupState | None,
    limit: int,
    everything: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """List groups, newest first. With ID, show that one, and its failures by cause."""
    if group_id is not None:
        group = client.group(group_id)
        if as_json:
            print_json(group.info)
        else:
            _print_group(group)
        return
    found = (group.info for group in client.groups(state=state, limit=None if everything else limit))
    if as_json:
        print_json({"groups": list(found)})
    elif quiet:
        for info in found:
            click.echo(info["id"])
    elif rows := list(map(_row, found)):
        print_table(
            ("ID", "MODEL", "STATE", "OWNER", "AGE", "ITEMS", "DONE", "FAILED", "CANCELLED", "LEFT"), rows
        )
        if not everything and len(rows) == limit:
            say(f"These are the newest {limit}. For more, give --limit or --all.")
    else:
        say("No group matches." if state else "There are no groups. Make one with `shepherd submit --lines`.")


def _row(group: GroupInfo) -> tuple[object, ...]:
    counts = group["counts"]
    return (
        group["id"],
        one_line(",".join(group["models"]), 40),
        group["state"],
        group["owner"],
        span(seconds_between(group["created_at"])),
        f"{sum(counts.values())}{'+' if group['total'] is None else ''}",
        counts["done"],
        counts["failed"] or None,
        counts["cancelled"] or None,
        span(group["eta"]) if group["eta"] else None,
    )


def _print_group(group: Group) -> None:
    info, counts = group.info, group.counts
    share = f", {100 * ended(info) // group.total}% finished" if group.total and not group.final else ""
    left = "" if group.final else f", {counts['running']:,} running, {counts['queued']:,} queued"
    facts = {
        "Group": group.id,
        "Model": ", ".join(info["models"]),
        "State": group.state + (", open for more items" if info["open"] else share),
        "Items": f"{items(info)}: {outcomes(info)}{left}",
        "Time left": group.eta and span(group.eta),
        "Error": group.error,
        "From": info["from"],
        "Match": info["match"],
        "To": info["to"],
        "Owner": info["owner"],
        "Priority": info["priority"],
        "Params": info["params"] and json.dumps(info["params"], ensure_ascii=False),
        "Submitted": info["created_at"],
        "Expires": not group.final and info["expires_at"],
        "Took": group.final and span(seconds_between(info["created_at"], info["finished_at"])),
    }
    print_facts(facts)
    if counts["failed"]:
        click.echo("\n".join(["", *cause_lines(group.failures())]))
