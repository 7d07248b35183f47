"""A job or a group as the JSON that callers see, in replies, events and webhooks."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from shepherd.groups import Group, Intake, Stop
from shepherd.jobs import File, Job, Waiting

Document = dict[str, Any]


def job_document(job: Job, waiting: Waiting | None = None, progress: float | None = None) -> Document:
    return {
        "id": job.id,
        "model": job.target.model,
        "version": job.target.version,
        "revision": job.revision or job.target.plain.digest or None,
        "state": job.state,
        "owner": job.owner,
        "group": job.group,
        "name": job.name,
        "priority": job.priority,
        "params": json.loads(job.params),
        "after": job.options.after,
        "from": job.options.source,
        "to": job.outputs_url,
        "snapshot": job.options.snapshot,
        "attempts": job.attempts,
        "node": job.node,
        "sheep": job.sheep,
        "progress": progress,
        "waiting": waiting and asdict(waiting),
        "waited": _waited(job),
        "inputs": [_file(file) for file in job.inputs],
        "outputs": [_file(file) for file in job.outputs],
        "error": job.failure and asdict(job.failure),
        "container": job.container and job.container._asdict(),
        "created_at": timestamp(job.created_at),
        "expires_at": timestamp(job.expires_at),
        "started_at": timestamp(job.started_at),
        "finished_at": timestamp(job.finished_at),
        "sheep_seconds": None if job.finished_at is None else round(job.sheep_seconds, 6),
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


def group_document(group: Group, now: float) -> Document:
    template, eta = group.template, group.eta(now)
    return {
        "id": group.id,
        "owner": group.owner,
        "state": group.state,
        "open": group.intake is Intake.OPEN,
        "models": list(dict.fromkeys(str(route[-1]) for route in template.routes.values())),
        "priority": template.priority,
        "params": json.loads(template.params),
        "from": template.extra.get("from"),
        "match": template.extra.get("match"),
        "to": template.options.destination,
        "total": group.total,
        "counts": group.counts,
        "eta": eta and round(eta, 1),
        "error": "It had not finished when it expired." if group.stopped is Stop.EXPIRED else group.error,
        "created_at": timestamp(group.created_at),
        "expires_at": timestamp(group.expires_at),
        "finished_at": timestamp(group.finished_at),
    }


def _waited(job: Job) -> dict[str, float] | None:
    """What the ledger has no reason for was spent on the way to the model, behind its sheep's other jobs."""
    if job.finished_at is None:
        return None
    seconds: dict[str, float] = json.loads(job.waited or "{}")
    rest = (job.started_at or job.finished_at) - job.queued_at - sum(seconds.values())
    if rest >= 0.01 and job.started_at:
        seconds["busy"] = round(seconds.get("busy", 0) + rest, 3)
    return seconds


def _file(file: File) -> Document:
    return {"name": file.name, "size": file.size, "content_type": file.content_type}


def timestamp(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
