"""A job's inputs, as `run` and `submit` are given them."""

import os
import select
import stat
import sys
from collections.abc import Callable
from pathlib import Path

import click

from shepherd.cli.options import F
from shepherd.cli.paths import LocalPath, in_bucket
from shepherd.cli.terminal import say
from shepherd.client import Content
from shepherd.client.uploads import files_under
from shepherd.errors import Malformed
from shepherd.names import check_file_name, quoted


def input_options(kind: type[LocalPath]) -> Callable[[F], F]:
    """The command is given `files`, `text` and `named`."""

    def add(command: F) -> F:
        click.option(
            "-i", "--input", "named", multiple=True, metavar="NAME=FILE", help="Send FILE under this name."
        )(command)
        click.option("-t", "--text", help="Send this text as the input.")(command)
        return click.argument("files", nargs=-1, type=kind(allow_dash=True), callback=_existing)(command)

    return add


def gather(
    files: tuple[str, ...], text: str | None, named: tuple[str, ...], *, may_read: bool = True
) -> dict[str, Content]:
    """By name. If none is given, and it `may_read`, what is piped in is the input."""
    if not files and text is None and not named:
        return {"input": sys.stdin.buffer} if may_read and is_piped() else {}
    entries: list[tuple[str, Content]] = [] if text is None else [("input", _text(text))]
    try:
        for file in files:
            if file == "-":
                entries.append(("input", sys.stdin.buffer))
            elif (path := Path(file)).is_dir():
                inside = "" if len(files) == 1 else f"{path.resolve().name}/"
                entries += [(inside + name, each) for name, each in files_under(path).items()]
            else:
                entries.append(("input" if len(files) == 1 and text is None else path.name, path))
        entries += map(_named, named)
        inputs: dict[str, Content] = {}
        for name, content in entries:
            if check_file_name(name) in inputs:
                raise Malformed(f"Two inputs would be named `{name}`. Name them with --input NAME=FILE.")
            inputs[name] = content
    except Malformed as error:
        raise click.UsageError(str(error)) from None
    return inputs


def _existing(context: click.Context, parameter: click.Parameter, files: tuple[str, ...]) -> tuple[str, ...]:
    """`Path.exists` would raise on a long text."""
    for file in () if context.resilient_parsing else files:
        if file != "-" and not in_bucket(file) and not os.path.exists(file):  # noqa: PTH110
            raise click.UsageError(f"The file {quoted(file)} does not exist. To send text, use --text.")
    return files


def _text(text: str) -> Content:
    """An argument may hold bytes that are no text."""
    data = os.fsencode(text)
    return text if data.decode(errors="replace") == text else data


def _named(pair: str) -> tuple[str, Content]:
    name, equals, file = pair.partition("=")
    if file == "-":
        return name, sys.stdin.buffer
    if not equals or not Path(file).exists() or Path(file).is_dir():
        raise Malformed(f"--input takes NAME=FILE, and {pair!r} names no file.")
    return name, Path(file)


def is_piped() -> bool:
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
    except (OSError, AttributeError):
        return False
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return False
    if not select.select([sys.stdin], [], [], 2)[0]:
        say("Waiting for the job's input on standard input. For a job with none, add `< /dev/null`.")
    return True
