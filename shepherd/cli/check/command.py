"""Runs the checks side by side, and prints what they find."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

import click

from shepherd.cli.check import cluster, gpus, machine, servers, services
from shepherd.cli.check.findings import Finding
from shepherd.cli.paths import LocalPath
from shepherd.cli.progress import meter
from shepherd.cli.terminal import coloured, count, examples, one_line, print_json
from shepherd.config import load_settings
from shepherd.config.settings import Settings
from shepherd.errors import ConfigError

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(epilog=examples("shepherd check -c shepherd.yaml", "shepherd check -c shepherd.yaml --gpu"))
@click.option("-c", "--config", type=LocalPath(path_type=Path), metavar="FILE", help="The config file.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@click.option(
    "--start/--no-start",
    default=None,
    help="Start each HTTP server. By default only where that takes no GPU or pull, and no node is running.",
)
@click.option("--gpu", is_flag=True, help="Also load, park, wake and stop a small runner on each idle GPU.")
def check(config: Path | None, as_json: bool, start: bool | None, gpu: bool) -> None:
    """Try the config, GPUs, folders, secrets, engine, cluster, storage, database, registries and servers.

    It is safe beside a running node. It exits with 2 for a mistake in the config, with 1 if a part fails,
    and with 0 if there are warnings at most.
    """
    try:
        settings = load_settings(config)
        if gpu and config is None:
            settings = replace(settings, pools=(replace(settings.pools[0], name="gpu", gpus="all"),))
        flock, of_sheep = machine.sheep(settings)
        findings = [Finding("config", "ok", f"{config or 'The default config'} is valid."), *of_sheep]
    except ConfigError as error:
        if as_json:
            _print_json([Finding("config", "failed", line) for line in str(error).splitlines()])
        raise
    with meter() as shown:
        shown.show("Checking")
        findings += [*machine.address(settings), *machine.files(settings), *asyncio.run(_services(settings))]
        beside_node = any(finding.detail.startswith(machine.NODE_FOUND) for finding in findings)
        findings += asyncio.run(gpus.trials(settings, flock, shown.show)) if gpu else []
        findings += asyncio.run(servers.entries(settings, flock, start, shown.show, beside_node=beside_node))
    (_print_json if as_json else _print)(findings)
    if any(finding.verdict == "failed" for finding in findings):
        raise click.exceptions.Exit(1)


async def _services(settings: Settings) -> list[Finding]:
    checks = (
        services.database,
        services.storage,
        services.references,
        services.engine,
        services.registries,
        cluster.pools,
    )
    return [
        finding for found in await asyncio.gather(*(each(settings) for each in checks)) for finding in found
    ]


def _print_json(findings: list[Finding]) -> None:
    passed = all(finding.verdict != "failed" for finding in findings)
    print_json({"ok": passed, "checks": [finding._asdict() for finding in findings]})


def _print(findings: list[Finding]) -> None:
    width = max(len(finding.part) for finding in findings)
    for part, verdict, detail in findings:
        mark = coloured(verdict.ljust(7), sys.stdout, _COLOURS[verdict])
        click.echo(f"{mark}  {part:<{width}}  {one_line(detail)}")
    failed, warned = (
        sum(finding.verdict == verdict for finding in findings) for verdict in ("failed", "warning")
    )
    verdict_of_all = f"{count(failed, 'check')} failed" if failed else "Ready to serve"
    click.echo(f"\n{verdict_of_all}{', with ' + count(warned, 'warning') if warned else ''}.")
