"""The answers to classic clients. To them a job has ended only when its bucket says so too."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from shepherd.errors import NotFound, Unavailable
from shepherd.jobs import FOR_EVER, File, Job, State, Target
from shepherd.ledger import Filters, NoticeKind
from shepherd.names import JOB_ID
from shepherd.scheduling import SheepState
from shepherd.service.classic.starts import Start, Starts
from shepherd.service.classic.status import no_such_job
from shepherd.sheep.flock import Flock

_TO_WRITE_BACK = 2.0
_MOST_RUNNING = 10_000


class SheepStatus(NamedTuple):
    running: bool
    model: Target | None
    job_id: str | None


class Classic:
    """Wherever there is an `owner`, the jobs of others do not exist."""

    def __init__(self, starts: Starts, flock: Flock, tasks: asyncio.TaskGroup) -> None:
        self._starts = starts
        self._ledger = starts.ledger
        self._node_calls = starts.node_calls
        self._tasks = tasks
        if starts.buckets is not None:
            sheep = flock.sheep
            tasks.create_task(starts.buckets.keep_writing_back())
            tasks.create_task(
                starts.buckets.keep_showing_starts(lambda: (j for one in sheep.values() for j in one.jobs()))
            )

    async def start(self, start: Start) -> None:
        """It carries on if the client hangs up, which would otherwise leave a bucket with no job."""

        async def attempt() -> Exception | None:
            try:
                await self._starts.start(start)
            except Exception as error:  # noqa: BLE001 - It is raised again in the caller.
                return error
            return None

        if error := await asyncio.shield(self._tasks.create_task(attempt())):
            raise error

    async def status(self, job_id: str, owner: str | None) -> Job:
        job = await self._get(job_id, owner)
        if not job.state.final:
            return job
        with suppress(TimeoutError):
            async with asyncio.timeout(_TO_WRITE_BACK):
                return await self._written_back(job)
        return job._replace(state=State.RUNNING, finished_at=None, failure=None)

    async def wait(self, job_id: str, owner: str | None) -> Job:
        while not (job := await self._get(job_id, owner, FOR_EVER)).state.final:
            if self._ledger.watchers.dismissed:
                raise Unavailable("The node is stopping. The job is kept: ask again when it is back.")
        return await self._written_back(job)

    async def inputs(self, job_id: str, owner: str | None) -> tuple[File, ...]:
        return (await self._starts.jobs.first_step(await self._get(job_id, owner))).inputs

    async def sheep(self) -> dict[str, SheepStatus]:
        """By id; those of other nodes as `NODE.ID`."""
        running = await self._ledger.newest(_MOST_RUNNING, Filters(State.RUNNING), files=False)
        oldest = {(job.node, job.sheep): job.id for job in running}
        found = {}
        for sheep in self._node_calls.sheep():
            slot, view = sheep.slot, sheep.view
            found[slot.id if self._node_calls.is_here(slot.node) else slot.name] = SheepStatus(
                running=view.target is not None and view.state is not SheepState.STOPPING,
                model=view.target,
                job_id=oldest.get((slot.node or self._node_calls.node, slot.id)),
            )
        return found

    async def _get(self, job_id: str, owner: str | None, wait: float = 0) -> Job:
        if JOB_ID.fullmatch(job_id):
            with suppress(NotFound):
                return await self._starts.jobs.get(job_id, wait, contents=True, owner=owner)
        raise no_such_job(job_id)

    async def _written_back(self, job: Job) -> Job:
        if job.options.write_back and self._starts.buckets is not None:
            await self._ledger.outbox.settled(NoticeKind.WRITE_BACK, job.id)
        return job
