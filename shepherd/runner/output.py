"""Sends what the runner prints to the node, so that each job's log holds that job's output alone."""

from __future__ import annotations

import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from shepherd.runner import protocol
from shepherd.runner.attribution import current_job, follow_executors, follow_threads, own_job
from shepherd.runner.job import Job


class Output:
    """Takes over standard output and error, for this process and its children."""

    def __init__(self, pipe: Path) -> None:
        self.pipe = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)  # Fails, not hangs, if the node is gone.
        os.set_blocking(self.pipe, True)
        self._lock = threading.RLock()  # A signal's handler may print in the middle of a print.
        self._latest: Job | None = None
        self._shared = self._forked = False
        self._flush_c = _c_flusher()
        self._stdout = sys.stdout = sys.__stdout__ = self._take(1, sys.stdout)  # type: ignore[misc]
        self._stderr = sys.stderr = sys.__stderr__ = self._take(2, sys.stderr)  # type: ignore[misc]
        os.register_at_fork(after_in_child=self._after_fork)
        follow_executors()
        self._leave_threads = follow_threads()

    def expect(self, max_in_flight: int) -> None:
        """The model is loaded, and jobs are about to come."""
        self._shared = max_in_flight > 1
        if self._shared:  # A thread that one job has started may serve the others too.
            self._leave_threads()
        self.flush()

    def start(self, jobs: list[Job]) -> None:
        """Write the start mark. What the caller prints from now on, and tasks that it starts, is theirs."""
        own_job.set(jobs[0])
        with self._lock:
            self._latest = jobs[0]
            os.write(self.pipe, protocol.start_mark([job._ticket for job in jobs]))

    def flush(self) -> None:
        """Empty the buffers that the model has put in the way, before the next job does."""
        self._flush_c()
        if sys.stdout is not self._stdout or sys.stderr is not self._stderr or not self._stdout.write_through:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # It may be anything, or closed.
                    stream.flush()
                    stream.reconfigure(write_through=True)  # type: ignore[union-attr]

    def _take(self, descriptor: int, old: Any) -> io.TextIOWrapper:
        os.dup2(self.pipe, descriptor)
        raw = _Stream(descriptor, old.name, self._write)
        stream = io.TextIOWrapper(raw, old.encoding, old.errors, write_through=True)
        stream.mode = "w"  # type: ignore[misc]
        return stream

    def _write(self, descriptor: int, text: bytes) -> None:
        job = None if self._forked else current_job()
        with self._lock:
            if job is None or (job is self._latest and not self._shared):
                rest = memoryview(text)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            else:
                for record in protocol.log_records(job._ticket if self._shared else 0, text):
                    os.write(self.pipe, record)

    def _after_fork(self) -> None:
        """A child may be a pool's worker, which serves other jobs than the one that started it."""
        self._lock = threading.RLock()
        self._forked = True


class _Stream(io.FileIO):
    def __init__(self, descriptor: int, name: str, write: Callable[[int, bytes], None]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.name = name
        self._write = write

    def write(self, data: Any) -> int:
        text = bytes(memoryview(data))
        self._write(self.fileno(), text)
        return len(text)


def _c_flusher() -> Callable[[], object]:
    """Only `stdout`: to flush every stream, C would wait for one that another thread is reading."""
    libc = ctypes.CDLL(None)
    return partial(
        libc.fflush, ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    )
