"""The routes that look into a task: its graphs, and its `out/`."""

from functools import partial

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.downloads import send_file
from shepherd.api.query import job_id, read_query
from shepherd.jobs import Job
from shepherd.names import check_file_name
from shepherd.service import Service

_CHANGING = {"Cache-Control": "no-store"}


class TaskRoutes:
    def __init__(self, service: Service) -> None:
        self._jobs = service.jobs
        self._tasks = service.tasks

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/jobs/{id}/graphs", self.graphs),
            web.get("/v1/jobs/{id}/out", self.out),
            web.get(r"/v1/jobs/{id}/out/{name:[\s\S]+}", self.file),
        ]

    async def graphs(self, request: web.Request) -> web.Response:
        content, note = await self._tasks.graphs(await self._job(request))
        headers = {**_CHANGING, **({"Shepherd-Note": note} if note else {})}
        return web.Response(body=content, content_type="application/json", headers=headers)

    async def out(self, request: web.Request) -> web.Response:
        run, files = await self._tasks.out(await self._job(request))
        listed = [{"name": name, "size": size} for name, size in files]
        return web.json_response({"run": run, "files": listed}, headers=_CHANGING)

    async def file(self, request: web.Request) -> web.StreamResponse:
        name = check_file_name(request.match_info["name"])
        job, file = await self._tasks.file(await self._job(request), name)
        return await send_file(request, file, partial(self._tasks.read, job), _CHANGING)

    async def _job(self, request: web.Request) -> Job:
        read_query(request)
        return await self._jobs.get(job_id(request), files=False, owner=request[CALLER].sees)
