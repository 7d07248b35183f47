"""`shepherd backup` and `restore`."""

import asyncio
import logging
from pathlib import Path

import click

from shepherd.cli.paths import LocalPath
from shepherd.cli.terminal import count, examples
from shepherd.config import load_settings
from shepherd.config.settings import Settings
from shepherd.config.units import format_size
from shepherd.errors import ShepherdError
from shepherd.node import backup as backups
from shepherd.service.sweeper import GRACE

_config = click.option(
    "-c", "--config", type=LocalPath(path_type=Path), metavar="FILE", help="The node's config file."
)
_folder = LocalPath(file_okay=False, path_type=Path)


@click.command(epilog=examples("shepherd backup /backups/monday -c shepherd.yaml"))
@click.argument("folder", type=_folder)
@_config
def backup(folder: Path, config: Path | None) -> None:
    """Save the ledger and its jobs' files in a new folder. The node may be running."""
    tally = asyncio.run(backups.back_up(_settings(config), folder))
    click.echo(f"Saved {_contents(tally)} in {folder}.")
    _check_whole(tally)


@click.command(
    epilog=examples("shepherd restore /backups/monday -c shepherd.yaml", "shepherd restore --adopt")
)
@click.argument("folder", type=_folder, required=False)
@click.option("--adopt", is_flag=True, help="After a restore by hand: give the store to the ledger in place.")
@_config
def restore(folder: Path | None, adopt: bool, config: Path | None) -> None:
    """Put a backup in place of the ledger. It refuses while another copy of that ledger is running."""
    if adopt == (folder is not None):
        raise click.UsageError("Name a backup's folder, or give --adopt, but not both.")
    if folder is None:
        given_up = asyncio.run(backups.adopt(_settings(config)))
        click.echo("The store is this ledger's now.")
        _tell_of(given_up)
        return
    tally = asyncio.run(backups.restore(_settings(config), folder))
    click.echo(f"Restored {_contents(tally)}.")
    if tally.replaced:
        click.echo(f"The ledger that was there is kept in {tally.replaced}.")
    _tell_of(tally.given_up)
    _check_whole(tally)


def _settings(config: Path | None) -> Settings:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    return load_settings(config)


def _contents(tally: backups.Tally) -> str:
    return f"{count(tally.jobs, 'job')} and {count(tally.files, 'stored file')} ({format_size(tally.size)})"


def _tell_of(given_up: int) -> None:
    if given_up:
        click.echo(
            f"The store has the files of {count(given_up, 'job')} that this ledger does not know. "
            f"A node will delete them once they are {GRACE / 60:g} minutes old."
        )


def _check_whole(tally: backups.Tally) -> None:
    if tally.missing:
        raise ShepherdError(
            f"{count(tally.missing, 'file')} that the ledger names could not be found. All else is done."
        )
