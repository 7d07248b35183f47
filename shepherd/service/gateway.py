"""Makes jobs of the gateway's requests, and has them deleted early."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from shepherd.catalog import Catalog
from shepherd.config.servers import HttpSettings
from shepherd.errors import Malformed, NotFound, Unavailable
from shepherd.jobs import DEFAULT_ALIAS, FOR_EVER, FailureKind, Job, Options, Pin, Reference, State, Target
from shepherd.ledger import Ledger
from shepherd.service.admission import Admission
from shepherd.service.submission import Request, Submissions
from shepherd.service.uploads import Part
from shepherd.sheep.retry import retrying

_STORED_AT_ONCE = 32


class Chosen(NamedTuple):
    """The version that a request goes to. How the request is put to it depends on its kind."""

    request: Request
    target: Target
    server: HttpSettings | None
    """None for a Python model."""
    preprocessed: bool

    def with_options(self, **options: object) -> Request:
        return self.request._replace(options=self.request.options._replace(**options))  # type: ignore[arg-type]


class Gateway:
    def __init__(
        self,
        ledger: Ledger,
        catalog: Catalog,
        admission: Admission,
        submissions: Submissions,
        scratch: Path,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.scratch = scratch
        """Where a body waits until its model is known."""
        self._ledger = ledger
        self._catalog = catalog
        self._admission = admission
        self._submissions = submissions
        self._tasks = tasks
        self._options = Options(gateway=True, caller=ledger.cluster.me.boot)

    def admit(self, owner: str | None) -> int:
        """Refuse what needs no look at the body. Return the most that the body may take."""
        self._admission.check_open()
        self._admission.check_waiter()
        self._admission.check_room(owner)
        return self._admission.limits.input_size

    async def choose(self, model: str, owner: str | None) -> Chosen:
        reference, epoch = _reference(model), self._ledger.aliases.epoch
        self._admission.permit(owner, reference.model, 0)
        with self._admission.hiding_models(owner):
            target = await self._catalog.resolve(reference)
        request = Request(reference, model, owner=owner, options=self._options, chosen=(target, epoch))
        settings = self._admission.settings(target)
        return Chosen(request, target, settings.http, settings.preprocess is not None)

    async def look_up(self, model: str, owner: str | None) -> Target:
        """The stable version. Unlike a request, this is no first use, which would fix the default alias."""
        name, version, alias = _reference(model)
        self._admission.permit(owner, name)
        with self._admission.hiding_models(owner):
            if version is not None:
                return await self._catalog.locate(name, version)
            key = (name, alias or DEFAULT_ALIAS)
            known = self._ledger.aliases.current.get(key)
            stable = known.stable if known else await self._catalog.first_choice(*key)
            return await self._catalog.follow(stable)

    def may_use(self, owner: str | None, model: str) -> bool:
        return self._admission.may_use(owner, model)

    def server(self, target: Target) -> HttpSettings | None:
        return self._admission.settings(target).http

    def check_runnable(self, target: Target) -> None:
        self._admission.check_placement(target, Pin())

    def check_final(self, job: Job) -> None:
        """A wait ends early only when the node stops."""
        if not job.state.final:
            self._admission.check_open()
            raise Unavailable(f"The wait for job `{job.id}` was cut short. Send the request again.")

    async def note_answer(self, job: Job) -> bool:
        """To be called before a first byte goes out. False if that run has been lost.

        A run on this node ends with its caller, or else its sheep knows that it has spoken.
        """
        if job.state.final or job.holder == self._options.caller:
            return True
        return await self._ledger.mark_answered(job)

    async def culprit(self, job: Job) -> Job:
        """The job itself, or the step of its pre-processing that it has failed for."""
        while job.failure and job.failure.kind is FailureKind.DEPENDENCY and job.options.after:
            if (earlier := await self._ledger.find(job.options.after)) is None or earlier.failure is None:
                break
            job = earlier
        return job

    async def run_each(self, request: Request, read_inputs: Callable[[], Awaitable[list[Part]]]) -> list[Job]:
        """A job for each input, in one commit, and in the end all on one version.

        The list stops at the first job that has not succeeded. The others are then cancelled.
        """
        while True:
            jobs = await self._run_each(await self._prepare(request, await read_inputs()))
            if jobs[-1].state is not State.DONE or len({job.target for job in jobs}) == 1:
                return jobs
            # The alias has moved under them, and vectors of two versions cannot be compared.
            request = (await self.choose(request.written, request.owner)).request._replace(
                params=request.params
            )

    async def _prepare(self, request: Request, inputs: list[Part]) -> list[Sequence[Job]]:
        self._admission.check_strings(request.owner, len(inputs))
        self._admission.check_room(request.owner, len(inputs))

        async def prepare(part: Part) -> Sequence[Job]:
            async with self._submissions.prepared(request, part) as chain:
                return chain

        chains = [await prepare(inputs[0])]  # What is wrong with all of them is found before more are stored.
        for start in range(1, len(inputs), _STORED_AT_ONCE):
            chains += await asyncio.gather(*map(prepare, inputs[start : start + _STORED_AT_ONCE]))
        return chains

    async def _run_each(self, chains: list[Sequence[Job]]) -> list[Job]:
        ended: list[Job] = []
        with ExitStack() as stack:
            watches = [stack.enter_context(self._ledger.watch(chain[-1].id)) for chain in chains]
            limit = self._admission.limits.queued_jobs
            accepts = [
                self._ledger.accept(chain, unhurried=len(chains) == 1, limit=limit) for chain in chains
            ]
            committed = asyncio.gather(*(accepted for _, accepted in accepts))
            # The wait may be long, and the inputs are the ledger's now.
            chains[:] = [[job.without_contents() for job in chain] for chain in chains]
            jobs = [job.without_contents() for job, _ in accepts]
            del accepts
            try:
                if not all(await asyncio.shield(committed)):
                    raise self._admission.full(jobs[0].owner)
                for watch, job in zip(watches, jobs, strict=True):
                    job = await watch.wait(job, FOR_EVER)
                    self.check_final(job)
                    ended.append(job)
                    if job.state is not State.DONE:
                        break
                return ended
            finally:
                if keys := [job.key for chain in chains[len(ended) :] for job in chain]:
                    self._tasks.create_task(self._cancel(committed, keys))

    async def _cancel(self, committed: "asyncio.Future[list[bool | None]]", keys: list[str]) -> None:
        await asyncio.gather(committed, return_exceptions=True)
        await retrying(lambda: self._ledger.cancel_requests(keys))


def _reference(model: str) -> Reference:
    """Clients come with other services' names, such as `Qwen/Qwen3-8B`. To them that is an unknown model."""
    try:
        return Reference.parse(model)
    except Malformed as error:
        raise NotFound(f"{error} `GET /v1/models` lists the models.", code="unknown_model") from None
