"""The `shepherd` command."""

from typing import Any

import click

from shepherd import __version__
from shepherd.cli.build import build
from shepherd.cli.demo import demo
from shepherd.cli.run import run
from shepherd.cli.serve import serve
from shepherd.errors import ConfigError, ShepherdError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """An expected failure is a message and an exit code. Only a bug has a traceback."""
        try:
            return super().invoke(ctx)
        except ShepherdError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)


@click.group(cls=_Commands, commands=[serve, demo, run, build])
@click.version_option(__version__, prog_name="shepherd")
def main() -> None:
    """Serve more models than fit on your GPUs, and never lose a job."""
