"""The routes of deployments, rollbacks and mirrors."""

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.problems import Problem
from shepherd.api.query import integer, read_query, seconds
from shepherd.api.replies import send_events
from shepherd.api.schemas import DeploymentBody, RollbackBody, read_json
from shepherd.documents import Document, timestamp
from shepherd.names import check_model
from shepherd.service import Alias, Deployment, DeploymentState, Service


class VersionRoutes:
    def __init__(self, service: Service) -> None:
        self._deployments = service.deployments
        self._mirrors = service.mirrors

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/deployments", self.deploy),
            web.get("/v1/deployments", self.history),
            web.post("/v1/rollbacks", self.roll_back),
            web.get("/v1/canaries", self.canaries),
            web.post("/v1/mirrors", self.mirror),
        ]

    async def deploy(self, request: web.Request) -> web.Response:
        wait = seconds(read_query(request, ["wait"]), "wait")
        body = await read_json(request, DeploymentBody)
        deployment = await self._deployments.deploy(request[CALLER].name, **body, wait=wait)
        document = _document(deployment)
        if deployment.state is DeploymentState.FAILED:
            detail = f"The alias has not moved. {deployment.reason}"
            return Problem(422, "deployment_failed", detail).reply(log=deployment.log, deployment=document)
        return web.json_response(document, status=202 if deployment.state is DeploymentState.LOADING else 200)

    async def history(self, request: web.Request) -> web.Response:
        query = read_query(request, ["model", "limit"])
        model = check_model(query["model"]) if query.get("model") else None
        deployments = await self._deployments.history(model, integer(query, "limit", 1, 1000) or 100)
        return web.json_response({"deployments": [_document(each) for each in deployments]})

    async def canaries(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"canaries": await self._deployments.canaries()})

    async def roll_back(self, request: web.Request) -> web.Response:
        read_query(request)
        body = await read_json(request, RollbackBody)
        undone, after = await self._deployments.roll_back(request[CALLER].name, **body)
        return web.json_response(
            {
                "model": body["model"],
                "alias": body["alias"],
                "versions": alias_shares(after),
                "undone": _document(undone),
            }
        )

    async def mirror(self, request: web.Request) -> web.StreamResponse:
        listed = read_query(request, ["versions"]).get("versions")
        versions = [] if listed is None else listed.split(",")
        return await send_events(request, self._mirrors.copy(versions))


def alias_shares(alias: Alias) -> dict[str, int]:
    canary = alias.canary
    if canary is None or canary.target.version == alias.stable.version:
        return {alias.stable.version: 100}
    return {alias.stable.version: 100 - canary.weight, canary.target.version: canary.weight}


def _document(deployment: Deployment) -> Document:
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
