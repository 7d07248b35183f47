"""`shepherd models`, `deploy` and `rollback`."""

import sys
from collections.abc import Mapping

import click

from shepherd.cli.progress import meter
from shepherd.cli.remote import (
    checked,
    complete_model,
    complete_version,
    job_option,
    json_option,
    remote,
    remote_fail_fast,
)
from shepherd.cli.tables import print_table, seconds_between
from shepherd.cli.terminal import examples, one_line, print_json, say, span
from shepherd.client import Client, DeploymentInfo, ModelInfo
from shepherd.errors import Malformed, NotFound
from shepherd.jobs import DEFAULT_ALIAS, Reference
from shepherd.names import check_model, check_version

_MOST_VERSIONS, _MOST_DEPLOYMENTS = 8, 20

_alias = click.option(
    "--alias",
    default=DEFAULT_ALIAS,
    show_default=True,
    callback=checked(lambda name: check_version(name, "alias")),
    help="The alias to move.",
)


def _check_target(text: str) -> None:
    model, version, _ = Reference.parse(text)
    if version is None:
        raise Malformed(f"say which version, as in `{model}:2`. `shepherd models` lists them.")


@click.command(epilog=examples("shepherd models", "shepherd models whisper"))
@click.argument("name", required=False, callback=checked(check_model), shell_complete=complete_model)
@json_option
@remote_fail_fast
def models(client: Client, name: str | None, as_json: bool) -> None:
    """List the models, their versions, and where their aliases point. With NAME, also its deployments."""
    known = client.models()
    found = [model for model in known if name in (None, model["name"])]
    if name is not None and not found:
        raise NotFound(f"There is no model `{name}`. `shepherd models` lists them.")
    history = client.deployments(name, limit=_MOST_DEPLOYMENTS) if name else []
    if as_json:
        print_json({"models": found, **({"deployments": history} if name else {})})
    elif not found:
        say("There are no models. Start one with `shepherd init models/hello/1`.")
    else:
        print_table(("MODEL", "QUEUED", "ALIASES", "VERSIONS"), (_row(model, bool(name)) for model in found))
        if history:
            click.echo()
            print_table(
                ("DEPLOYED", "ALIAS", "WEIGHT", "STATE", "AGE", "NOTE"), map(_deployment_row, history)
            )


@click.command(
    epilog=examples(
        "shepherd deploy hello:2",
        "shepherd deploy hello:2 --weight 10",
        "shepherd deploy hello:2 --smoke $JOB --alias staging",
    )
)
@click.argument(
    "target", metavar="NAME:VERSION", callback=checked(_check_target), shell_complete=complete_version
)
@_alias
@click.option(
    "--weight",
    type=click.IntRange(1, 100),
    default=100,
    metavar="PERCENT",
    help="Make it a canary with this share of the jobs.",
)
@job_option("--smoke", help="First run this earlier job's inputs on it.")
@click.option("-d", "--detach", is_flag=True, help="Do not wait for it to load.")
@json_option
@remote
def deploy(
    client: Client, target: str, alias: str, weight: int, smoke: str | None, detach: bool, as_json: bool
) -> None:
    """Load a version, and then move the alias to it. If it fails, print its log; nothing changes."""
    name = target.partition(":")[0]
    try:
        with meter() as shown:
            shown.show("Deploying", None, f"waiting for {target} to load")
            deployment = client.deploy(
                target, alias=alias, weight=weight, smoke=smoke, wait=0 if detach else None
            )
    except KeyboardInterrupt:
        say(f"The deployment may carry on. See `shepherd models {name}`.")
        raise
    if as_json:
        print_json(deployment)
    elif deployment["state"] == "live":
        share = "" if weight == 100 else f" for {weight}% of its jobs"
        click.echo(f"{name}@{alias} now runs {target}{share}.")
    else:
        click.echo(
            one_line(f"The deployment of {target} is {deployment['state']}. See `shepherd models {name}`.")
        )
    if deployment["state"] not in ("live", "loading"):
        raise click.exceptions.Exit(1)


@click.command(
    epilog=examples(
        "shepherd rollback hello:2", "shepherd rollback hello@staging", "shepherd rollback hello --dry-run"
    )
)
@click.argument(
    "name", metavar="NAME[:VERSION|@ALIAS]", callback=checked(Reference.parse), shell_complete=complete_model
)
@_alias
@click.option("--dry-run", is_flag=True, help="Say what would be undone, and change nothing.")
@json_option
@remote
def rollback(client: Client, name: str, alias: str, dry_run: bool, as_json: bool) -> None:
    """Undo the last deployment, with its queued jobs. With VERSION, only if it is of that version."""
    model, version, written = Reference.parse(name)
    if written and "@" in name:  # A bare name parses as the default alias, which must not outrank --alias.
        alias = written
    if version is None and (surprise := _after_withdrawal(client.deployments(model), alias)):
        say(f"Warning: {surprise}", "yellow")
        if not dry_run and sys.stdin.isatty() and sys.stderr.isatty():
            click.confirm("Go on?", abort=True, err=True)
    done = client.rollback(f"{model}:{version}" if version else model, alias=alias, dry_run=dry_run)
    if as_json:
        print_json(done)
    else:
        undone, now = done["undone"]["version"], _shares(done["versions"])
        did, runs = ("Would undo", "would run") if dry_run else ("Undid", "now runs")
        click.echo(one_line(f"{did} {model}:{undone}. {model}@{done['alias']} {runs} version {now}."))


def _after_withdrawal(history: list[DeploymentInfo], alias: str) -> str | None:
    """Whoever answers a canary's alert means the canary, and may not know that it has gone."""
    steps = [
        each for each in history if each["alias"] == alias and each["state"] not in ("failed", "loading")
    ]
    good = next((each for each in steps if each["state"] != "withdrawn"), None)
    if good is None or good is steps[0] or good["state"] != "live":
        return None
    return (
        f"the canary {good['model']}:{steps[0]['version']} has withdrawn itself already. "
        f"This rollback undoes {good['model']}:{good['version']}, which is serving in its place."
    )


def _shares(shares: Mapping[str, int]) -> str:
    return " and ".join(
        f"{version}{'' if share == 100 else f' ({share}%)'}" for version, share in shares.items()
    )


def _row(model: ModelInfo, whole: bool) -> tuple[object, ...]:
    versions = model["versions"]
    if not whole and len(versions) > _MOST_VERSIONS:
        versions = [f"({len(versions) - _MOST_VERSIONS} more)", *versions[-_MOST_VERSIONS:]]
    aliases = ", ".join(f"{alias}={_shares(shares)}" for alias, shares in model["aliases"].items())
    return model["name"], f"{model['queued']:,}", aliases, ", ".join(versions)


def _deployment_row(each: DeploymentInfo) -> tuple[object, ...]:
    age, note = span(seconds_between(each["created_at"])), one_line(each["reason"] or "", 100)
    return f"{each['model']}:{each['version']}", each["alias"], f"{each['weight']}%", each["state"], age, note
