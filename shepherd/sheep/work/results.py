"""Settles the jobs that have left a runner: stores their outputs and logs, then commits them."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from shepherd.config.units import format_size
from shepherd.errors import Malformed, Unavailable
from shepherd.jobs import Failure, FailureKind, File, Job, State
from shepherd.ledger.writer import Writer
from shepherd.runner.protocol import Answer
from shepherd.sheep.files import Staging, content_type, is_shortage, remove, take_outputs
from shepherd.sheep.live import LiveJobs
from shepherd.sheep.retry import retrying

_NEARLY_FULL = 16 * 2**20


class Results:
    """One sheep's results. They are settled while its next jobs run, and while it swaps."""

    def __init__(
        self,
        writer: Writer,
        staging: Staging,
        live_jobs: LiveJobs,
        output_limit: Callable[[], int],
        tasks: asyncio.TaskGroup,
        settled: Callable[[], None],
    ) -> None:
        self.pending = 0
        self._lives = live_jobs.lives
        self._writer = writer
        self._staging = staging
        self._output_limit = output_limit
        self._tasks = tasks
        self._settled = settled
        self._collecting: set[asyncio.Future[None]] = set()

    def settle(self, job: Job, answer: Answer | None = None, folder: Path | None = None) -> None:
        """Commit the job in the state that it has, with what is in its `folder`."""
        self.pending += 1
        if folder is not None:
            collected = asyncio.get_running_loop().create_future()
            self._collecting.add(collected)
            collected.add_done_callback(self._collecting.discard)
            keeps = job.state is State.DONE or (answer is not None and job.container is not None)
            settle = self._settle_outputs if keeps else self._settle_without_outputs
            self._tasks.create_task(settle(job, folder, answer or Answer(0), collected))
        elif job.token in self._lives or (job.outputs and not self._stays_inline(job.outputs[0].size)):
            self._tasks.create_task(self._store_and_commit(job, {}))
        else:
            self._writer.end(job).add_done_callback(self._count_off)

    def discard(self, folder: Path) -> None:
        self._tasks.create_task(self._staging.discard(folder))

    async def collected(self) -> None:
        """Wait until no result is left in a runner's folder."""
        if self._collecting:
            await asyncio.wait(self._collecting)

    async def _settle_outputs(
        self, job: Job, folder: Path, answer: Answer, collected: asyncio.Future[None]
    ) -> None:
        paths: dict[str, Path] = {}
        private = await retrying(self._staging.private_folder)
        try:
            try:
                paths, sizes = await asyncio.to_thread(_take, folder, private)
            except (OSError, Malformed) as error:
                job = _without_outputs(job, error)
            collected.set_result(None)
            files = [
                File(name, sizes[name], (name == "output" and answer.content_type) or content_type(name))
                for name in paths
            ]
            await self._store_and_commit(job._replace(outputs=tuple(files) or job.outputs), paths)
        finally:
            await remove(private)

    async def _settle_without_outputs(
        self, job: Job, folder: Path, answer: Answer, collected: asyncio.Future[None]
    ) -> None:
        """A job that filled the disk by itself has failed. If it is full without it, the job runs again."""
        await self._staging.discard(folder)
        collected.set_result(None)
        if ran_out_of_disk(answer):
            try:
                await self._check_disk()
            except Unavailable:
                await retrying(self._check_disk)
                job = job._replace(failure=None, finished_at=None).requeued(
                    time.time(), reason="The disk was full."
                )
        await self._store_and_commit(job, {})

    async def _check_disk(self) -> None:
        if (await asyncio.to_thread(shutil.disk_usage, self._staging.scratch)).free < _NEARLY_FULL:
            raise Unavailable("The disk is full.")

    async def _store_and_commit(self, job: Job, paths: dict[str, Path]) -> None:
        place = f"{job.key}/{job.token}"
        size, limit = sum(file.size for file in job.outputs), self._output_limit()
        if size > limit:
            cause = f"They take {format_size(size)}, and `limits.output_size` is {format_size(limit)}."
            job = _without_outputs(job, Malformed(cause))
        inline = self._stays_inline(size)
        outputs = [
            await self._keep(file, paths.get(file.name), None if inline else f"{place}/outputs/{position}")
            for position, file in enumerate(job.outputs)
        ]
        job = job._replace(outputs=tuple(outputs))
        if (live := self._lives.get(job.token)) and job.state.final:
            records = live.records(done=job.state is State.DONE)
            job = job._replace(records=tuple([await self._record(file, place) for file in records]))
            if live.log is not None:
                text = live.log.content()
                job = job._replace(
                    log=await self._record(File("log", len(text), "text/plain", None, text), place)
                )

        counted = await self._writer.end(job)
        self._lives.pop(job.token, None)
        self._count_off()
        if counted is False:
            with suppress(Unavailable):
                await self._staging.store.delete(place)

    async def _record(self, file: File, place: str) -> File:
        return await self._keep(
            file, None, None if file.size < self._staging.inline_below else f"{place}/{file.name}"
        )

    async def _keep(self, file: File, path: Path | None, key: str | None) -> File:
        """Put the file in the store under `key`; with no key, ready it for the ledger."""
        store = self._staging.store
        if key is None:
            if path is None:
                return file
            return file._replace(data=await retrying(partial(asyncio.to_thread, path.read_bytes)))
        await retrying(partial(store.adopt, key, path) if path else partial(store.put, key, file.data or b""))
        return file._replace(key=key)

    def _stays_inline(self, size: int) -> bool:
        return size < self._staging.inline_below and size <= self._output_limit()

    def _count_off(self, _: object = None) -> None:
        self.pending -= 1
        self._settled()


def ran_out_of_disk(answer: Answer) -> bool:
    return answer.fault is not None and answer.fault.kind == "disk"


def _take(folder: Path, private: Path) -> tuple[dict[str, Path], dict[str, int]]:
    paths = take_outputs(folder, private) if os.path.lexists(folder) else {}  # The model may have removed it.
    return paths, {name: path.stat().st_size for name, path in paths.items()}


def _without_outputs(job: Job, error: OSError | Malformed) -> Job:
    job, message = job._replace(outputs=()), f"The outputs cannot be taken: {error}"
    if job.state is not State.DONE:  # A task, which has ended for a reason of its own.
        failure = job.failure and replace(job.failure, message=f"{job.failure.message} {message}")
        return job._replace(failure=failure)
    if is_shortage(error):
        return job._replace(finished_at=None).requeued(time.time(), reason=message)
    return job.failed(Failure(FailureKind.MODEL, message), time.time())
