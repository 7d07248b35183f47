"""The routes of deployments and rollbacks."""

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.documents import aliases_document, deployment_document
from shepherd.api.problems import problem
from shepherd.api.query import integer, read_query, seconds
from shepherd.api.schemas import DeploymentBody, RollbackBody, read_json
from shepherd.names import check_model
from shepherd.service import DeploymentState
from shepherd.service.deployments import Deployments
from shepherd.service.operations import Operations


class VersionRoutes:
    def __init__(self, deployments: Deployments, operations: Operations) -> None:
        self._deployments = deployments
        self._operations = operations

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/deployments", self.deploy),
            web.get("/v1/deployments", self.history),
            web.post("/v1/rollbacks", self.roll_back),
            web.get("/v1/canaries", self.canaries),
        ]

    async def deploy(self, request: web.Request) -> web.Response:
        wait = seconds(read_query(request, ["wait"]), "wait")
        body = await read_json(request, DeploymentBody)
        self._deployments.permit(request[CALLER].name, body["model"])
        deployment = await self._deployments.deploy(**body, wait=wait)
        document = deployment_document(deployment)
        if deployment.state is DeploymentState.FAILED:
            detail = f"The alias has not moved. {deployment.reason}"
            return problem(422, "deployment_failed", detail, log=deployment.log, deployment=document)
        return web.json_response(document, status=202 if deployment.state is DeploymentState.LOADING else 200)

    async def history(self, request: web.Request) -> web.Response:
        query = read_query(request, ["model", "limit"])
        model = check_model(query["model"]) if query.get("model") else None
        deployments = await self._deployments.history(model, integer(query, "limit", 1, 1000) or 100)
        return web.json_response({"deployments": [deployment_document(each) for each in deployments]})

    async def canaries(self, request: web.Request) -> web.Response:
        read_query(request)
        return web.json_response({"canaries": await self._deployments.canaries()})

    async def roll_back(self, request: web.Request) -> web.Response:
        read_query(request)
        body = await read_json(request, RollbackBody)
        self._deployments.permit(request[CALLER].name, body["model"])
        undone, after = await self._deployments.roll_back(**body)
        alias = body["alias"]
        shares = aliases_document({alias: after})[alias]
        return web.json_response(
            {
                "model": body["model"],
                "alias": alias,
                "versions": shares,
                "undone": deployment_document(undone),
            }
        )
