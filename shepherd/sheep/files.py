"""A job's files, to the runner and back; and the commit of its end, once they are stored."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shepherd import clock
from shepherd.config.settings import KiB, Settings
from shepherd.config.units import format_size
from shepherd.errors import Malformed, Unavailable
from shepherd.jobs import Failure, FailureKind, File, Job, State
from shepherd.ledger.writer import Writer
from shepherd.names import new_key
from shepherd.runner.protocol import Answer
from shepherd.sheep.events import Ending, Inputs
from shepherd.sheep.folders import (
    NEARLY_FULL,
    content_type,
    hand_over,
    is_shortage,
    remove,
    space_taken,
    take_outputs,
)
from shepherd.sheep.launchers.launcher import Remote
from shepherd.sheep.live import LiveJobs
from shepherd.sheep.logs import Log
from shepherd.sheep.retry import retrying
from shepherd.sheep.token_counts import with_tokens
from shepherd.sheep.transfers import Transfers
from shepherd.storage import Store

IN_MESSAGE = 512 * KiB
"""Inputs that together take no more travel inside the message, and touch no file."""
_WAITS_IN_LEDGER = 64 * KiB
"""Outputs below this that have a `to` do not go by way of the store."""
_DISK_WAS_FULL = "The disk was full."
_MOST_SHORTAGES = 2
"""A job that meets the same one again and again is its cause."""


def needs_folder(job: Job) -> bool:
    return sum(file.size for file in job.inputs) > IN_MESSAGE


@dataclass
class _BatchLog:
    """The log that jobs which end together share. It is stored when the last of them is ready to commit."""

    log: Log
    missing: int
    stored: asyncio.Future[File]


class JobFiles:
    """One sheep's. Results are stored while its next jobs run, and while it swaps. Outages are waited out."""

    def __init__(
        self,
        store: Store,
        transfers: Transfers,
        scratch: Path,
        writer: Writer,
        live_jobs: LiveJobs,
        settings: Callable[[], Settings],
        tasks: asyncio.TaskGroup,
        committed: Callable[[], None],
    ) -> None:
        self.pending = 0
        """Ends that are not committed yet."""
        self._store = store
        self._transfers = transfers
        self._scratch = scratch
        self._writer = writer
        self._lives = live_jobs.lives
        self._settings = settings
        self._inline_below = settings().inline_below
        self._tasks = tasks
        self._committed = committed
        self._collecting: set[asyncio.Future[None]] = set()
        self._batch_logs: dict[str | None, _BatchLog] = {}
        """By token."""

    async def fetch(self, job: Job) -> Inputs:
        """Read the inputs into memory."""
        return {
            file.name: await retrying(partial(self._store.get, file.key)) if file.key else file.data
            for file in job.inputs
        }

    async def place(self, job: Job, folder: Path) -> Inputs:
        """Make `folder`, with the inputs in it."""
        await retrying(partial(self._place, job, folder))
        return {file.name: None if file.key else file.data for file in job.inputs}

    async def peek(self, job: Job) -> File:
        """The job's `from` as its input, with the data if that can travel in a message."""
        return await self._transfers.peek(job.options.source or "", IN_MESSAGE, self._input_size)

    async def place_source(self, job: Job, source: File, folder: Path) -> File:
        """Make `folder`, with the job's `from` in it."""

        async def place() -> int:
            async with self._becoming(folder) as inputs:
                url = job.options.source or ""
                return await self._transfers.download(url, inputs / source.name, self._input_size)

        return source._replace(size=await retrying(place))

    def settle(
        self, endings: list[Ending], work: Path, on_disk: set[int], remote: Remote | None = None
    ) -> None:
        """Commit the jobs, each with what is in its folder under `work`. They are taken out of `on_disk`."""
        small, inline_below = [], min(self._inline_below, self._settings().limits.output_size + 1)
        if self._lives:
            self._share_logs(endings)
        for ticket, job, answer in endings:
            if job is not None and job.options.source:
                job = job._replace(inputs=())  # They are the bucket's, and not the ledger's.
            if ticket in on_disk or (
                answer and (answer.folder or (answer.fault and _ran_out_of_disk(answer)))
            ):
                on_disk.discard(ticket)
                self._settle_folder(job, answer, work / str(ticket), remote)
            elif job is None:
                continue
            elif (
                job.token in self._lives
                or job.options.destination
                or job.options.path
                or (job.outputs and job.outputs[0].size >= inline_below)
            ):
                self.pending += 1
                self._tasks.create_task(self._store_and_commit(job, {}))
            else:
                small.append(job)
        if small:
            self.pending += len(small)
            self._writer.end(*small).add_done_callback(partial(self._count_off, len(small)))

    async def collected(self) -> None:
        """Wait until no result is left in a runner's folder."""
        if self._collecting:
            await asyncio.wait(self._collecting)

    def _share_logs(self, endings: list[Ending]) -> None:
        tokens: dict[Log, list[str | None]] = {}
        for _, job, _ in endings:
            if job and job.state.final and (live := self._lives.get(job.token)) and live.log is not None:
                tokens.setdefault(live.log, []).append(job.token)
        for log, batch in tokens.items():
            if len(batch) > 1 and len(batch) * log.written >= self._inline_below:
                shared = _BatchLog(log, len(batch), asyncio.get_running_loop().create_future())
                self._batch_logs |= dict.fromkeys(batch, shared)

    async def _batch_log(self, shared: _BatchLog) -> File:
        """Its folder is no job's own, and stays while any names it. So all must name it in one commit."""
        shared.missing -= 1
        if not shared.missing:
            shared.stored.set_result(await self._keep(_as_file(shared.log), None, f"{new_key()}/log"))
        return await shared.stored

    async def _place(self, job: Job, folder: Path) -> None:
        async with self._becoming(folder) as inputs:
            for file in job.inputs:
                if file.key:
                    await self._store.copy_to(file.key, inputs / file.name)

    @property
    def _input_size(self) -> int:
        return self._settings().limits.input_size

    @asynccontextmanager
    async def _becoming(self, folder: Path) -> AsyncIterator[Path]:
        """Gives the place for the inputs, where the model cannot reach it until the block has ended."""
        private = await self._private_folder()
        try:
            yield private / "inputs"
            await asyncio.to_thread(hand_over, private, folder)
        except BaseException:
            await remove(private)
            raise

    def _settle_folder(
        self, job: Job | None, answer: Answer | None, folder: Path, remote: Remote | None
    ) -> None:
        if remote and (job is None or job.state is not State.DONE):
            remote.drop(folder)
        if job is None:
            self._tasks.create_task(self._discard(folder))
            return
        self.pending += 1
        collected = asyncio.get_running_loop().create_future()
        self._collecting.add(collected)
        collected.add_done_callback(self._collecting.discard)
        if answer and (live := self._lives.get(job.token)) and live.container and job.state.final:
            job = job._replace(container=live.container)  # What a container leaves is kept, however it ended.
        keeps = job.state is State.DONE or (
            job.container is not None and not (answer and _ran_out_of_disk(answer))
        )
        settle = partial(self._settle_outputs, remote) if keeps else self._settle_without_outputs
        self._tasks.create_task(settle(job, folder, answer or Answer(0), collected))

    async def _discard(self, folder: Path) -> None:
        """This needs no room on the disk, which that very job may have filled."""
        with suppress(OSError):  # Then it is gone, or goes with the runner's folder.
            await remove(await asyncio.to_thread(folder.rename, self._scratch / f"job-{new_key()}"))

    async def _private_folder(self) -> Path:
        return Path(await asyncio.to_thread(tempfile.mkdtemp, prefix="job-", dir=self._scratch))

    async def _settle_outputs(
        self, remote: Remote | None, job: Job, folder: Path, answer: Answer, collected: asyncio.Future[None]
    ) -> None:
        paths: dict[str, Path] = {}
        private = await retrying(self._private_folder)
        try:
            try:
                if remote:
                    await remote.take(folder, self._settings().limits.output_size)
                paths, sizes = await asyncio.to_thread(_take, folder, private)
            except Unavailable as error:
                job = job._replace(outputs=(), finished_at=None).requeued(clock.now(), reason=str(error))
            except (OSError, Malformed) as error:
                job = _without_outputs(job, error)
            collected.set_result(None)
            files = [
                File(name, sizes[name], (name == "output" and answer.content_type) or content_type(name))
                for name in paths
            ]
            files += [attached for attached in job.outputs if attached.name not in paths]
            await self._store_and_commit(job._replace(outputs=tuple(files)), paths)
        finally:
            await remove(private)

    async def _settle_without_outputs(
        self, job: Job, folder: Path, answer: Answer, collected: asyncio.Future[None]
    ) -> None:
        """A job that filled the disk by itself has failed. If it is full without it, the job runs again.

        So does, once, a job that had written little: the disk may have been full for a moment only.
        """
        again = False
        if _ran_out_of_disk(answer) and job.container is None:
            first = all(change.reason != _DISK_WAS_FULL for change in job.past)
            again = first and await asyncio.to_thread(space_taken, folder) < NEARLY_FULL // 16
        await self._discard(folder)
        collected.set_result(None)
        if _ran_out_of_disk(answer):
            try:
                await self._check_disk()
            except Unavailable:
                await retrying(self._check_disk)
                again = True
        if again:
            job = job._replace(failure=None, finished_at=None, container=None)
            job = job.requeued(clock.now(), reason=_DISK_WAS_FULL)
        await self._store_and_commit(job, {})

    async def _check_disk(self) -> None:
        if (await asyncio.to_thread(shutil.disk_usage, self._scratch)).free < NEARLY_FULL:
            raise Unavailable("The disk is full.")

    async def _store_and_commit(self, job: Job, paths: dict[str, Path]) -> None:
        job, place = with_tokens(job, self._lives.get(job.token)), f"{job.key}/{job.token}"
        size, limit = sum(file.size for file in job.outputs), self._settings().limits.output_size
        if size > limit:
            cause = f"They take {format_size(size)}, and `limits.output_size` is {format_size(limit)}."
            job = _without_outputs(job, Malformed(cause))
        inline_below = max(self._inline_below, _WAITS_IN_LEDGER if job.options.destination else 0)
        inline = size < inline_below
        outputs = [
            await self._keep(file, paths.get(file.name), None if inline else f"{place}/outputs/{position}")
            for position, file in enumerate(job.outputs)
        ]
        job = job._replace(outputs=tuple(outputs))
        if (live := self._lives.get(job.token)) and job.state is State.QUEUED:
            job = live.instead_of(job, clock.now())
        if live and job.state.final:
            records = live.records(done=job.state is State.DONE)
            job = job._replace(
                records=tuple([await self._record(file, place, inline_below) for file in records])
            )
        if shared := self._batch_logs.pop(job.token, None):
            log = await self._batch_log(shared)
            job = job._replace(log=log) if job.state.final else job
        elif live and live.log is not None and job.state.final:
            job = job._replace(log=await self._record(_as_file(live.log), place, inline_below))

        if copies := job.options.destination and job.state is State.DONE:
            job = job.to_copy(job.holder or "")
        counted = await self._writer.end(job)
        if copies and counted:
            await self._transfers.copy_out(job)
        self._lives.pop(job.token, None)
        self._count_off()
        if counted is False:
            with suppress(Unavailable):
                await self._store.delete(place)

    async def _record(self, file: File, place: str, inline_below: int) -> File:
        return await self._keep(file, None, None if file.size < inline_below else f"{place}/{file.name}")

    async def _keep(self, file: File, path: Path | None, key: str | None) -> File:
        """Put the file in the store under `key`; with no key, ready it for the ledger."""
        store = self._store
        if key is None:
            if path is None:
                return file
            return file._replace(data=await retrying(partial(asyncio.to_thread, path.read_bytes)))
        await retrying(partial(store.adopt, key, path) if path else partial(store.put, key, file.data or b""))
        return file._replace(key=key)

    def _count_off(self, jobs: int = 1, _: object = None) -> None:
        self.pending -= jobs
        self._committed()


def _as_file(log: Log) -> File:
    text = log.content()
    return File("log", len(text), "text/plain", None, text)


def _ran_out_of_disk(answer: Answer) -> bool:
    return answer.fault is not None and answer.fault.kind == "disk"


def _take(folder: Path, private: Path) -> tuple[dict[str, Path], dict[str, int]]:
    paths = take_outputs(folder, private) if os.path.lexists(folder) else {}  # The model may have removed it.
    return paths, {name: path.stat().st_size for name, path in paths.items()}


def _without_outputs(job: Job, error: OSError | Malformed) -> Job:
    job, message = job._replace(outputs=()), f"The outputs cannot be taken: {error}"
    if job.state is not State.DONE:  # A task, which has ended for a reason of its own.
        failure = job.failure and replace(job.failure, message=f"{job.failure.message} {message}")
        return job._replace(failure=failure)
    if is_shortage(error) and sum(change.reason == message for change in job.past) < _MOST_SHORTAGES:
        return job._replace(finished_at=None).requeued(clock.now(), reason=message)
    return job.failed(Failure(FailureKind.MODEL, message), clock.now())
