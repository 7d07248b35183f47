"""`shepherd run`: one job, in this process, with no server."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from shepherd.cli.options import params_options
from shepherd.cli.terminal import examples, plain, print_result, say
from shepherd.runner import try_model
from shepherd.runner.results import describe


@click.command(
    epilog=examples(
        "echo 'Good morning' | shepherd run models/hello/1 -",
        "shepherd run models/whisper/2 talk.wav -p language=cs -o results/",
        "python -m pdb -m shepherd run models/hello/1 photo.jpg",
    )
)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument(
    "files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@click.option("-t", "--text", help="Send this text as the input.")
@params_options
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="Save all outputs here."
)
def run(
    folder: Path,
    files: tuple[Path, ...],
    text: str | None,
    params: dict[str, Any],
    param: dict[str, Any],
    output: Path | None,
) -> None:
    """Run the model in FOLDER on FILES, and print its result.

    One file (or - for standard input) is the input named `input`; several keep their own names. The model
    runs in this Python, so its requirements must be installed here.
    """
    names = [
        "input" if file == Path("-") or (len(files) == 1 and text is None) else file.name for file in files
    ]
    names += [] if text is None else ["input"]
    if len(set(names)) < len(names):
        raise click.UsageError("Two of the files have the same name.")
    contents = [sys.stdin.buffer.read() if file == Path("-") else file for file in files]
    contents += [] if text is None else [os.fsencode(text)]
    try:
        with _printing_to_stderr():
            trial = try_model(folder, dict(zip(names, contents, strict=True)), params | param)
    except (Exception, SystemExit) as error:
        fault = describe(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        if fault.kind != "input" and fault.traceback.startswith("Traceback"):
            say(fault.traceback.rstrip("\n"))
        raise click.ClickException(plain(fault.message)) from error

    if output is not None:
        _save(trial.files, output)
    elif others := trial.files.keys() - {"output"}:
        say(f"The model also made {', '.join(sorted(others))}. Save them with -o FOLDER.")
    if trial.output is not None and output is None:
        print_result([trial.output])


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
