"""What the client raises. Each can be pickled, so it survives the way out of a worker process."""

from typing import Any

from shepherd.client.records import GroupInfo, JobInfo
from shepherd.errors import ShepherdError


class _Error(ShepherdError):
    def __reduce__(self) -> tuple[Any, ...]:
        return ShepherdError.__new__, (type(self), *self.args), self.__dict__


class RequestFailed(_Error):
    """The node refused a request. `code` is the reply's, as the HTTP reference lists them."""

    def __init__(self, message: str, status: int, problem: dict[str, Any], *, repeated: bool = False) -> None:
        super().__init__(message, code=problem.get("code"))
        self.status = status
        self.problem = problem
        self.repeated = repeated
        """An earlier try at this request may have reached the node."""


class DeploymentFailed(RequestFailed):
    """The version did not load, or failed its smoke test. The alias has not moved."""

    @property
    def log(self) -> str:
        return self.problem.get("log") or ""

    def __str__(self) -> str:
        return f"{self.args[0]}\n\n{self.log}".rstrip()


class Unreachable(_Error):
    """The node did not answer before the client's patience ran out."""

    in_doubt = False
    """The request may have reached the node all the same."""
    job_id: str | None = None
    """Of a submission. To be sure of only one job, submit again under this id."""


class TransferFailed(_Error):
    """An input changed while it was sent, or an output cannot be saved safely."""


class StreamBroken(_Error):
    """The pieces so far cannot be continued. The job carries on, and its result will be whole."""

    def __init__(self, job_id: str, why: str) -> None:
        super().__init__(f"The stream of job `{job_id}` is incomplete. {why}", code="stream_broken")
        self.job_id = job_id


class WaitTimeout(_Error, TimeoutError):
    """The wait is over, and the job carries on."""

    def __init__(self, job: JobInfo) -> None:
        why = f": {job['waiting']['detail']}" if job["waiting"] else ""
        super().__init__(f"Job `{job['id']}` is still {job['state']}{why}.")
        self.job = job


class GroupTimeout(WaitTimeout):
    """The wait is over, and the group carries on."""

    def __init__(self, group: GroupInfo) -> None:
        left = group["counts"]["queued"] + group["counts"]["running"]
        _Error.__init__(self, f"Group `{group['id']}` is still running; unfinished items: {left:,}.")
        self.group = group


class JobFailed(_Error):
    """The job ended without a result. Its text includes the model's traceback."""

    def __init__(self, job: JobInfo) -> None:
        error = job["error"]
        self.job = job
        self.kind = error["kind"] if error else "cancelled"
        self.message = error["message"] if error else "It was cancelled."
        self.traceback = error["traceback"] if error else None
        what = f"failed ({self.kind}): {self.message}" if error else "was cancelled."
        super().__init__(
            f"Job `{job['id']}` of {job['model']}:{job['version']} {what}",
            code={"input": "bad_input", "cancelled": "job_cancelled"}.get(self.kind, "job_failed"),
        )

    @property
    def job_id(self) -> str:
        return self.job["id"]

    def __str__(self) -> str:
        return f"{self.args[0]}\n\n{self.traceback or ''}".rstrip()


class JobCancelled(JobFailed):
    """Someone cancelled the job."""


def failure_of(job: JobInfo) -> JobFailed:
    return JobCancelled(job) if job["state"] == "cancelled" else JobFailed(job)
