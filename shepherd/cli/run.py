"""`shepherd run`: one job, in this process, with no server."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from shepherd.cli.inputs import gather, input_options
from shepherd.cli.options import params_options
from shepherd.cli.paths import LocalPath, version_folder
from shepherd.cli.terminal import examples, plain, print_result, say
from shepherd.client import Content
from shepherd.runner import try_model
from shepherd.runner.results import describe


@click.command(
    epilog=examples(
        "shepherd run hello --text 'Good morning'",
        "shepherd run models/whisper/2 talk.wav -p language=cs -o results/",
        "python -m pdb -m shepherd run models/hello/1 photo.jpg",
    )
)
@click.argument("folder", type=LocalPath(file_okay=False, path_type=Path), callback=version_folder)
@input_options(LocalPath)
@params_options
@click.option(
    "-o", "--output", type=LocalPath(file_okay=False, path_type=Path), help="Save all outputs here."
)
def run(
    folder: Path,
    files: tuple[str, ...],
    text: str | None,
    named: tuple[str, ...],
    params: dict[str, Any],
    param: dict[str, Any],
    output: Path | None,
) -> None:
    """Run the model in FOLDER on FILES, and print its result.

    FOLDER may also be NAME:VERSION, under ./models. Inputs are given as for `submit`. The model runs in
    this Python, so its requirements must be installed here.
    """
    inputs = {name: _read(content) for name, content in gather(files, text, named).items()}
    try:
        with _printing_to_stderr():
            trial = try_model(folder, inputs, params | param)
    except (Exception, SystemExit) as error:
        fault = describe(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        if fault.kind != "input" and fault.traceback.startswith("Traceback"):
            say(fault.traceback.rstrip("\n"))
        advice = "\n`run` installs nothing. Install the model's packages in this Python."
        advice = advice if isinstance(error, ModuleNotFoundError) else ""
        raise click.ClickException(plain(fault.message) + advice) from error

    if output is not None:
        _save(trial.files, output)
    elif others := trial.files.keys() - {"output"}:
        say(f"The model also made {', '.join(sorted(others))}. Save them with -o FOLDER.")
    if trial.output is not None and output is None:
        print_result([trial.output])


def _read(content: Content) -> bytes | str:
    if isinstance(content, os.PathLike):
        return Path(content).read_bytes()
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    return content if isinstance(content, str) else content.read()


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
