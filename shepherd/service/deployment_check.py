"""What a version must pass before an alias moves to it: a load, or a smoke test."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from shepherd.errors import Conflict, ShepherdError, Unavailable
from shepherd.jobs import FOR_EVER, MAX_PRIORITY, Failure, Job, Options, Reference, State, Target
from shepherd.ledger import Deployment, DeploymentState
from shepherd.service.following import Following
from shepherd.service.jobs import Jobs
from shepherd.service.submission import Request, Submissions
from shepherd.service.uploads import Part

_OF_THE_INPUTS = ("path", "method", "headers", "model_at", "inflate")
"""The options without which a job's inputs would mean something else."""


@dataclass(frozen=True)
class DeploymentCheck:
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
        async def inputs() -> AsyncIterator[Part]:
            for file in sample.inputs:
                yield Part(file.name, file.content_type, self.jobs.read(file))

        reference = Reference(target.model, target.version, None)
        options = Options(**{name: getattr(sample.options, name) for name in _OF_THE_INPUTS})
        request = Request(
            reference, str(target), params=sample.params, priority=MAX_PRIORITY, options=options
        )
        job, _ = await self.submissions.submit(request, inputs(), FOR_EVER, target)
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
