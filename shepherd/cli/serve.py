"""`shepherd serve`, and the classic `shepherd -c FILE`: they run a node until it is told to stop."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import uvloop

from shepherd.cli.paths import LocalPath
from shepherd.cli.process import make_room_for, start_logging
from shepherd.cli.terminal import examples
from shepherd.config import load_settings
from shepherd.config.settings import Settings
from shepherd.errors import ShepherdError
from shepherd.node import Node, open_node

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command(
    epilog=examples("shepherd serve", "shepherd serve -c shepherd.yaml", "shepherd serve --port 8000")
)
@click.option("-c", "--config", type=LocalPath(path_type=Path), metavar="FILE", help="The config file.")
@click.option("--host", help="Listen on this address, whatever the config says.")
@click.option("--port", type=click.IntRange(0, 65535), help="Listen on this port; 0 picks a free one.")
def serve(config: Path | None, host: str | None, port: int | None) -> None:
    """Run a node. With no config: one bare sheep over ./models, and data in ./shepherd-data."""
    _run_node(partial(load_settings, config, host=host, port=port))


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
    _run_node(partial(load_settings, config, host=host, port=port, classic_start=True))


def _run_node(read: Callable[[], Settings]) -> None:
    settings = read()
    start_logging(settings.log_level, settings.log_format)
    if settings.classic_is_open:
        logger.warning(
            "There are no `auth.tokens`, so the classic routes are open: anyone who can reach %s, and any "
            "web page that they visit, can run jobs and read their files.%s",
            settings.host,
            "" if settings.open_to_all else " The other routes answer only loopback callers.",
        )
    make_room_for(settings.limits.waiters)
    uvloop.run(_serve(settings, read))


async def _serve(settings: Settings, reread: Callable[[], Settings]) -> None:
    signals = catch_signals()
    async with open_node(settings, reread) as node:
        gc.freeze()  # What the start has built is never garbage; do not walk it at every collection.
        gc.set_threshold(20_000, 20, 20)  # Jobs in flight are many small objects, and make few cycles.
        sys.setswitchinterval(0.0002)  # A commit needs the GIL many times, and must not wait 5 ms for each.
        click.echo(f"Shepherd is listening on {node.url}", err=True)
        if sys.stderr.isatty():
            click.echo("Open that in a browser for the dashboard. Ctrl-C stops the node.", err=True)
        await obey_signals(node, signals)


def catch_signals() -> asyncio.Queue[int]:
    signals = asyncio.Queue[int]()
    for number in (*_STOP_SIGNALS, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


async def obey_signals(node: Node, signals: asyncio.Queue[int]) -> None:
    """Reload on SIGHUP; return on SIGTERM or SIGINT. After that, a second one ends the process at once."""
    while await signals.get() == signal.SIGHUP:
        try:
            await node.reload()
        except ShepherdError as error:
            logger.error("The config was not reloaded: %s", error)
    logger.info("Stopping. Running jobs may finish; the others stay queued.")
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
