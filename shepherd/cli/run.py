"""`shepherd run`: one job, in this process, with no server."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from shepherd.runner import try_model
from shepherd.runner.results import describe


def _json_object(context: click.Context, parameter: click.Parameter, text: str) -> dict[str, Any]:
    try:
        params = json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}.") from None
    if not isinstance(params, dict):
        raise click.BadParameter('it must be a JSON object, such as {"language": "cs"}.')
    return params


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument(
    "files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("--params", default="{}", callback=_json_object, metavar="JSON", help="The job's parameters.")
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="Save all outputs here."
)
def run(folder: Path, files: tuple[Path, ...], params: dict[str, Any], output: Path | None) -> None:
    """Run the model in FOLDER on FILES, and print its result.

    One file (or - for standard input) is the input named `input`; several keep their own names. The model
    runs in this Python, so its requirements must be installed here.
    """
    names = ["input"] if len(files) == 1 else [file.name for file in files]
    if len(set(names)) < len(names):
        raise click.UsageError("Two of the files have the same name.")
    contents = [sys.stdin.buffer.read() if file == Path("-") else file for file in files]
    try:
        with _printing_to_stderr():
            trial = try_model(folder, dict(zip(names, contents, strict=True)), params)
    except (Exception, SystemExit) as error:
        fault = describe(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        if fault.kind != "input" and fault.traceback.startswith("Traceback"):
            click.echo(fault.traceback, err=True, nl=False)
        raise click.ClickException(fault.message) from error

    if output is not None:
        _save(trial.files, output)
    elif others := trial.files.keys() - {"output"}:
        click.echo(f"The model also made {', '.join(sorted(others))}. Save them with -o FOLDER.", err=True)
    if trial.output is not None and output is None:
        click.echo(trial.output, nl=sys.stdout.isatty())


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What the model prints is its log, not its result. So is what its C libraries and children print."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def _save(files: dict[str, bytes], folder: Path) -> None:
    try:
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
    except OSError as error:
        raise click.ClickException(f"The outputs cannot be saved in {folder}: {error.strerror}.") from error
