"""What can be asked about accepted jobs: to see, cancel, retry or delete them, and to read their files."""

import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress
from typing import Literal

from shepherd.catalog import Catalog
from shepherd.documents import Document, job_document
from shepherd.errors import Conflict, NotFound, Unavailable
from shepherd.groups import GroupState
from shepherd.jobs import File, Job, State, Waiting
from shepherd.ledger import Filters, Ledger
from shepherd.names import quoted
from shepherd.service.admission import Admission
from shepherd.service.sweeper import Sweeper
from shepherd.service.uploads import Part
from shepherd.sheep.flock import Flock
from shepherd.storage import Store

logger = logging.getLogger(__name__)


class Jobs:
    """Wherever there is an `owner`, the jobs of others do not exist."""

    def __init__(
        self,
        ledger: Ledger,
        store: Store,
        sweeper: Sweeper,
        catalog: Catalog,
        flock: Flock,
        admission: Admission,
    ) -> None:
        self._ledger = ledger
        self._store = store
        self._sweeper = sweeper
        self._catalog = catalog
        self._flock = flock
        self._admission = admission

    async def get(
        self,
        job_id: str,
        wait: float = 0,
        *,
        contents: bool = False,
        files: bool = True,
        owner: str | None = None,
    ) -> Job:
        """With `contents`, its files can be read. Without `files`, it may lack its inputs and outputs."""
        with self._ledger.watch(job_id) as watch:
            job = _seen(await self._ledger.find(job_id, contents=contents, files=files), job_id, owner)
            if wait and not job.state.final:
                self._admission.check_waiter()
                job = job.without_contents()
            return await watch.wait(job, wait)

    async def result(self, job_id: str, wait: float, owner: str | None) -> Job:
        """As `get` with `contents`, except that a job that is done may come with only `output`."""
        job, output = await self._ledger.find_file(job_id, "output", "output")
        if (job := _seen(job, job_id, owner)).state is State.DONE:
            return job._replace(outputs=(output,) if output else ())
        return await self.get(job_id, wait, contents=True, owner=owner)

    async def again(self, job: Job, *, files: bool = True) -> Job:
        """As it is now, with its contents, and not another that has taken its id."""
        now = await self.get(job.id, contents=True, files=files)
        if now.key != job.key:
            raise NotFound(f"Job `{job.id}` has been deleted.", code="unknown_job")
        return now

    async def newest(self, limit: int, filters: Filters) -> tuple[list[Job], str | None]:
        """A page of jobs without their inputs and outputs, and the cursor of the next page, if any."""
        jobs = await self._ledger.newest(limit + 1, filters, files=False)
        return jobs[:limit], jobs[limit - 1].key if len(jobs) > limit else None

    async def brief_documents(self, jobs: Sequence[Job]) -> list[Document]:
        """With the totals of their outputs in place of the lists of their files."""
        totals = await self._ledger.output_totals([job.key for job in jobs if job.state.final])
        documents = []
        for job in jobs:
            count, size = totals.get(job.key, (0, 0))
            brief = {"inputs": None, "outputs": None, "output_count": count, "output_size": size}
            documents.append(self.document(job) | brief)
        return documents

    async def with_files(self, jobs: Sequence[Job]) -> AsyncGenerator[list[Job], None]:
        """A few at a time, since each may have very many. One that has been deleted since is left out."""
        while jobs:
            some, count = await self._ledger.with_files(jobs)
            jobs = jobs[count:]
            yield some

    async def cancel(self, job_id: str, owner: str | None = None) -> Job:
        if cancelled := await self._ledger.cancel((await self.get(job_id, files=False, owner=owner)).key):
            for step in await self._preprocessing(cancelled):
                await self._ledger.cancel(step.key)
            return cancelled
        raise Conflict(
            f"Job `{job_id}` has finished already, so it cannot be cancelled.", code="already_final"
        )

    async def cancel_all(self, filters: Filters) -> Document:
        """Every job and group of that owner, model and version that is unfinished now. Say how many."""
        running = self._ledger.groups.each(GroupState.RUNNING, filters.owner)
        chosen = [
            group
            async for group in running
            if filters.model is None or any(map(filters.takes, group.targets))
        ]
        jobs = await self._ledger.cancel_all(filters.owner, filters.model, filters.version)
        groups = sum([bool(await self._ledger.groups.stop(group)) for group in chosen])
        logger.info("Cancelled %d jobs and %d groups, as asked.", jobs, groups)
        return {"jobs": jobs, "groups": groups}

    async def retry(self, job_id: str, owner: str | None = None) -> Job:
        job = await self.get(job_id, files=False, owner=owner)
        self._admission.permit(job.owner, job.target.model, job.priority)
        if retried := await self._retry(job):
            return retried
        raise Conflict(
            f"Job `{job_id}` can be retried only while it is failed or cancelled.", code="not_retryable"
        )

    def document(self, job: Job) -> Document:
        """The job with what the ledger does not know of it: why it waits, or how far it is."""
        if job.state is State.RUNNING:
            return job_document(job, None, self._flock.progress(job))
        if job.state is not State.QUEUED:
            return job_document(job)
        if job.blocked_by:
            detail = f"it needs the outputs of job {job.options.after}"
            return job_document(job, Waiting("dependency", detail))
        return job_document(job, self._flock.waiting(job))

    async def file(
        self, job_id: str, role: Literal["input", "output"], name: str, owner: str | None = None
    ) -> File:
        job, file = await self._ledger.find_file(job_id, role, name)
        job = _seen(job, job_id, owner)
        if file is not None:
            return file
        names = await self._ledger.file_names(job.key, role, 30)
        known = ", ".join(map(quoted, names)) or f"none, and is {job.state}"
        raise NotFound(f"Job `{job_id}` has no {role} {quoted(name)}; it has {known}.", code="unknown_file")

    async def read(self, file: File, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        stop = file.size if stop is None else stop
        if file.key is None or file.data is not None:
            yield (file.data or b"")[start:stop]
        elif start < stop:
            async with aclosing(self._store.read(file.key, start, stop)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def content(self, file: File, start: int = 0, size: int | None = None) -> bytes:
        stop = None if size is None else min(start + size, file.size)
        return b"".join([chunk async for chunk in self.read(file, start, stop)])

    async def inputs_of(self, job: Job) -> AsyncIterator[Part]:
        """As the body of another submission."""
        for file in job.inputs:
            async with aclosing(self.read(file)) as chunks:
                yield Part(file.name, file.content_type, chunks)

    async def delete(self, job_id: str, owner: str | None = None) -> None:
        job = await self.get(job_id, files=False, owner=owner)
        if job.group is not None and job.fingerprint is None:  # Only an item that was added alone has one.
            raise Conflict(
                f"Job `{job_id}` is an item of the group `{job.group}`. Delete the group.", code="in_group"
            )
        if not (deleted := await self._ledger.delete_if_final(job.key)):
            raise Conflict(
                f"Job `{job_id}` has not finished. Cancel it, or wait, and then delete it.", code="not_final"
            )
        logger.info("Deleted job %s, as asked.", job_id, extra={"job": job_id})
        with suppress(Unavailable):  # No row names the files now, so the sweeper will have them.
            folders = {job.key, *deleted.folders}
            for step in await self._preprocessing(job):
                await self._ledger.cancel(step.key)
                if deleted := await self._ledger.delete_if_final(step.key):
                    folders |= {step.key, *deleted.folders}
            await self._sweeper.remove_unnamed(folders)

    async def first_step(self, job: Job) -> Job:
        """The job that has the inputs as they were sent, which `preprocess` makes another one."""
        steps = await self._preprocessing(job)
        return (steps and await self._ledger.find(steps[-1].id, contents=True)) or job

    async def _preprocessing(self, job: Job) -> list[Job]:
        """The jobs that were made to run before this one, the nearest first."""
        steps = []
        while job.options.preprocessed:
            earlier = await self._ledger.find(job.options.after or "", files=False)
            if earlier is None or earlier.key != earlier.id:  # It was deleted; a caller may have its id now.
                break
            steps.append(job := earlier)
        return steps

    async def _retry(self, job: Job) -> Job | None:
        if job.state not in (State.FAILED, State.CANCELLED):
            return None
        self._admission.check_room(job.owner)
        with self._admission.hiding_models(job.owner):
            target = await self._catalog.locate(job.target.model, job.target.version, renew=True)
        self._admission.check_placement(target, job.pin)
        if job.blocked_by:
            for step in (await self._preprocessing(job))[:1]:
                await self._retry(step)
        limit = None if job.options.preprocessed else self._admission.limits.queued_jobs  # Both, or neither.
        if (retried := await self._ledger.retry(job.key, target.digest, limit, job.owner)) is None:
            now = await self._ledger.find(job.id, files=False)
            if now and now.state in (State.FAILED, State.CANCELLED):
                raise self._admission.full(job.owner)
        return retried


def _seen(job: Job | None, job_id: str, owner: str | None) -> Job:
    if job is None or owner not in (None, job.owner):
        raise NotFound(f"There is no job `{job_id}`. `GET /v1/jobs` lists them.", code="unknown_job")
    return job
