"""`shepherd tensorboard`: a local TensorBoard on a job's event files."""

import os
import posixpath
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import click

from shepherd.cli.remote import job_argument, remote, reworded
from shepherd.cli.terminal import examples, say
from shepherd.client import Client, Job, RequestFailed, TransferFailed, Unreachable
from shepherd.client.downloads import place
from shepherd.errors import Malformed, NotFound, ShepherdError
from shepherd.names import check_file_name

_WHILE_IT_RUNS, _ONCE_FINAL = 1.0, 5.0
"""Seconds between updates. A final job may yet be retried."""

_TO_START, _TO_STOP = 120, 5
_LISTENING = re.compile(r"TensorBoard \S+ at http://127\.0\.0\.1:([0-9]+)/")


class EventFiles:
    """A local copy of a job's event files, kept current by fetching only what is new."""

    def __init__(
        self, client: Client, job_id: str, under: str, folder: Path, warn: Callable[[str], None]
    ) -> None:
        """`under` is empty, or the subfolder of the outputs that `folder` is to be a copy of."""
        self._client = client
        self._route = f"/v1/jobs/{job_id}/out"
        self._prefix = f"{under}/" if under else ""
        self._folder = folder
        self._warn = warn
        self._run: str | None = None
        self._refused: set[str] = set()
        self.sizes: dict[str, int] = {}
        """By name on the node: how much has been copied."""
        self.generation = 0
        """Counts the times that the copy was begun afresh."""

    def update(self) -> None:
        """An update that breaks off leaves every file a true beginning of its original."""
        listing = self._client.request("GET", self._route).json("files")
        sizes = {file["name"]: file["size"] for file in listing["files"] if self._is_wanted(file["name"])}
        if not sizes:
            return  # Between two runs, the last one's curves are worth more than none.
        rewritten = any(sizes.get(name, size) < size for name, size in self.sizes.items())
        if self.sizes and (listing["run"] != self._run or rewritten):
            shutil.rmtree(self._folder)
            self._folder.mkdir()
            self.sizes.clear()
            self.generation += 1
        self._run = listing["run"]
        for name, size in sizes.items():
            if size > self.sizes.get(name, 0) and name not in self._refused:
                self._append(name, size)

    def _is_wanted(self, name: str) -> bool:
        return name.startswith(self._prefix) and "tfevents" in name.rpartition("/")[2]

    def _append(self, name: str, size: int) -> None:
        try:
            path = place(self._folder, name.removeprefix(self._prefix))
        except TransferFailed as error:
            self._refused.add(name)
            self._warn(str(error))
            return
        start = self.sizes.get(name, 0)
        try:
            reply = self._client.request(
                "GET",
                f"{self._route}/{quote(name)}",
                headers={"Range": f"bytes={start}-{size - 1}"},
                stream=True,
            )
        except RequestFailed as error:
            if error.status in (404, 416):  # It has changed since the listing; the next one says how.
                return
            raise
        path.parent.mkdir(parents=True, exist_ok=True)
        with reply, path.open("ab") as file:
            repeated = 0 if reply.status == 206 else start  # A proxy may drop the range.
            for chunk in reply.chunks():
                self.sizes[name] = self.sizes.get(name, 0) + file.write(chunk[repeated:])
                repeated = max(0, repeated - len(chunk))


def _find_tensorboard() -> list[str]:
    if find_spec("tensorboard"):
        return [sys.executable, "-P", "-m", "tensorboard.main"]
    if program := shutil.which("tensorboard"):
        return [program]
    raise ShepherdError(
        "TensorBoard is an optional extra, and is not installed. Get it with `pip install tensorboard`."
    )


class Board:
    """A TensorBoard process on loopback."""

    def __init__(self, command: list[str], logdir: Path, scratch: Path, port: int | None) -> None:
        """Without a `port`, TensorBoard takes 6006, or the next that is free."""
        self.port = port
        self._command = [
            *command,
            f"--logdir={logdir}",
            "--host=127.0.0.1",
            "--reload_interval=2",
            # Or it would follow only the last file of each folder.
            "--reload_multifile=true",
            "--reload_multifile_inactive_secs=-1",
        ]
        self._scratch = scratch
        self._log = scratch / "tensorboard.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Return once it listens. A later start takes the same port."""
        environment = {**os.environ, "TMPDIR": str(self._scratch)}
        environment.pop("SHEPHERD_TOKEN", None)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*self._command, *([] if self.port is None else [f"--port={self.port}"])],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )
        deadline = time.monotonic() + _TO_START
        while not (listening := _LISTENING.search(self._log.read_text(errors="replace"))):
            if time.monotonic() > deadline:
                raise self._failure(f"did not start in {_TO_START} s")
            self.watch(0.1)
        self.port = int(listening[1])

    def watch(self, seconds: float) -> None:
        """Pause for that long, or raise as soon as it has ended."""
        assert self._process is not None
        try:
            code = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return
        raise self._failure(f"ended with code {code}")

    def stop(self) -> None:
        if self._process is None:
            return
        self._process.terminate()
        try:
            self._process.wait(_TO_STOP)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()

    def _failure(self, what: str) -> ShepherdError:
        words = "\n".join(self._log.read_text(errors="replace").strip().splitlines()[-5:])
        return ShepherdError(f"TensorBoard {what}:\n{words}")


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
    command = _find_tensorboard()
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
