"""A job as the JSON that callers see, in replies, events and webhooks."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from shepherd.jobs import File, Job, Waiting

Document = dict[str, Any]


def job_document(job: Job, waiting: Waiting | None = None, progress: float | None = None) -> Document:
    return {
        "id": job.id,
        "model": job.target.model,
        "version": job.target.version,
        "revision": job.revision or job.target.digest or None,
        "state": job.state,
        "owner": job.owner,
        "priority": job.priority,
        "params": json.loads(job.params),
        "after": job.options.after,
        "snapshot": job.options.snapshot,
        "attempts": job.attempts,
        "node": job.node,
        "sheep": job.sheep,
        "progress": progress,
        "waiting": waiting and asdict(waiting),
        "inputs": [_file(file) for file in job.inputs],
        "outputs": [_file(file) for file in job.outputs],
        "error": job.failure and asdict(job.failure),
        "container": job.container and job.container._asdict(),
        "created_at": timestamp(job.created_at),
        "expires_at": timestamp(job.expires_at),
        "started_at": timestamp(job.started_at),
        "finished_at": timestamp(job.finished_at),
        "history": [
            {
                "state": change.state,
                "at": timestamp(change.at),
                "sheep": change.sheep,
                "reason": change.reason,
            }
            for change in job.history
        ],
    }


def _file(file: File) -> Document:
    return {"name": file.name, "size": file.size, "content_type": file.content_type}


def timestamp(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
