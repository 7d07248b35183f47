"""What can be seen of a task: its graphs, and its `out/`. While it runs, its node is asked."""

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from shepherd.config.settings import MiB
from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import File, Job
from shepherd.names import quoted
from shepherd.service.jobs import Jobs
from shepherd.service.node_calls import NodeCalls
from shepherd.sheep.folders import content_type
from shepherd.sheep.graphs import GRAPHS, NOTE, Graphs
from shepherd.sheep.live import LiveJobs, run_name
from shepherd.sheep.workdir import Workdir

_CHUNK = MiB
_TO_BE_STORED = 5.0
_HERE, _LEAVING, _MISSING = b"+", b">", b"-"
"""The first byte of an answer about `out/`. There is none if the task is not on that node."""


class Tasks:
    def __init__(self, jobs: Jobs, node_calls: NodeCalls, live_jobs: LiveJobs) -> None:
        self._jobs = jobs
        self._ask = node_calls.ask_about
        self._lives = live_jobs.lives
        node_calls.register("graphs", self._answer_graphs)
        node_calls.register("out", self._answer_out)

    async def graphs(self, job: Job) -> Graphs:
        if answer := await self._ask(job, "graphs"):
            note, _, content = answer.partition(b"\n")
            return Graphs(content, note.decode())
        job = await self._jobs.again(job, files=False)  # It may have finished in between.
        kept = {
            file.name: await self._jobs.content(file) for file in job.records if file.name in (GRAPHS, NOTE)
        }
        return Graphs(kept.get(GRAPHS, b"[]"), kept.get(NOTE, b"").decode())

    async def out(self, job: Job) -> tuple[str, list[tuple[str, int]]]:
        """A name for the present attempt, and the names and sizes of its files."""
        if answer := await self._ask_about_out(job):
            return run_name(job), [(name, size) for name, size in json.loads(answer[1:])]
        job = await self._jobs.get(job.id, owner=job.owner)
        return run_name(job) if job.token else "", [(file.name, file.size) for file in job.outputs]

    async def file(self, job: Job, name: str) -> tuple[Job, File]:
        """The two go to `read`."""
        if (answer := await self._ask_about_out(job, name)).startswith(_HERE):
            return job, File(name, int(answer[1:]), content_type(name))
        with suppress(NotFound):
            file = await self._jobs.file(job.id, "output", name, job.owner)
            return job._replace(outputs=(file,)), file
        raise NotFound(
            f"Job `{job.id}` has no file {quoted(name)} in out/. `GET /v1/jobs/{job.id}/out` lists them.",
            code="unknown_file",
        )

    async def read(self, job: Job, file: File, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        if job.outputs:
            async with aclosing(self._jobs.read(file, start, stop)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        while start < stop:
            if not (chunk := (await self._ask(job, "out", file.name, start, min(stop - start, _CHUNK)))[1:]):
                raise Unavailable(f"{quoted(file.name)} has shrunk or moved while it was read. Ask again.")
            start += len(chunk)
            yield chunk

    async def _ask_about_out(self, job: Job, *question: Any) -> bytes:
        """The node's answer; or none, if the ledger is to be asked."""
        answer = await self._ask(job, "out", *question)
        if answer not in (b"", _LEAVING):
            return answer
        deadline = time.monotonic() + _TO_BE_STORED
        while answer == _LEAVING:
            if time.monotonic() > deadline:
                raise Unavailable(f"The outputs of job `{job.id}` are being stored.")
            await asyncio.sleep(0.1)
            answer = await self._ask(job, "out", *question)
        return b""

    def _workdir(self, token: str) -> Workdir | None:
        return live.workdir if (live := self._lives.get(token)) else None

    async def _answer_graphs(self, token: str) -> bytes:
        if (workdir := self._workdir(token)) is None:
            return b""
        graphs = await asyncio.to_thread(workdir.read_graphs)
        return graphs.note.encode() + b"\n" + graphs.content

    async def _answer_out(self, token: str, *question: Any) -> bytes:
        if (workdir := self._workdir(token)) is None:
            return b""
        answer = await asyncio.to_thread(_look, workdir, *question)
        return _LEAVING if workdir.closed else answer


def _look(workdir: Workdir, name: str | None = None, start: int | None = None, count: int = 0) -> bytes:
    """The list of files, the size of one, or a part of it. This blocks."""
    if name is None:
        return _HERE + json.dumps(workdir.out()).encode()
    try:
        with workdir.open(f"out/{name}") as file:
            if start is None:
                return _HERE + b"%d" % os.fstat(file.fileno()).st_size
            return _HERE + os.pread(file.fileno(), count, start)
    except OSError:
        return _MISSING
