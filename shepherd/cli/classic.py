"""`shepherd -c FILE`: starts a node as Iterait's shepherd 0.5 was started."""

from functools import partial
from pathlib import Path

import click

from shepherd.cli.paths import LocalPath
from shepherd.cli.serve import run_node
from shepherd.cli.terminal import examples
from shepherd.config import load_settings


@click.command(epilog=examples("shepherd -c config.yml", "shepherd -c config.yml -h 127.0.0.1 -p 8000"))
@click.option(
    "-c",
    "--config",
    "--config-file",
    required=True,
    type=LocalPath(path_type=Path),
    metavar="FILE",
    help="The config file.",
)
@click.option("-h", "--host", help="Listen on this address. [default: 0.0.0.0]")
@click.option("-p", "--port", type=click.IntRange(0, 65535), help="Listen on this port. [default: 5000]")
def classic(config: Path, host: str | None, port: int | None) -> None:
    """Run a node for classic clients. Without `auth.tokens`, anyone who can reach it may use their routes."""
    run_node(partial(load_settings, config, host=host, port=port, classic_start=True))
