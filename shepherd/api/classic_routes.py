"""The routes of Iterait's shepherd 0.5."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import hdrs, web

from shepherd.api.access import CALLER, Caller
from shepherd.api.bodies import SMALL, Arrival
from shepherd.api.gateway.bodies import decoded
from shepherd.api.replies import send_file
from shepherd.config.settings import MiB
from shepherd.config.units import format_size
from shepherd.errors import Malformed, NotFound, QueueFull, TooLarge
from shepherd.jobs import File, Target
from shepherd.names import check_job_id, check_model, check_version, quoted
from shepherd.service import Service
from shepherd.service.classic import Start, status_document
from shepherd.service.uploads import Part

LARGEST = 256 * MiB
MOST_AT_ONCE = 1024 * MiB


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


class StartBodies:
    """The payload of `POST /start-job` is inside its JSON, so it has to fit in memory."""

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}

    @asynccontextmanager
    async def read(self, request: web.Request) -> AsyncIterator[Start]:
        """Until the block ends, the body counts towards `MOST_AT_ONCE`."""
        mine = object()
        try:
            text = await self._receive(request, mine)
            caller = request[CALLER]
            small = len(text) <= SMALL
            start = _parse(text, caller) if small else await asyncio.to_thread(_parse, text, caller)
            text.clear()
            yield start
        finally:
            self._sizes.pop(mine, None)

    async def _receive(self, request: web.Request, mine: object) -> bytearray:
        _check_size(request.content_length or 0)
        with Arrival(request) as body:
            if not isinstance(body, Part):
                raise Malformed("The body must be JSON, and not a form.")
            text = bytearray()
            async for chunk in decoded(request, body):
                text += chunk
                _check_size(len(text))
                if len(text) > SMALL:
                    self._sizes[mine] = len(text)
                    if sum(self._sizes.values()) > MOST_AT_ONCE:
                        raise QueueFull("This node holds too many payloads already. Try later.")
            return text


def _check_size(size: int) -> None:
    if size > LARGEST:
        raise TooLarge(f"The body may take {format_size(LARGEST)}. Put larger inputs in the job's bucket.")


def _parse(text: bytearray, caller: Caller) -> Start:
    try:
        # Numbers stay as they were written, so that the version 1.10 is not 1.1.
        sent = json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise Malformed(f"The body is not JSON: {error}.") from None
    if not isinstance(sent, dict):
        raise Malformed("The body must be a JSON object, with `job_id` and `model`.")
    job_id = check_job_id(_required(sent, "job_id"))
    if not isinstance(model := sent.get("model"), dict):
        raise Malformed("`model` must be an object, with `name` and `version`.")
    target = Target(check_model(_required(model, "name")), check_version(_required(model, "version")))
    try:
        payload = (_optional(sent, "payload") or "").encode()
    except UnicodeEncodeError:
        raise Malformed("`payload` holds an escape that is not a character.") from None
    return Start(job_id, target, _optional(sent, "sheep_id"), payload, caller.name, caller.controls)


def _optional(fields: dict[str, Any], name: str) -> str | None:
    if not isinstance(value := fields.get(name), str | None):
        raise Malformed(f"`{name}` must be text.")
    return value


def _required(fields: dict[str, Any], name: str) -> str:
    if (value := _optional(fields, name)) is None:
        raise Malformed(f"`{name}` is required.")
    return value
