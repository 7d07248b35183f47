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
        except (ShepherdError, ExceptionGroup) as raised:
            errors = _leaves(raised)
            if not all(isinstance(error, ShepherdError) for error in errors):
                raise
            for message in dict.fromkeys(map(str, errors)):
                click.echo(f"Error: {message}", err=True)
            ctx.exit(2 if any(isinstance(error, ConfigError) for error in errors) else 1)


def _leaves(error: Exception) -> list[Exception]:
    """Each task group that an error passes wraps it once more."""
    if isinstance(error, ExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


@click.group(cls=_Commands, commands=[serve, demo, run, build])
@click.version_option(__version__, prog_name="shepherd")
def main() -> None:
    """Serve more models than fit on your GPUs, and never lose a job."""
