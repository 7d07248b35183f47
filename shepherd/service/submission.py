"""Accepts jobs: checks the request, stores its inputs, and commits it."""

import hashlib
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.config.auth import check_references
from shepherd.config.settings import Mode, Settings
from shepherd.errors import Conflict, Malformed, NotFound, QueueFull, Unavailable, Unschedulable
from shepherd.jobs import NO_OPTIONS, File, Job, Options, Pin, Reference, Step, Target, make_chain
from shepherd.ledger import Ledger
from shepherd.ledger.watch import Watch
from shepherd.names import new_key, quoted
from shepherd.service.admission import Admission
from shepherd.service.chains import preprocessing
from shepherd.service.uploads import Body, Form, Part, Upload, Uploads
from shepherd.service.webhooks import check_webhook

_PLAN_HOLDS_FOR, _MOST_PLANS = 0.1, 1024
"""Seconds, which is short beside the time for which the catalog itself trusts what it has seen."""
_HELD_WHILE_WAITING = 1024
"""Inputs up to this size are not worth taking out of a job whose caller waits."""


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
    chosen: tuple[Target, int] | None = None
    """What `model` has been resolved to already, and the epoch of the aliases until which that holds."""
    group: str | None = None
    """The id of the open group to which it adds an item."""
    name: str | None = None


class Plan(NamedTuple):
    """What a request comes to, as far as that is known before its upload."""

    target: Target
    options: Options
    blocked_by: str = ""
    steps: Sequence[Step] = ()
    epoch: int = 0
    """That of the aliases which it went by."""


class Submitted(NamedTuple):
    job: Job
    new: bool


class Submissions:
    def __init__(
        self,
        ledger: Ledger,
        uploads: Uploads,
        catalog: Catalog,
        admission: Admission,
        settings: Callable[[], Settings],
    ) -> None:
        self.uploads = uploads
        self._ledger = ledger
        self._catalog = catalog
        self._admission = admission
        self._settings = settings
        self._own_prefix = "" if ledger.shared else f"{settings().node}."
        self._recent_plans: dict[tuple[Reference, Pin], tuple[Plan, float]] = {}
        catalog.changed.connect(self.forget_plans)

    async def submit(
        self, request: Request, body: Body, wait: float = 0, target: Target | None = None, key: str = ""
    ) -> Submitted:
        """Commit the job, and return it when it is final or `wait` seconds later.

        With a `target`, the request's model is not resolved, and its inputs are not pre-processed.
        A caller that gives the new job's `key` can follow it from before it starts.
        """
        if request.pin.sheep:
            request = request._replace(
                pin=request.pin._replace(sheep=request.pin.sheep.removeprefix(self._own_prefix))
            )
        if wait:
            self._admission.check_waiter()
        self._admission.check_open()
        if request.owner is not None:
            self._admission.permit(request.owner, request.model.model, request.priority)
        key = key or new_key()
        with Watch(self._ledger.watchers, request.id or key, self._ledger.find) as watch:
            if target is None and (job := self._small_job(request, body, key)):
                self._admission.check_room(request.owner)
                limit = self._admission.limits.queued_jobs
                job, accepted = self._ledger.writer.accept(job, unhurried=wait >= 1, limit=limit)
                if not await accepted:
                    raise self._admission.full(request.owner)
                return Submitted(watch.final or await watch.wait(job, wait), new=True)
            with self._upload(key, request) as upload:
                unhurried = wait >= 1 and not request.options.destination  # Its end must not be in doubt.
                job = await self._accept(request, body, target, upload, unhurried=unhurried)
            if job is None:
                upload.files = []
                return Submitted(await watch.wait(await self._repeated(request, upload), wait), new=False)
            return Submitted(await watch.wait(job, wait), new=True)

    @asynccontextmanager
    async def prepared(
        self, request: Request, body: Body, unchecked: Target | None = None
    ) -> AsyncIterator[list[Job]]:
        """Store the inputs, and give the job behind its pre-processing. The caller commits them.

        An `unchecked` target need not exist, since that job is not going to run.
        """
        self._admission.check_open()
        self._admission.permit(request.owner, request.model.model, request.priority)
        self._admission.check_room(request.owner)
        plan = Plan(unchecked, request.options) if unchecked else await self.plan(request)
        with self._upload(new_key(), request) as upload:
            await self._receive(request, plan, body, upload)
            upload.wanted = True
            yield self._chain(request, plan, body, upload)

    def forget_plans(self) -> None:
        """The config or the catalog has changed."""
        self._recent_plans.clear()

    def _small_job(self, request: Request, body: Body, key: str) -> Job | None:
        """The job, if there is nothing to wait for: its input needs no store, and its plan is at hand."""
        if request.options is not NO_OPTIONS or request.id or request.chosen or type(body) is not Part:
            return None
        plan, until = self._recent_plans.get((request.model, request.pin), (None, 0))
        if plan is None or body.gzip or plan.epoch != self._ledger.aliases.epoch or time.monotonic() > until:
            return None
        name, content_type, data = body[:3]
        if type(data) is not bytes or len(data) >= min(
            self.uploads.inline_below, self._admission.limits.input_size
        ):
            return None
        return _make_job(request, plan, key, [File(name, len(data), content_type, None, data)])

    async def _accept(
        self, request: Request, body: Body, target: Target | None, upload: Upload, *, unhurried: bool
    ) -> Job | None:
        """None if the id is taken. All that can be refused is refused before the upload, but for a repeat."""
        try:
            self._admission.check_room(request.owner)
            plan = await self.plan(request, target)
        except (Malformed, NotFound, QueueFull, Unavailable, Unschedulable):
            if not (request.id and (earlier := await self._ledger.find(request.id, files=False))):
                raise
            await upload.receive(self._as_taken(body, earlier.target))
            return None
        await self._receive(request, plan, body, upload)
        while plan.epoch != self._ledger.aliases.epoch:  # Or a rollback could miss the job.
            plan = await self.plan(request, target)
        job, accepted = self._ledger.accept(
            self._chain(request, plan, body, upload),
            unhurried=unhurried,
            limit=self._admission.limits.queued_jobs,
        )
        upload.wanted = True  # If the commit is in doubt, the sweeper decides.
        if not (fresh := await accepted):
            upload.wanted = False
            if fresh is None and not (request.id and await self._ledger.find(request.id, files=False)):
                raise self._admission.full(request.owner)
            return None
        upload.files = []
        return job.without_contents() if upload.size > _HELD_WHILE_WAITING else job

    async def _receive(self, request: Request, plan: Plan, body: Body, upload: Upload) -> None:
        """Where a job's inputs come from elsewhere, an empty body is no input."""
        body = self._as_taken(body, plan.steps[0].target if plan.steps else plan.target)
        await upload.receive(body)
        if request.options.source and upload.size:
            raise Malformed("`from` is the job's input, so the request takes no body.")
        if request.options.source or (request.options.after and isinstance(body, Part) and not upload.size):
            upload.files.clear()

    def _as_taken(self, body: Body, target: Target) -> Body:
        return body.whole() if isinstance(body, Form) and self._admission.settings(target).http else body

    def _chain(self, request: Request, plan: Plan, body: Body, upload: Upload) -> list[Job]:
        if isinstance(body, Part) and body.gzip:
            plan = plan._replace(options=plan.options._replace(inflate=self._admission.limits.input_size))
        return make_chain(_make_job(request, plan, upload.key, upload.files, upload.digest), plan.steps)

    def _upload(self, key: str, request: Request) -> Upload:
        return Upload(self.uploads, key, self._admission.limits.input_size, hashed=bool(request.id))

    async def plan(self, request: Request, given: Target | None = None) -> Plan:
        """Check all of a request but its inputs."""
        admission, epoch = self._admission, self._ledger.aliases.epoch
        admission.permit(request.owner, request.model.model, request.priority)
        chosen = request.chosen[0] if request.chosen and request.chosen[1] == epoch else None
        try:
            with admission.hiding_models(request.owner):
                target = given or chosen or await self._catalog.resolve(request.model)
        except (NotFound, Unavailable):  # Then the next small job must not slip in on an earlier plan.
            self._recent_plans.pop((request.model, request.pin), None)
            raise
        admission.check_placement(target, request.pin)
        plain = given or not admission.settings(target).preprocess
        steps = () if plain else await preprocessing(target, request.owner, self._catalog, admission)
        if request.options is NO_OPTIONS:
            plan = Plan(target, NO_OPTIONS, "", steps, epoch)
            alias = self._ledger.aliases.current.get((target.model, request.model.alias or ""))
            if not (given or chosen or steps or (alias and alias.canary)):
                if len(self._recent_plans) >= _MOST_PLANS:
                    self._recent_plans.clear()
                self._recent_plans[request.model, request.pin] = plan, time.monotonic() + _PLAN_HOLDS_FOR
            return plan
        self.check_references(request.owner, request.options.source, request.options.destination)
        return Plan(
            target, self._checked(request.options, target), await self._awaited(request), steps, epoch
        )

    def _checked(self, options: Options, target: Target) -> Options:
        if options.snapshot and self._admission.settings(target).mode is not Mode.TASK:
            raise Malformed(f"Only a task has a container of its own to snapshot, and {target} is none.")
        if options.path is not None:
            self._check_path(options.path, target, gateway=options.gateway)
        return options._replace(webhook=self.webhook(options))

    def check_references(self, owner: str | None, source: str | None, destination: str | None) -> None:
        if source or destination:
            check_references(self._settings(), owner, source, destination)

    def webhook(self, options: Options) -> str | None:
        return options.webhook and check_webhook(options.webhook, self._settings().webhooks.allow)

    def _check_path(self, path: str, target: Target, *, gateway: bool) -> None:
        if (http := self._admission.settings(target).http) is None:
            if not gateway:
                raise Malformed(
                    f"Only an HTTP model has paths, and {target} is none.", code="path_not_allowed"
                )
        elif not http.allows(http.served(path, target.model)):
            listed = ", ".join(dict.fromkeys([http.path.partition("?")[0], *http.paths]))
            raise Malformed(
                f"{target} does not allow the path {quoted(path)}. It takes {listed}, "
                "written plainly: with no host, query, `%` or `..`.",
                code="path_not_allowed",
            )

    async def _awaited(self, request: Request) -> str:
        if (job_id := request.options.after) is None:
            return ""
        earlier = await self._ledger.find(job_id, files=False)
        if earlier is None or request.sees not in (None, earlier.owner):
            raise NotFound(f"There is no job `{job_id}` to come after.", code="unknown_job")
        return earlier.key

    async def _repeated(self, request: Request, upload: Upload) -> Job:
        job_id = request.id or upload.key
        job = await self._ledger.find(job_id, contents=True)
        if job is None:
            raise Conflict(f"Job `{job_id}` was deleted just now. Send the request again.", code="id_in_use")
        if job.fingerprint != fingerprint(request, upload.digest):
            raise Conflict(
                f"The id `{job_id}` is that of a job with another model, options or inputs. Choose another.",
                code="id_in_use",
            )
        return job.without_contents()


def _make_job(request: Request, plan: Plan, key: str, inputs: Sequence[File], digest: str = "") -> Job:
    now = clock.now()
    return Job(
        key=key,
        id=request.id or key,
        target=plan.target,
        created_at=now,
        inputs=tuple(inputs),
        params=request.params,
        priority=request.priority,
        pin=request.pin,
        timeout=request.timeout,
        alias=request.model.alias,
        fingerprint=fingerprint(request, digest) if request.id else None,
        owner=request.owner,
        options=plan.options,
        expires_at=None if request.expires is None else now + request.expires,
        blocked_by=plan.blocked_by,
    )


def fingerprint(request: Request, inputs: str) -> str:
    """Options that are not given are left out, so that a later option changes no stored fingerprint."""
    options = {
        name: getattr(request, name) for name in ("written", "priority", "timeout", "expires", "owner")
    }
    options |= {name: value or None for name, value in request.options._asdict().items()}
    what = {**options, **request.pin._asdict(), "params": json.loads(request.params), "inputs": inputs}
    given = {name: value for name, value in what.items() if value is not None}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
