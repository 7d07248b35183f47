"""A handle on one job."""

import codecs
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing
from json import loads
from pathlib import Path
from typing import Any, Self

from shepherd.client import downloads
from shepherd.client.errors import StreamBroken, WaitTimeout, failure_of
from shepherd.client.handle import Handle
from shepherd.client.records import FINAL, ErrorInfo, Event, FileInfo, JobInfo, JobState, OnBytes
from shepherd.client.streams import follow_events, follow_log
from shepherd.client.transport import AsyncReply, Transport
from shepherd.names import check_job_id


class JobView:
    """`info` and the properties are as the node last told them. `refresh` and the waits renew them."""

    info: JobInfo

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.model}:{self.version} {self.state}>"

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

    def check(self) -> Self:
        """Raise `JobFailed` if the job has failed or was cancelled."""
        if self.final and self.state != "done":
            raise failure_of(self.info)
        return self


class AsyncJob(JobView, Handle):
    def __init__(self, transport: Transport, info: JobInfo) -> None:
        self.info = info
        super().__init__(transport, f"/v1/jobs/{check_job_id(info['id'])}", "history")

    @property
    def outputs(self) -> list[FileInfo]:
        if "output_count" in self.info:
            raise RuntimeError("This job was listed without its files. First `await job.refresh()`.")
        return self.info["outputs"]

    async def result(self, timeout: float | None = None) -> bytes:
        """Wait, and return the output named `output`; empty if there is none. Raises `JobFailed`."""
        (await self.wait(timeout)).check()
        if not any(file["name"] == "output" for file in await self._outputs()):
            return b""
        return b"".join([chunk async for chunk in self.stream()])

    async def json(self, timeout: float | None = None) -> Any:
        """The result, parsed. None if the model returned nothing."""
        return loads(await self.result(timeout) or "null")

    def stream(self, name: str = "output") -> AsyncGenerator[bytes, None]:
        """One output of a job that has ended, in chunks."""
        return downloads.fetch(self._transport, f"{self._route}/outputs", name)

    async def download(
        self,
        folder: str | os.PathLike[str],
        *,
        only: Callable[[FileInfo], bool] | None = None,
        timeout: float | None = None,
        on_bytes: OnBytes | None = None,
    ) -> list[Path]:
        """Wait, and save the outputs in `folder`. What a failed job has left is saved before `JobFailed`."""
        await self.wait(timeout)
        folder = Path(folder)
        files = [file for file in await self._outputs() if only is None or only(file)]
        paths = [downloads.place(folder, file["name"]) for file in files]
        received, total = 0, sum(file["size"] for file in files)
        for file, path in zip(files, paths, strict=True):
            async with aclosing(self.stream(file["name"])) as chunks:
                with downloads.saving(path) as saved:
                    async for chunk in chunks:
                        received += saved.write(chunk)
                        if on_bytes is not None:
                            on_bytes(received, total)
        self.check()
        folder.mkdir(parents=True, exist_ok=True)
        return paths

    async def events(self) -> AsyncGenerator[Event, None]:
        """Follow the job up to its final `state`. An attempt that is run again emits its outputs again."""
        async with aclosing(self._events(None)) as events:
            async for _, event in events:
                yield event

    def pieces(self, on_state: Callable[["AsyncJob"], None] | None = None) -> "AsyncStream":
        """What the model yields or emits, from the first piece on. `on_state` is told of each state."""
        return AsyncStream(self, on_state)

    async def logs(self, tail: int | None = None) -> str:
        """What the model has printed so far, or the last `tail` lines of it."""
        reply = await self._transport.request("GET", f"{self._route}/logs", {"tail": tail})
        return reply.content.decode(errors="replace")

    async def follow(self, tail: int | None = None) -> AsyncGenerator[str, None]:
        """The log as it is printed, until the job ends. A piece need not be a whole line."""
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        async with aclosing(follow_log(self._transport, self._route, tail)) as chunks:
            async for chunk in chunks:
                if text := decode(chunk):
                    yield text
        if text := decode(b"", final=True):
            yield text
        await self.refresh()

    async def cancel(self) -> Self:
        return await self._control("cancel", lambda: self.state == "cancelled")

    async def retry(self) -> Self:
        """Queue a failed or cancelled job again."""
        return await self._control("retry", lambda: self.state not in ("failed", "cancelled"))

    def _late(self) -> WaitTimeout:
        return WaitTimeout(self.info)

    async def _outputs(self) -> list[FileInfo]:
        if "output_count" in self.info:  # It was listed without its files.
            await self.refresh()
        return self.outputs

    async def _events(self, opened: AsyncReply | None) -> AsyncGenerator[tuple[str | None, Event], None]:
        async with aclosing(follow_events(self._transport, self._route, opened)) as events:
            async for event_id, event in events:
                if event.kind == "state":
                    self.info = event.data
                elif event.kind == "progress":
                    self.info = {**self.info, "progress": event.data["progress"]}
                yield event_id, event


class AsyncStream:
    """The pieces of one run of a job, each once and in order, through lost connections.

    It ends when the job is done, and otherwise raises `JobFailed` or `StreamBroken`. A new job is submitted
    when the stream is first awaited, entered or iterated over.
    """

    def __init__(
        self,
        source: AsyncJob | Callable[[], Awaitable[tuple[AsyncJob, AsyncReply]]],
        on_state: Callable[[AsyncJob], None] | None = None,
    ) -> None:
        self._source = source
        self._opened: AsyncReply | None = None
        self._on_state = on_state
        self._pieces: AsyncGenerator[Any, None] | None = None

    @property
    def job(self) -> AsyncJob:
        if not isinstance(self._source, AsyncJob):
            raise RuntimeError("The stream has not begun. Use `async with`, or `await` it.")
        return self._source

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._pieces is None:
            self._pieces = _pieces((await self).job, self._opened, self._on_state)
        return await anext(self._pieces)

    async def __aenter__(self) -> Self:
        if not isinstance(self._source, AsyncJob):
            self._source, self._opened = await self._source()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Hang up."""
        if isinstance(self._source, AsyncJob):
            self._pieces = self._pieces or _pieces(self._source, None, None)
            await self._pieces.aclose()
        if self._opened is not None:
            self._opened.close()


async def _pieces(
    job: AsyncJob, opened: AsyncReply | None, on_state: Callable[[AsyncJob], None] | None
) -> AsyncGenerator[Any, None]:
    run = None
    async with aclosing(job._events(opened)) as events:
        async for event_id, event in events:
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
