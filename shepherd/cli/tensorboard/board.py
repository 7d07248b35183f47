"""Finds, starts and stops TensorBoard itself."""

import os
import re
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from shepherd.errors import ShepherdError

_TO_START, _TO_STOP = 120, 5
_LISTENING = re.compile(r"TensorBoard \S+ at http://127\.0\.0\.1:([0-9]+)/")


def find_tensorboard() -> list[str]:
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
