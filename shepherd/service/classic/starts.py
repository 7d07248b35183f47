"""Starts a classic job: from its payload, from its bucket, or from its earlier run."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.config.names import parse_bucket
from shepherd.config.settings import MiB, Settings
from shepherd.errors import Conflict, Malformed, NotFound, ShepherdError, Unavailable, Unschedulable
from shepherd.jobs import Failure, FailureKind, Job, Options, Pin, Reference, Target
from shepherd.ledger import Ledger, NoticeKind
from shepherd.service.admission import Admission
from shepherd.service.chains import preprocessing
from shepherd.service.classic.buckets import Buckets, Locks
from shepherd.service.classic.status import no_such_job
from shepherd.service.jobs import Jobs
from shepherd.service.node_calls import NodeCalls
from shepherd.service.submission import Request, Submissions
from shepherd.service.sweeper import Sweeper
from shepherd.service.uploads import Body, Part, too_large

_FINGERPRINT = "classic"
"""No native request has it, so none passes for a repeat of a classic job."""
_TO_WRITE_BACK = 8.0


class Start(NamedTuple):
    job_id: str
    model: Target
    sheep: str | None
    payload: bytes
    """Empty for none."""
    owner: str | None
    controls: str | None
    """The only owner whose jobs it may run again, or None for all."""


@dataclass(frozen=True)
class Starts:
    settings: Callable[[], Settings]
    ledger: Ledger
    sweeper: Sweeper
    catalog: Catalog
    admission: Admission
    submissions: Submissions
    jobs: Jobs
    node_calls: NodeCalls
    buckets: Buckets | None
    _starting: Locks = field(default_factory=Locks)

    async def start(self, start: Start) -> None:
        self.admission.check_open()
        self.admission.permit(start.owner, start.model.model, 0)
        self._check_bucket_name(start)
        request = Request(
            Reference(start.model.model, start.model.version, None),
            str(start.model),
            pin=self._pin(start.sheep),
            owner=start.owner,
            options=Options(write_back=self.buckets is not None),
        )
        async with self._starting(start.job_id):
            earlier = await self.ledger.find(start.job_id, contents=True)
            if earlier is None and start.payload:
                await self._from_payload(start, request)
            elif earlier is None or _runs_again(start, earlier):
                await self._from_storage(start, request, earlier)
        if self.buckets is not None:
            with suppress(Unavailable):  # It is accepted, and its end will be written back.
                await self.buckets.update(start.job_id)

    def _check_bucket_name(self, start: Start) -> None:
        if (s3 := self.settings().s3) is None:
            return
        if start.job_id == s3.bucket:
            raise Malformed(f"`{s3.bucket}` is Shepherd's own bucket. Choose another `job_id`.")
        try:
            parse_bucket(start.job_id)
        except ValueError as error:
            if not start.payload:
                raise no_such_job(start.job_id) from None
            raise Malformed(f"`job_id` names the job's bucket: {error}.") from None

    def _pin(self, sheep: str | None) -> Pin:
        if sheep is None:
            return Pin()
        try:
            return Pin(sheep=self.node_calls.find(sheep).slot.name)
        except NotFound as error:
            raise Malformed(str(error)) from None

    async def _from_payload(self, start: Start, request: Request) -> None:
        body = Part("input", "application/octet-stream", _chunks(start.payload), len(start.payload))
        if self.buckets is None:
            return await self._submit(start, request, body, None)
        self.admission.check_room(request.owner)
        if len(start.payload) > self.admission.limits.input_size:
            raise too_large(self.admission.limits.input_size)
        bucket = self.buckets.named(start.job_id)
        if not await bucket.make():
            raise _in_use(start.job_id)
        try:
            await bucket.write("inputs/input", _chunks(start.payload))
            await self._submit(start, request, body, None)
        except ShepherdError:
            with suppress(NotFound, Unavailable):  # Leave the id free for the client's next try.
                if await self.ledger.find(start.job_id) is None:
                    await bucket.remove(["inputs/input"])
                    await bucket.unmake()
            raise

    async def _from_storage(self, start: Start, request: Request, earlier: Job | None) -> None:
        if self.buckets is not None and await self.buckets.named(start.job_id).exists():
            await self._outlast_write_back(start.job_id)
            body = self.buckets.inputs(start.job_id)
        elif self.buckets is None and earlier is not None:
            body = self.jobs.inputs_of(await self.jobs.first_step(earlier))
        else:
            raise no_such_job(start.job_id)
        owner = start.owner if earlier is None else earlier.owner
        try:
            await self._submit(start, request._replace(owner=owner), body, earlier)
        except NotFound:
            raise no_such_job(start.job_id) from None  # An input was removed while it was read.
        if earlier is not None:
            await self.sweeper.discard(earlier.folders)

    async def _outlast_write_back(self, job_id: str) -> None:
        """Or the earlier run's outputs could land on those of the next."""
        try:
            async with asyncio.timeout(_TO_WRITE_BACK):
                await self.ledger.outbox.settled(NoticeKind.WRITE_BACK, job_id)
        except TimeoutError:
            raise Unavailable(f"The last run of job `{job_id}` is still being written back.") from None

    async def _submit(self, start: Start, request: Request, body: Body, earlier: Job | None) -> None:
        failure = await self._why_it_cannot_run(request, start.model)
        async with self.submissions.prepared(request, body, start.model if failure else None) as chain:
            job = chain[-1]._replace(id=start.job_id, fingerprint=_FINGERPRINT)
            chain[-1] = job.failed(failure, clock.now()) if failure else job
            limit = self.admission.limits.queued_jobs
            if self.buckets is None or start.payload:
                accepted = await self.ledger.accept_in_place_of(earlier, chain, limit)
            else:
                async with self.buckets.writing(job.id):
                    await self.buckets.clear(job.id, earlier)
                    accepted = await self.ledger.accept_in_place_of(earlier, chain, limit)
        if accepted is None:
            raise self.admission.full(job.owner)
        if not accepted:
            raise _in_use(job.id)

    async def _why_it_cannot_run(self, request: Request, model: Target) -> Failure | None:
        """What a native request is refused for, a classic job fails with."""
        try:
            with self.admission.hiding_models(request.owner):
                target = await self.catalog.locate(model.model, model.version)
            self.admission.check_placement(target, request.pin)
            await preprocessing(target, request.owner, self.catalog, self.admission)
        except NotFound as error:
            return Failure(FailureKind.LOAD, f"{model} cannot be loaded. {error}")
        except Unschedulable as error:
            return Failure(FailureKind.UNSCHEDULABLE, str(error))
        return None


def _runs_again(start: Start, earlier: Job) -> bool:
    """No, if this only repeats the request of a job that has yet to finish."""
    if start.payload or earlier.fingerprint != _FINGERPRINT or start.controls not in (None, earlier.owner):
        raise _in_use(start.job_id)
    if not earlier.state.final and earlier.target[:2] != start.model[:2]:
        raise Conflict(f"Job `{start.job_id}` has yet to finish on {earlier.target}.", code="id_in_use")
    return earlier.state.final


def _in_use(job_id: str) -> Conflict:
    return Conflict(f"A job with the id `{job_id}` was already submitted.", code="id_in_use")


async def _chunks(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), MiB):
        yield data[start : start + MiB]
