"""Jobs, deployments and sheep, as the JSON that callers see."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from shepherd.jobs import File, Job, Waiting
from shepherd.service import Alias, Deployment
from shepherd.service.operations import SheepStatus

Document = dict[str, Any]


def job_document(job: Job, waiting: Waiting | None = None) -> Document:
    return {
        "id": job.id,
        "model": job.target.model,
        "version": job.target.version,
        "revision": job.revision or job.target.digest or None,
        "state": job.state,
        "owner": job.owner,
        "priority": job.priority,
        "params": json.loads(job.params),
        "attempts": job.attempts,
        "node": job.node,
        "sheep": job.sheep,
        "progress": None,
        "waiting": waiting and asdict(waiting),
        "inputs": [_file(file) for file in job.inputs],
        "outputs": [_file(file) for file in job.outputs],
        "error": job.failure and asdict(job.failure),
        "created_at": _time(job.created_at),
        "expires_at": _time(job.expires_at),
        "started_at": _time(job.started_at),
        "finished_at": _time(job.finished_at),
        "history": [
            {"state": change.state, "at": _time(change.at), "sheep": change.sheep, "reason": change.reason}
            for change in job.history
        ],
    }


def deployment_document(deployment: Deployment) -> Document:
    return {
        "id": deployment.id,
        "model": deployment.target.model,
        "version": deployment.target.version,
        "digest": deployment.target.digest or None,
        "alias": deployment.alias,
        "weight": deployment.weight,
        "smoke": deployment.smoke,
        "state": deployment.state,
        "reason": deployment.reason,
        "log": deployment.log,
        "created_at": _time(deployment.created_at),
    }


def aliases_document(aliases: dict[str, Alias]) -> dict[str, dict[str, int]]:
    return {name: _shares(alias) for name, alias in aliases.items()}


def sheep_document(sheep: SheepStatus) -> Document:
    view = sheep.view
    return {
        "id": view.id,
        "node": sheep.node,
        "pool": sheep.pool,
        "gpus": sheep.gpus,
        "state": view.state,
        "model": view.target and str(view.target),
        "parked": [str(target) for target in view.parked],
        "loads": sheep.loads,
    }


def _shares(alias: Alias) -> dict[str, int]:
    canary = alias.canary
    if canary is None or canary.target.version == alias.stable.version:
        return {alias.stable.version: 100}
    return {alias.stable.version: 100 - canary.weight, canary.target.version: canary.weight}


def _file(file: File) -> Document:
    return {"name": file.name, "size": file.size, "content_type": file.content_type}


def _time(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
