"""The routes of files and batches."""

import json
from collections.abc import AsyncIterable
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from shepherd.api.access import CALLER
from shepherd.api.bodies import Arrival
from shepherd.api.gateway.batches.documents import KIND, batch_document, file_document, page_document
from shepherd.api.gateway.batches.inputs import Lines, not_empty
from shepherd.api.gateway.bodies import LONGEST_FIELD, decoded
from shepherd.api.gateway.errors import OPENAI_JSON
from shepherd.api.group_routes import controlled
from shepherd.api.query import choice, integer, read_request
from shepherd.api.replies import send_file
from shepherd.config.units import format_size, parse_duration
from shepherd.errors import Forbidden, Malformed, NotFound, TooLarge
from shepherd.groups import Group, Stop
from shepherd.names import JOB_ID, new_key, quoted
from shepherd.service import Service
from shepherd.service.batches import BatchFile
from shepherd.service.groups import NewGroup
from shepherd.service.groups.lists import BadLine
from shepherd.service.uploads import Form, Part

ENDPOINTS = tuple(path for path in OPENAI_JSON if path != "/v1/audio/speech")
PURPOSES = ("batch", "batch_output")
LONGEST = 30 * 86400
"""Seconds: for a batch to finish, and for a file to last."""
MOST_FILES, MOST_BATCHES = 10_000, 100
_MOST_FIELDS = 16


class BatchRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._batches = service.batches
        self._groups = service.groups

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/files", self.upload),
            web.get("/v1/files", self.files),
            web.get("/v1/files/{id}", self.file),
            web.get("/v1/files/{id}/content", self.content),
            web.delete("/v1/files/{id}", self.delete),
            web.post("/v1/batches", self.create),
            web.get("/v1/batches", self.newest),
            web.get("/v1/batches/{id}", self.status),
            web.post("/v1/batches/{id}/cancel", self.cancel),
        ]

    async def upload(self, request: web.Request) -> web.Response:
        fields: dict[str, str] = {}
        async with self._batches.draft() as draft:
            with Arrival(request) as form:
                if not isinstance(form, Form):
                    raise Malformed("Send a multipart form, with `purpose` and `file`.")
                async for part in form:
                    if part.name in fields or len(fields) == _MOST_FIELDS:
                        raise Malformed(f"A form may have {_MOST_FIELDS} fields, and each only once.")
                    assert not isinstance(part.content, bytes)
                    if part.name == "file":
                        await draft.receive(part.content)
                        fields["file"] = _filename(part)
                    else:
                        fields[part.name] = (await _whole(part.content)).decode(errors="replace")
                    if fields.get("purpose", "batch") != "batch":
                        raise Malformed("`purpose` must be `batch`: Shepherd has no other use for a file.")
            if not fields.keys() >= {"file", "purpose"}:
                raise Malformed("The form needs a `file`, and `purpose` with the value `batch`.")
            asked = {"anchor": fields.get("expires_after[anchor]", "created_at")}
            seconds = integer(fields, "expires_after[seconds]", 1, LONGEST)
            lasts = _lasts(seconds and asked | {"seconds": seconds}, "expires_after")
            await self._batches.add(
                file := draft.as_file(request[CALLER].name, "batch", fields["file"], lasts)
            )
        return web.json_response(file_document(file))

    async def files(self, request: web.Request) -> web.Response:
        query = request.query
        limit, purpose = integer(query, "limit", 1, MOST_FILES) or MOST_FILES, query.get("purpose") or None
        newest = choice(query, "order", ("asc", "desc")) != "asc"
        files = []
        if purpose in (None, *PURPOSES):
            owner = request[CALLER].sees
            files = await self._batches.files(limit + 1, owner, purpose, query.get("after"), newest=newest)
        return web.json_response(page_document(list(map(file_document, files)), limit))

    async def file(self, request: web.Request) -> web.Response:
        return web.json_response(file_document(await self._file(request)))

    async def content(self, request: web.Request) -> web.StreamResponse:
        return await send_file(request, (await self._file(request)).stored, self._service.jobs.read)

    async def delete(self, request: web.Request) -> web.Response:
        file = await self._file(request)
        if request[CALLER].controls not in (None, file.owner):
            raise Forbidden(
                f"File `{file.id}` is not this token's. Only its owner or an `admin` may do this."
            )
        await self._batches.delete(file)
        return web.json_response({"id": file.id, "object": "file", "deleted": True})

    async def create(self, request: web.Request) -> web.Response:
        """The file is read before the reply, so a batch is never seen `validating`."""
        with Arrival(request) as sent:
            body = _as_object(await _whole(decoded(request, sent)))
        asked, caller, intakes = _asked(body), request[CALLER], self._service.intakes
        lasts = _lasts(body.get("output_expires_after"), "output_expires_after")
        extra = {"asked": asked, "outputs_last": lasts, "lines": 0}
        group_request = read_request({"id": f"batch_{new_key()}"}, caller)
        new = NewGroup(group_request._replace(expires=_window(asked["completion_window"])), KIND, extra)
        file = await self._batches.file(asked["input_file_id"], caller.sees)
        lines = Lines(asked["endpoint"], self._service.gateway.server, extra)
        try:
            async with aclosing(self._service.jobs.read(file.stored)) as chunks:
                group, _ = await intakes.from_list(new, not_empty(chunks), lines.item, lines.fit)
        except BadLine as bad:
            errors = [{"code": bad.code, "message": bad.problem, "param": None, "line": bad.line}]
            group = await intakes.failed(new._replace(extra=extra | {"lines": 0, "errors": errors}), str(bad))
        return web.json_response(batch_document(group))

    async def newest(self, request: web.Request) -> web.Response:
        limit, after = integer(request.query, "limit", 1, MOST_BATCHES) or 20, request.query.get("after")
        cursor = (await self._batch(request, after)).key if after else None
        groups, _ = await self._groups.newest(limit + 1, None, cursor, request[CALLER].sees, KIND)
        return web.json_response(page_document(list(map(batch_document, groups)), limit))

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response(batch_document(await self._batch(request, request.match_info["id"])))

    async def cancel(self, request: web.Request) -> web.Response:
        group = await self._batch(request, request.match_info["id"])
        group = await controlled(self._groups, group.id, request[CALLER])
        if group.stopped is not Stop.CANCELLED:  # A client that has lost the reply asks again.
            group = await self._groups.cancel(group)
        return web.json_response(batch_document(group))

    async def _file(self, request: web.Request) -> BatchFile:
        return await self._batches.file(request.match_info["id"], request[CALLER].sees)

    async def _batch(self, request: web.Request, batch_id: str) -> Group:
        with suppress(NotFound):
            if JOB_ID.fullmatch(batch_id):
                group = await self._groups.get(batch_id, owner=request[CALLER].sees)
                if group.kind == KIND:
                    return group
        raise NotFound(
            f"There is no batch {quoted(batch_id)}. `GET /v1/batches` lists them.", code="unknown_batch"
        )


async def _whole(chunks: AsyncIterable[bytes]) -> bytes:
    data = b""
    async for chunk in chunks:
        if len(data := data + chunk) > LONGEST_FIELD:
            raise TooLarge(f"Anything but a `file` may take {format_size(LONGEST_FIELD)} here.")
    return data


def _filename(part: Part) -> str:
    return (part.filename or "file").replace("\0", "").encode(errors="replace").decode()[:255]


def _as_object(data: bytes) -> dict[str, Any]:
    try:
        if isinstance(body := json.loads(data), dict):
            return body
    except (ValueError, RecursionError):
        pass
    raise Malformed(
        "The body must be a JSON object with `input_file_id`, `endpoint` and `completion_window`."
    )


def _asked(body: dict[str, Any]) -> dict[str, Any]:
    """What the batch repeats."""
    asked = {name: body.get(name) for name in ("input_file_id", "endpoint", "completion_window")}
    for name, value in asked.items():
        if not isinstance(value, str):
            raise Malformed(f"`{name}` is required, and must be text.")
    if asked["endpoint"] not in ENDPOINTS:
        raise Malformed(f"`endpoint` must be one of {', '.join(ENDPOINTS)}.")
    if (metadata := body.get("metadata")) is not None and not (
        isinstance(metadata, dict)
        and len(metadata) <= 16
        and all(
            len(key) <= 64 and isinstance(text, str) and len(text) <= 512 for key, text in metadata.items()
        )
    ):
        raise Malformed("`metadata` may have 16 keys of 64 characters, each with a text of 512.")
    return asked | {"metadata": metadata}


def _window(text: str) -> float:
    try:
        if (seconds := parse_duration(text, zero=False)) <= LONGEST:
            return seconds
    except ValueError:
        pass
    raise Malformed(f"`completion_window` must be a time of up to 30d, such as 24h, and not {quoted(text)}.")


def _lasts(asked: object, name: str) -> int:
    match asked:
        case None:
            return LONGEST
        case {"anchor": "created_at", "seconds": int(seconds)} if 0 < seconds <= LONGEST:
            return seconds
    raise Malformed(f"`{name}` must have the `anchor` created_at, and `seconds` from 1 to {LONGEST}.")
