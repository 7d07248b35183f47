"""A server on loopback, in a process group of its own that ends with the `with` block."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import urllib3

from tests.bench.run import BenchError
from tests.fixtures.support import CACHE, free_port

START_SECONDS, STOP_SECONDS = 90, 10


class Server:
    def __init__(self, name: str, command: Sequence[str | Path], folder: Path) -> None:
        port = free_port()
        self.name = name
        self.url = f"http://127.0.0.1:{port}"
        self._log = folder / "server.log"
        # Nothing else is inherited, so no variable can point a server at a proxy or a telemetry collector.
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "DO_NOT_TRACK": "1",
            "OTEL_SDK_DISABLED": "true",
            "EMBED_WEIGHTS": str(CACHE / "all-MiniLM-L6-v2"),
        } | {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*command, "--port", str(port)],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.process = psutil.Process(self._process.pid)

    def await_ready(self, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(urllib3.exceptions.HTTPError):
                if urllib3.request("GET", self.url + path, retries=False, timeout=5).status == 200:
                    return
            time.sleep(0.05)
        raise BenchError(f"{self.name} did not start.")

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def stop(self) -> None:
        try:
            self.thaw()
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            self._process.wait()

    def log_tail(self) -> str:
        return self._log.read_text(errors="replace")[-3000:]

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


@contextmanager
def serving(name: str, command: Sequence[str | Path], folder: Path, ready: str) -> Iterator[Server]:
    """Run the command with `--port N` added, and wait until the path `ready` answers.

    An error that names this server gains the end of its log, which is about to be removed.
    """
    server = Server(name, command, folder)
    try:
        server.await_ready(ready)
        yield server
    except BenchError as error:
        if name in error.message and (tail := server.log_tail()):
            error.message += f"\n\nThe end of {name}'s log:\n{tail}"
        raise
    finally:
        server.stop()
