"""Accepts jobs: checks the request, stores its inputs, and commits it."""

import asyncio
import hashlib
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from shepherd.catalog import Catalog
from shepherd.config.settings import Mode, Settings
from shepherd.errors import Conflict, Malformed, NotFound, QueueFull, Unavailable, Unschedulable
from shepherd.jobs import NO_OPTIONS, File, Job, Options, Pin, Reference, Target, new_key
from shepherd.ledger import Ledger
from shepherd.service.admission import Admission
from shepherd.service.chains import Step, make_chain, preprocessing
from shepherd.service.uploads import Body, Part, Upload
from shepherd.service.webhooks import check_webhook
from shepherd.storage import Store


class Request(NamedTuple):
    model: Reference
    written: str
    """The model as the caller wrote it."""
    id: str | None = None
    params: str = "{}"
    priority: int = 0
    timeout: float | None = None
    pin: Pin = Pin()
    expires: float | None = None
    owner: str | None = None
    options: Options = NO_OPTIONS
    sees: str | None = None
    """The only owner whose jobs it may come after, or None for all."""


class Plan(NamedTuple):
    """What a request comes to, as far as that is known before its upload."""

    target: Target
    options: Options
    blocked_by: str
    steps: list[Step]
    epoch: int
    """That of the aliases which it went by."""


class Submitted(NamedTuple):
    job: Job
    new: bool


class Submissions:
    def __init__(
        self,
        ledger: Ledger,
        store: Store,
        catalog: Catalog,
        admission: Admission,
        settings: Callable[[], Settings],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.uploading: set[str] = set()
        """The keys whose files no row names yet."""
        self._ledger = ledger
        self._store = store
        self._catalog = catalog
        self._admission = admission
        self._settings = settings
        self._inline_below = settings().inline_below
        self._own_prefix = "" if ledger.shared else f"{settings().node}."
        self._tasks = tasks

    async def submit(
        self, request: Request, body: Body, wait: float = 0, target: Target | None = None
    ) -> Submitted:
        """Commit the job, and return it when it is final or `wait` seconds later.

        With a `target`, the request's model is not resolved, and its inputs are not pre-processed.
        """
        if wait:
            self._admission.check_waiter()
        if request.pin.sheep:
            request = request._replace(
                pin=request.pin._replace(sheep=request.pin.sheep.removeprefix(self._own_prefix))
            )
        key = new_key()
        with self._ledger.watch(request.id or key) as watch:
            job, new = await self._accept(key, request, body, target, unhurried=wait >= 1)
            return Submitted(await watch.wait(job, wait), new)

    async def submit_with(
        self,
        commit: Callable[[Sequence[Job]], Awaitable[None]],
        request: Request,
        body: Body,
        unchecked: Target | None = None,
    ) -> None:
        """Store the inputs, and leave it to `commit` to accept the job, behind its pre-processing.

        An `unchecked` target need not exist, since that job is not going to run.
        """
        key = new_key()
        upload = Upload(self._store, key, self._inline_below, self._admission.limits.input_size, hashed=False)
        self.uploading.add(key)
        try:
            if unchecked:
                plan = Plan(unchecked, request.options, "", [], 0)
            else:
                self._admission.check_open()
                self._admission.check_room()
                plan = await self._plan(request, None)
            job = _make_job(key, request, plan, await upload.receive(body), None)
            upload.stored = False  # If the commit is in doubt, the sweeper decides.
            await commit(make_chain(job, plan.steps))
        finally:
            self._end_upload(key, upload)

    async def _accept(
        self, key: str, request: Request, body: Body, target: Target | None, *, unhurried: bool
    ) -> Submitted:
        """What can be refused is refused before the upload. A repeat is answered whatever has changed."""
        admission = self._admission
        admission.check_open()
        try:
            admission.check_room()
            plan: Plan | None = await self._plan(request, target)
        except (Malformed, NotFound, QueueFull, Unavailable, Unschedulable):
            if not (request.id and await self._ledger.find(request.id)):
                raise
            plan = None

        upload = Upload(
            self._store, key, self._inline_below, admission.limits.input_size, hashed=bool(request.id)
        )
        self.uploading.add(key)
        try:
            inputs = await upload.receive(body)
            if request.options.after and isinstance(body, Part) and not inputs[0].size:
                inputs = ()
            fingerprint = _fingerprint(request, upload.digest) if request.id else None
            if plan is not None:
                while plan.epoch != self._ledger.aliases.epoch:  # Or a rollback could miss the job.
                    plan = await self._plan(request, target)
                job = _make_job(key, request, plan, inputs, fingerprint)
                stored, upload.stored = (
                    upload.stored,
                    False,
                )  # If the commit is in doubt, the sweeper decides.
                if plan.steps:
                    chain = make_chain(job, plan.steps)
                    job, accepted = chain[-1], self._ledger.accept_chain(chain)
                else:
                    job, accepted = self._ledger.writer.accept(job, unhurried=unhurried)
                if await accepted:
                    return Submitted(job, True)
                upload.stored = stored
            return Submitted(await self._repeated(request.id or key, fingerprint), False)
        finally:
            self._end_upload(key, upload)

    async def _plan(self, request: Request, given: Target | None) -> Plan:
        admission, epoch = self._admission, self._ledger.aliases.epoch
        target = given or await self._catalog.resolve(request.model)
        admission.check_placement(target, request.pin)
        steps = [] if given else await preprocessing(target, self._catalog, admission)
        if request.options is NO_OPTIONS:
            return Plan(target, NO_OPTIONS, "", steps, epoch)
        return Plan(
            target, self._checked(request.options, target), await self._awaited(request), steps, epoch
        )

    def _checked(self, options: Options, target: Target) -> Options:
        if options.snapshot and self._admission.placer.settings(target).mode is not Mode.TASK:
            raise Malformed(f"Only a task has a container of its own to snapshot, and {target} is none.")
        allowed = self._settings().webhooks.allow
        return options._replace(webhook=options.webhook and check_webhook(options.webhook, allowed))

    async def _awaited(self, request: Request) -> str:
        if (job_id := request.options.after) is None:
            return ""
        earlier = await self._ledger.find(job_id)
        if earlier is None or request.sees not in (None, earlier.owner):
            raise NotFound(f"There is no job `{job_id}` to come after.", code="unknown_job")
        return earlier.key

    async def _repeated(self, job_id: str, fingerprint: str | None) -> Job:
        job = await self._ledger.find(job_id, contents=True)
        if job is None:
            raise Conflict(f"Job `{job_id}` was deleted just now. Send the request again.", code="id_in_use")
        if job.fingerprint != fingerprint:
            raise Conflict(
                f"The id `{job_id}` is that of a job with another model, options or inputs. Choose another.",
                code="id_in_use",
            )
        return job

    def _end_upload(self, key: str, upload: Upload) -> None:
        self.uploading.discard(key)
        if upload.stored:
            self._tasks.create_task(self._discard(key))

    async def _discard(self, key: str) -> None:
        with suppress(Unavailable):  # The sweeper comes later.
            await self._store.delete(key)


def _make_job(
    key: str, request: Request, plan: Plan, inputs: tuple[File, ...], fingerprint: str | None
) -> Job:
    now = time.time()
    return Job(
        key=key,
        id=request.id or key,
        target=plan.target,
        created_at=now,
        inputs=inputs,
        params=request.params,
        priority=request.priority,
        pin=request.pin,
        timeout=request.timeout,
        alias=request.model.alias,
        fingerprint=fingerprint,
        owner=request.owner,
        options=plan.options,
        expires_at=None if request.expires is None else now + request.expires,
        blocked_by=plan.blocked_by,
    )


def _fingerprint(request: Request, inputs: str) -> str:
    """Options that are not given are left out, so that a later option changes no stored fingerprint."""
    options = {
        name: getattr(request, name) for name in ("written", "priority", "timeout", "expires", "owner")
    }
    options |= {name: value or None for name, value in request.options._asdict().items()}
    what = {**options, **request.pin._asdict(), "params": json.loads(request.params), "inputs": inputs}
    given = {name: value for name, value in what.items() if value is not None}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
