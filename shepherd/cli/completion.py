"""`shepherd completion`: the script by which a shell completes commands, options, models, jobs and sheep."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from shepherd.cli.terminal import examples

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(
    epilog=examples(
        "shepherd completion bash >> ~/.bashrc",
        "shepherd completion zsh >> ~/.zshrc",
        "shepherd completion fish > ~/.config/fish/completions/shepherd.fish",
    )
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for a shell's tab completion. Models, jobs and sheep are asked of the node."""
    click.echo(_SHELLS[shell](context.find_root().command, {}, "shepherd", "_SHEPHERD_COMPLETE").source())
