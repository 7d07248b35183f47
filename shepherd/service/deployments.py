"""Moves aliases: deployments that prove themselves first, canaries, and rollbacks."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.documents import Document
from shepherd.errors import Conflict, ShepherdError, Unavailable
from shepherd.jobs import (
    DEFAULT_ALIAS,
    FOR_EVER,
    MAX_PRIORITY,
    Failure,
    Job,
    Options,
    Pin,
    Reference,
    State,
    Target,
)
from shepherd.ledger import Alias, Deployment, DeploymentState, Ledger
from shepherd.names import new_key
from shepherd.service.admission import Admission
from shepherd.service.canary import Canaries, compare
from shepherd.service.following import Following
from shepherd.service.jobs import Jobs
from shepherd.service.submission import Request, Submissions
from shepherd.sheep.retry import retrying

_OF_THE_INPUTS = ("path", "method", "headers", "model_at", "inflate")
"""The options without which a job's inputs would mean something else."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeploymentCheck:
    """What a version must pass before an alias moves to it: a load, or a smoke test."""

    is_held: Callable[[Target], bool]
    load: Callable[[Target], Awaitable[Failure | None]]
    submissions: Submissions
    jobs: Jobs
    following: Following

    async def sample(self, job_id: str) -> Job:
        """The earlier job whose inputs a smoke test runs."""
        return await self.jobs.get(job_id, contents=True)

    async def run(self, deployment: Deployment, sample: Job | None) -> Deployment:
        """Say what state the deployment has earned. A runner from before it proves nothing."""
        target = deployment.target
        if self.is_held(target):
            target = target.on_trial(deployment.id)
        try:
            if sample is None:
                failure, log = await self.load(target), ""
            else:
                failure, log = await self._smoke_test(target, sample)
        except ShepherdError as error:
            reason = f"The smoke test could not run: {error}"
            return replace(deployment, state=DeploymentState.FAILED, reason=reason)
        if failure is None:
            return replace(deployment, state=DeploymentState.LIVE)
        log += failure.traceback or ""
        return replace(deployment, state=DeploymentState.FAILED, reason=failure.message, log=log or None)

    async def _smoke_test(self, target: Target, sample: Job) -> tuple[Failure | None, str]:
        reference = Reference(target.model, target.version, None)
        options = Options(**{name: getattr(sample.options, name) for name in _OF_THE_INPUTS})
        request = Request(
            reference, str(target), params=sample.params, priority=MAX_PRIORITY, options=options
        )
        job, _ = await self.submissions.submit(request, self.jobs.inputs_of(sample), FOR_EVER, target)
        if not job.state.final:
            raise Unavailable("the node is stopping.")
        if job.state is State.CANCELLED:
            raise Conflict(f"its job, `{job.id}`, was cancelled.")
        if job.failure is None:
            return None, ""
        end = b""
        async for piece in self.following.log(job, tail=8000):
            end = (end + piece)[-8000:]
        log = end.decode(errors="replace").replace("\0", "")
        message = f"The smoke test, job `{job.id}`, failed: {job.failure.message}"
        return replace(job.failure, message=message), log


class Deployments:
    def __init__(
        self,
        ledger: Ledger,
        catalog: Catalog,
        admission: Admission,
        check: DeploymentCheck,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._aliases = ledger.aliases
        self._cluster = ledger.cluster
        self._catalog = catalog
        self._admission = admission
        self._check = check
        self._tasks = tasks
        self._trials: dict[tuple[str, str], asyncio.Task[Deployment]] = {}
        ledger.ended.connect(Canaries(ledger, self._settle, tasks).notice)

    async def deploy(
        self,
        owner: str | None,
        model: str,
        version: str,
        alias: str,
        weight: int,
        smoke: str | None,
        wait: float | None,
    ) -> Deployment:
        """Return it when it is live or has failed, or as it stands after `wait` seconds."""
        self._admission.permit(owner, model)
        self._admission.check_open()
        with self._admission.hiding_models(owner):
            target = await self._catalog.locate(model, version, renew=True)
        self._admission.check_placement(target, Pin())
        if weight < 100:
            await self._aliases.reload()  # Another node may have only just set it.
        if weight < 100 and (model, alias) not in self._aliases.current:
            raise Conflict(
                f"A canary needs a stable version beside it, and `{model}@{alias}` points nowhere yet. "
                "Deploy the stable version first.",
                code="no_stable_version",
            )
        sample = await self._check.sample(smoke) if smoke else None

        deployment = Deployment(new_key(), target, alias, weight, smoke, clock.now())
        if earlier := self._trials.get((model, alias)):
            earlier.cancel()
        trial = self._trials[model, alias] = self._tasks.create_task(self._check.run(deployment, sample))
        outcome = self._tasks.create_task(self._conclude(deployment, trial))
        try:
            await self._aliases.begin(deployment)
        except Unavailable:
            trial.cancel()
            raise
        await asyncio.wait([outcome], timeout=wait)
        return outcome.result() if outcome.done() else deployment

    async def _conclude(self, deployment: Deployment, trial: asyncio.Task[Deployment]) -> Deployment:
        """Record how the trial ended, which moves the alias if it went well. It outlasts the request."""
        name = (deployment.target.model, deployment.alias)
        replaced = await self._first_use_to_pin(name)
        await asyncio.wait([trial])
        if self._trials.get(name) is trial and not trial.cancelled():
            deployment = trial.result()
        else:
            reason = "The node stopped, or lost its ledger, before the version had proved itself."
            deployment = replace(deployment, state=DeploymentState.FAILED, reason=reason)
        if self._trials.get(name) is trial:
            del self._trials[name]
        deployment = await retrying(partial(self._aliases.conclude, deployment, replaced))
        await self._cluster.aliases_spread()
        if deployment.state is DeploymentState.FAILED:
            logger.warning("The deployment of %s failed: %s", deployment.target, deployment.reason)
        else:
            logger.info("Deployed %s to @%s.", deployment.target, deployment.alias)
        return deployment

    async def _first_use_to_pin(self, name: tuple[str, str]) -> Target | None:
        """The image that a default set by first use stands for now, so that a rollback can return to it."""
        alias = self._aliases.current.get(name)
        if alias is None or name[1] != DEFAULT_ALIAS:
            return None
        try:
            return await self._catalog.follow(alias.stable)
        except ShepherdError:
            return None

    async def canaries(self) -> list[Document]:
        aliases = sorted(self._ledger.aliases.current.items())
        return [
            await compare(self._ledger, alias.canary, alias.stable) for _, alias in aliases if alias.canary
        ]

    async def history(self, model: str | None, limit: int) -> list[Deployment]:
        return await self._aliases.history(model, limit)

    async def roll_back(
        self, owner: str | None, model: str, alias: str, version: str | None, dry_run: bool
    ) -> tuple[Deployment, Alias]:
        """Return the deployment that was undone, or would be, and the alias without it."""
        self._admission.permit(owner, model)
        outcome = await self._aliases.roll_back(model, alias, version, dry_run=dry_run)
        if outcome is None:
            if (model, alias) not in self._aliases.current:
                with self._admission.hiding_models(owner):  # It raises if there is no such model or alias.
                    await self._catalog.first_choice(model, alias)
            raise Conflict(
                f"`{model}@{alias}` has nothing earlier to go back to.", code="nothing_to_roll_back"
            )
        undone, _ = outcome
        if version not in (None, undone.target.version):
            raise Conflict(
                f"A rollback of `{model}@{alias}` would undo {undone.target}, and not {model}:{version}. "
                f"Nothing has changed. To go to {model}:{version}, deploy it.",
                code="other_version",
            )
        if not dry_run:
            logger.info("Rolled %s@%s back from %s.", model, alias, undone.target)
            await asyncio.shield(self._tasks.create_task(self._settle(undone)))
        return outcome

    def abandon(self) -> None:
        for trial in self._trials.values():
            trial.cancel()

    async def _settle(self, undone: Deployment) -> None:
        """Once every node knows that it is undone, no more jobs come for it, and the last can be moved."""
        await self._cluster.aliases_spread()
        await retrying(partial(self._aliases.moved, undone))
