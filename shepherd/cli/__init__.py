"""The `shepherd` command. A command's module is imported only when it is used."""

import importlib
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from shepherd import __version__
from shepherd.cli.terminal import examples, say
from shepherd.errors import ConfigError, ShepherdError

SECTIONS = {
    "Write a model": {
        "init": ("init", "Start a model's folder."),
        "run": ("run", "Try a model on files, with no server."),
        "build": ("build", "Make an image of a model."),
        "mirror": ("mirror", "Copy images to the fallback registry."),
    },
    "Run a node": {
        "serve": ("serve", "Run a node."),
        "demo": ("demo", "See a node at work, with nothing to set up."),
        "check": ("check", "Try a config, and every part that it names."),
        "backup": ("backup", "Save the ledger and its files."),
        "restore": ("backup", "Put a backup in place."),
    },
    "Work with jobs": {
        "submit": ("submit", "Run a job, or one for each file, line or object."),
        "result": ("result", "Wait for a job or a group, and print or save its result."),
        "jobs": ("jobs", "List jobs, or show one."),
        "groups": ("groups", "List groups, or show one."),
        "logs": ("jobs", "Print the log of a job or a sheep."),
        "cancel": ("jobs", "Stop jobs, or a group."),
        "retry": ("jobs", "Queue failed or cancelled jobs again."),
        "tensorboard": ("tensorboard", "Open a task's event files in TensorBoard."),
    },
    "Operate": {
        "status": ("sheep", "Show what each sheep is doing, and why jobs wait."),
        "models": ("versions", "List models, versions and aliases."),
        "deploy": ("versions", "Move an alias to a version, once that has loaded."),
        "rollback": ("versions", "Undo the last deployment."),
        "drain": ("sheep", "Take sheep out of service."),
        "resume": ("sheep", "Put drained sheep back."),
        "usage": ("sharing", "Show who has used the sheep, and for which models."),
        "disk": ("sharing", "Show what takes space."),
        "prune": ("sharing", "Free what nothing needs."),
    },
    "Set up": {"completion": ("completion", "Print the script for a shell's tab completion.")},
}
"""By command: its module in this package, and its line in the help."""

_COMMANDS = {name: row for section in SECTIONS.values() for name, row in section.items()}
_CLASSIC = re.compile(r"-[chp].*|--(config|config-file|host|port)(=.*)?", re.DOTALL)
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _load(module: str, name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(_COMMANDS[cmd_name][0], cmd_name) if cmd_name in _COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean `{name}`?" for name in get_close_matches(args[0], _COMMANDS, 1))
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, (_, line) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = (name for name in _COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=_COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args == ["-h"]:
            args = ["--help"]
        elif args and _CLASSIC.fullmatch(args[0]) and not ctx.resilient_parsing:
            with _reporting(ctx), _load("serve", "classic").make_context(ctx.info_name, args) as classic:
                classic.command.invoke(classic)
            ctx.exit()
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting(ctx):
            return super().invoke(ctx)


@contextmanager
def _reporting(ctx: click.Context) -> Iterator[None]:
    """An expected failure is a message and an exit code. Only a bug has a traceback."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed before the start, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (ShepherdError, ExceptionGroup) as raised:
        errors = _leaves(raised)
        if not all(isinstance(error, ShepherdError) for error in errors):
            raise
        for message in dict.fromkeys(map(str, errors)):
            say(f"Error: {message}")
        ctx.exit(2 if any(isinstance(error, ConfigError) for error in errors) else 1)
    except KeyboardInterrupt:
        ctx.exit(_INTERRUPTED)
    except BrokenPipeError:
        _drop_output()
        ctx.exit(_PIPE_CLOSED)
    except OSError as error:
        if error.strerror is None:
            raise
        say(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror}.")
        _drop_output()
        ctx.exit(1)


def _drop_output() -> None:
    """What cannot be written now would fail again as Python exits, with a message of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _leaves(error: Exception) -> list[Exception]:
    """Each task group that an error passes wraps it once more."""
    if isinstance(error, ExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


@click.group(
    "shepherd",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "shepherd init models/hello/1",
        "shepherd serve",
        "shepherd submit hello --text 'Good morning'",
        "shepherd submit hello photos/ --each -o results/",
        "shepherd -c FILE [-h HOST] [-p PORT]    # the classic start, with no command",
    ),
)
@click.version_option(__version__, prog_name="shepherd")
def main() -> None:
    """Serve more models than fit on your GPUs, and never lose a job."""
