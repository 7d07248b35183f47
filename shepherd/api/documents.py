"""Models, deployments and sheep, as the JSON that callers see."""

from shepherd.documents import Document, timestamp
from shepherd.service import Alias, Deployment
from shepherd.service.operations import ModelStatus, SheepStatus


def model_document(model: ModelStatus) -> Document:
    return {
        "name": model.name,
        "versions": model.versions,
        "aliases": aliases_document(model.aliases),
        "queued": model.queued,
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
        "created_at": timestamp(deployment.created_at),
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
