"""A handle on one job."""

import codecs
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from json import loads
from pathlib import Path
from typing import Any, Self

from shepherd.client import downloads
from shepherd.client.errors import RequestFailed, StreamBroken, Unreachable, WaitTimeout, failure_of
from shepherd.client.records import FINAL, ErrorInfo, Event, FileInfo, JobInfo, JobState, OnBytes
from shepherd.client.streams import follow_events, follow_log
from shepherd.client.transport import LONGEST_WAIT, Reply, Transport
from shepherd.names import check_job_id

_LEAST_BETWEEN = 0.25


class Job:
    """`info` and the properties are as the node last told them. `refresh` and the waits renew them."""

    def __init__(self, transport: Transport, info: JobInfo) -> None:
        self.info = info
        self._transport = transport
        self._route = f"/v1/jobs/{check_job_id(info['id'])}"

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.model}:{self.version} {self.state}>"

    @property
    def id(self) -> str:
        return self.info["id"]

    @property
    def model(self) -> str:
        return self.info["model"]

    @property
    def version(self) -> str:
        return self.info["version"]

    @property
    def state(self) -> JobState:
        return self.info["state"]

    @property
    def final(self) -> bool:
        return self.state in FINAL

    @property
    def progress(self) -> float | None:
        return self.info["progress"]

    @property
    def error(self) -> ErrorInfo | None:
        return self.info["error"]

    @property
    def outputs(self) -> list[FileInfo]:
        if "output_count" in self.info:  # It was listed without its files.
            self.refresh()
        return self.info["outputs"]

    def refresh(self, wait: float = 0) -> Self:
        """Ask the node. Unless the job is final, the answer takes up to `wait` seconds."""
        return self._ask(wait, math.inf)

    def wait(self, timeout: float | None = None) -> Self:
        """Return when the job is final, however it ended. Raise `WaitTimeout` if `timeout` comes first."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.final:
            try:
                self._ask(max(0, min(LONGEST_WAIT, deadline - time.monotonic())), deadline)
            except Unreachable as error:
                if time.monotonic() >= deadline:
                    raise WaitTimeout(self.info) from error
                raise
            if not self.final and time.monotonic() >= deadline:
                raise WaitTimeout(self.info)
        return self

    def check(self) -> Self:
        """Raise `JobFailed` if the job has failed or was cancelled."""
        if self.final and self.state != "done":
            raise failure_of(self.info)
        return self

    def result(self, timeout: float | None = None) -> bytes:
        """Wait, and return the output named `output`; empty if there is none. Raises `JobFailed`."""
        self.wait(timeout).check()
        return b"".join(self.stream()) if any(file["name"] == "output" for file in self.outputs) else b""

    def json(self, timeout: float | None = None) -> Any:
        """The result, parsed. None if the model returned nothing."""
        return loads(self.result(timeout) or "null")

    def stream(self, name: str = "output") -> Iterator[bytes]:
        """One output of a job that has ended, in chunks."""
        return downloads.fetch(self._transport, f"{self._route}/outputs", name)

    def download(
        self,
        folder: str | os.PathLike[str],
        *,
        only: Callable[[FileInfo], bool] | None = None,
        timeout: float | None = None,
        on_bytes: OnBytes | None = None,
    ) -> list[Path]:
        """Wait, and save the outputs in `folder`. What a failed job has left is saved before `JobFailed`."""
        folder = Path(folder)
        files = [file for file in self.wait(timeout).outputs if only is None or only(file)]
        paths = [downloads.place(folder, file["name"]) for file in files]
        received, total = 0, sum(file["size"] for file in files)

        def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal received
            for chunk in chunks:
                yield chunk
                received += len(chunk)
                if on_bytes is not None:
                    on_bytes(received, total)

        for file, path in zip(files, paths, strict=True):
            downloads.save(counted(self.stream(file["name"])), path)
        self.check()
        folder.mkdir(parents=True, exist_ok=True)
        return paths

    def events(self) -> Iterator[Event]:
        """Follow the job up to its final `state`. An attempt that is run again emits its outputs again."""
        for _, event in self._events(None):
            yield event

    def pieces(self, on_state: Callable[["Job"], None] | None = None) -> "Stream":
        """What the model yields or emits, from the first piece on. `on_state` is told of each state."""
        return Stream(self, None, on_state)

    def logs(self, tail: int | None = None) -> str:
        """What the model has printed so far, or the last `tail` lines of it."""
        reply = self._transport.request("GET", f"{self._route}/logs", {"tail": tail})
        return reply.content.decode(errors="replace")

    def follow(self, tail: int | None = None) -> Iterator[str]:
        """The log as it is printed, until the job ends. A piece need not be a whole line."""
        yield from codecs.iterdecode(follow_log(self._transport, self._route, tail), "utf-8", "replace")
        self.refresh()

    def cancel(self) -> Self:
        return self._control("cancel", lambda: self.state == "cancelled")

    def retry(self) -> Self:
        """Queue a failed or cancelled job again."""
        return self._control("retry", lambda: self.state not in ("failed", "cancelled"))

    def delete(self) -> None:
        """Remove a final job, files and all."""
        try:
            self._transport.request("DELETE", self._route)
        except RequestFailed as error:
            if not (error.repeated and error.code == "unknown_job"):
                raise

    def _events(self, opened: Reply | None) -> Generator[tuple[str | None, Event], None, None]:
        with closing(follow_events(self._transport, self._route, opened)) as events:
            for event_id, event in events:
                if event.kind == "state":
                    self.info = event.data
                elif event.kind == "progress":
                    self.info = {**self.info, "progress": event.data["progress"]}
                yield event_id, event

    def _ask(self, wait: float, deadline: float) -> Self:
        began, query = time.monotonic(), {"wait": round(wait, 3) or None}
        self.info = self._transport.request("GET", self._route, query, deadline=deadline).json("history")
        if not self.final:  # A node that is stopping holds no request, and a loop must not hammer it.
            time.sleep(max(0, began + min(wait, _LEAST_BETWEEN) - time.monotonic()))
        return self

    def _control(self, action: str, has_happened: Callable[[], bool]) -> Self:
        try:
            self.info = self._transport.request("POST", f"{self._route}/{action}").json()
        except RequestFailed as error:
            # The node refuses a second try if the first one got through, and only its reply was lost.
            if not (error.repeated and error.status == 409 and self.refresh() and has_happened()):
                raise
        return self


class Stream:
    """The pieces of one run of a job, each once and in order, through lost connections.

    It ends when the job is done, and otherwise raises `JobFailed` or `StreamBroken`.
    """

    def __init__(self, job: Job, opened: Reply | None, on_state: Callable[[Job], None] | None = None) -> None:
        self.job = job
        self._opened = opened
        self._pieces = _pieces(job, opened, on_state)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._pieces)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Hang up."""
        self._pieces.close()
        if self._opened is not None:
            self._opened.close()


def _pieces(
    job: Job, opened: Reply | None, on_state: Callable[[Job], None] | None
) -> Generator[Any, None, None]:
    run = None
    with closing(job._events(opened)) as events:
        for event_id, event in events:
            if event.kind == "gap":
                raise StreamBroken(
                    job.id, "Some of its pieces were no longer kept when they were to be read."
                )
            if event.kind == "output":
                if run not in (None, run := (event_id or "").partition(".")[0]):
                    raise StreamBroken(job.id, "Its run was lost, and it has started over.")
                yield event.data
            elif event.kind == "state" and on_state is not None:
                on_state(job)
    job.check()
