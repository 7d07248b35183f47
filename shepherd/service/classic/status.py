"""A job as the JSON that classic clients see, in replies and in `job_status.json`."""

from datetime import UTC, datetime

from shepherd.documents import Document
from shepherd.errors import Malformed
from shepherd.jobs import Job, State
from shepherd.names import quoted
from shepherd.sheep.runners.classic.messages import split_traceback

_STATUS = {
    State.QUEUED: "queued",
    State.RUNNING: "processing",
    State.DONE: "done",
    State.FAILED: "failed",
    State.CANCELLED: "failed",
}


def status_document(job: Job) -> Document:
    return {
        "status": _STATUS[job.state],
        "model": {"name": job.target.model, "version": job.target.version},
        "error_details": _error_details(job),
        "enqueued_at": _moment(job.created_at),
        "processing_started_at": _moment(job.started_at),
        "finished_at": _moment(job.finished_at),
    }


def no_such_job(job_id: str) -> Malformed:
    shown = f"`{job_id}`" if len(job_id) <= 128 and job_id.isprintable() else quoted(job_id)
    return Malformed(f"Data for job {shown} does not exist")


def _error_details(job: Job) -> Document | None:
    if job.failure is None and job.state is not State.CANCELLED:
        return None
    exception_type, traceback = split_traceback(job.failure.traceback if job.failure else None)
    return {
        "message": job.failure.message if job.failure else "The job was cancelled.",
        "exception_type": exception_type,
        "exception_traceback": traceback,
    }


def _moment(seconds: float | None) -> str | None:
    """UTC with no zone, which is what old clients parse."""
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}"
