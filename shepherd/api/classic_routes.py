"""The routes of Iterait's shepherd 0.5."""

from collections.abc import Sequence

from aiohttp import hdrs, web

from shepherd.api.access import CALLER
from shepherd.api.classic_bodies import StartBodies
from shepherd.api.downloads import send_file
from shepherd.errors import NotFound
from shepherd.jobs import File
from shepherd.names import quoted
from shepherd.service import Service
from shepherd.service.classic import status_document


class ClassicRoutes:
    def __init__(self, service: Service) -> None:
        self._classic = service.classic
        self._jobs = service.jobs
        self._bodies = StartBodies()

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/start-job", self.start),
            web.get("/jobs/{id}/status", self.status),
            web.get("/jobs/{id}/wait_ready", self.wait_ready),
            web.get("/jobs/{id}/result", self.result),
            web.get(r"/jobs/{id}/result/{name:[\s\S]+}", self.result),
            web.get("/jobs/{id}/input", self.input),
            web.get(r"/jobs/{id}/input/{name:[\s\S]+}", self.input),
            web.get("/status", self.sheep),
        ]

    async def start(self, request: web.Request) -> web.Response:
        async with self._bodies.read(request) as start:
            await self._classic.start(start)
        return web.json_response({"success": True})

    async def status(self, request: web.Request) -> web.Response:
        job = await self._classic.status(request.match_info["id"], request[CALLER].sees)
        return web.json_response(status_document(job))

    async def wait_ready(self, request: web.Request) -> web.Response:
        job = await self._classic.wait(request.match_info["id"], request[CALLER].sees)
        return web.json_response(status_document(job))

    async def result(self, request: web.Request) -> web.StreamResponse:
        job = await self._classic.status(request.match_info["id"], request[CALLER].sees)
        if not job.state.final:
            return web.json_response({"ready": False}, status=202)
        if error := status_document(job)["error_details"]:
            return web.json_response({"message": error["message"]}, status=500)
        return await self._file(request, job.outputs, "output")

    async def input(self, request: web.Request) -> web.StreamResponse:
        files = await self._classic.inputs(request.match_info["id"], request[CALLER].sees)
        return await self._file(request, files, "input")

    async def sheep(self, request: web.Request) -> web.Response:
        flock = {
            name: {
                "running": running,
                "model": {"name": model and model.model, "version": model and model.version},
                "request": job_id,
            }
            for name, (running, model, job_id) in (await self._classic.sheep()).items()
        }
        return web.json_response({"sheep": flock})

    async def _file(self, request: web.Request, files: Sequence[File], role: str) -> web.StreamResponse:
        name = request.match_info.get("name", role)
        for file in files:
            if file.name == name:
                reply = await send_file(request, file, self._jobs.read)
                if reply.status == web.HTTPRequestRangeNotSatisfiable.status_code:
                    size = {hdrs.CONTENT_RANGE: reply.headers[hdrs.CONTENT_RANGE]}
                    message = {"message": f"The file has {file.size} bytes."}
                    return web.json_response(message, status=reply.status, headers=size)
                return reply
        raise NotFound(f"The job has no {role} {quoted(name)}.", code="unknown_file")
