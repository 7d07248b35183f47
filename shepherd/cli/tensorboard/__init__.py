"""`shepherd tensorboard`: a local TensorBoard on a job's event files."""

import posixpath
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from shepherd.cli.remote import job_argument, remote, reworded
from shepherd.cli.tensorboard.board import Board, find_tensorboard
from shepherd.cli.tensorboard.event_files import EventFiles
from shepherd.cli.terminal import examples, say
from shepherd.client import Client, Job, RequestFailed, Unreachable
from shepherd.errors import Malformed, NotFound
from shepherd.names import check_file_name

_WHILE_IT_RUNS, _ONCE_FINAL = 1.0, 5.0
"""Seconds between updates. A final job may yet be retried."""


def _subfolder(context: click.Context, parameter: click.Parameter, text: str) -> str:
    try:
        return "" if (path := posixpath.normpath(text)) == "." else check_file_name(path)
    except Malformed:
        raise click.BadParameter("it must be a folder inside the task's out/, such as logs/train.") from None


@click.command(
    epilog=examples("shepherd tensorboard run1", "shepherd tensorboard run1 --logdir logs --port 0")
)
@job_argument("job_id", metavar="JOB")
@click.option(
    "--logdir", default="", callback=_subfolder, metavar="SUBFOLDER", help="Show only this folder of out/."
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="0 takes any.  [default: 6006, or the next that is free]",
)
@remote
def tensorboard(client: Client, job_id: str, logdir: str, port: int | None) -> None:
    """Show the event files of a running or finished task in a TensorBoard on this machine, until Ctrl-C."""
    command = find_tensorboard()
    job = client.job(job_id)
    with _until_stopped(), tempfile.TemporaryDirectory(prefix="shepherd-tensorboard-") as scratch:
        (copy := Path(scratch, "events")).mkdir()
        files = EventFiles(client, job.id, logdir, copy, lambda warning: say(warning, "yellow"))
        files.update()
        _check_found(job, files, logdir)
        board = Board(command, copy, Path(scratch), port)
        try:
            board.start()
            click.echo(f"http://127.0.0.1:{board.port}/")
            waiting = "" if files.sizes else ", which has no event files yet"
            say(f"TensorBoard follows job `{job.id}`{waiting}. Press Ctrl-C to end it.")
            _follow(job, files, board, logdir)
        finally:
            board.stop()


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Being told to stop is this command's normal end. Under `nohup`, a hang-up stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(job: Job, files: EventFiles, board: Board, logdir: str) -> None:
    """Trouble with the node does not end it: TensorBoard goes on showing what has been copied."""
    shown, told = files.generation, None
    while True:
        board.watch(_ONCE_FINAL if job.final else _WHILE_IT_RUNS)
        try:
            job.refresh()
            files.update()
        except (Unreachable, RequestFailed) as error:
            trouble = reworded(error) if isinstance(error, RequestFailed) else str(error)
            if trouble != told:
                say(f"{trouble} TensorBoard shows what was copied before.", "yellow")
            told = trouble
            continue
        told = None
        _check_found(job, files, logdir)
        if files.generation != shown:
            # It never reads a file from the start again, and would join the two runs' curves.
            say(f"Job `{job.id}` has begun its event files anew, so TensorBoard starts afresh.")
            board.stop()
            board.start()
            shown = files.generation


def _check_found(job: Job, files: EventFiles, logdir: str) -> None:
    if job.final and not files.sizes:
        where = f"under `{logdir}` in" if logdir else "among"
        raise NotFound(
            f"Job `{job.id}` has ended with no event files {where} its outputs. "
            "A task must write them, with `tfevents` in their names, inside its out/."
        )
