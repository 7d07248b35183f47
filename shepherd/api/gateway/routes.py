"""The gateway's routes that make jobs: where each names its model, and how it is put to that model."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import hdrs, web

from shepherd.api.access import CALLER
from shepherd.api.bodies import Arrival, fit_content_type
from shepherd.api.gateway.answers import Answer
from shepherd.api.gateway.bodies import LARGEST_JSON, JsonBody, Multipart, Span, Spool, decoded, form_boundary
from shepherd.api.gateway.errors import ANTHROPIC, OPENAI_FORMS, OPENAI_JSON
from shepherd.api.gateway.python_models import Chat, Embeddings, Transcription, as_params, form_params
from shepherd.config.servers import SERVED, HttpSettings
from shepherd.config.units import format_size
from shepherd.errors import Malformed, TooLarge
from shepherd.jobs import Target
from shepherd.service import Service
from shepherd.service.gateway import Chosen
from shepherd.service.submission import Request
from shepherd.service.uploads import Part, too_large

CHAT, EMBEDDINGS, TRANSCRIPTIONS = "/v1/chat/completions", "/v1/embeddings", "/v1/audio/transcriptions"
JSON = "application/json"
_TENSORS = "inference-header-content-length"
FORWARDED = ("anthropic-version", "anthropic-beta", "openai-beta", _TENSORS)
"""No other header of a caller's reaches a server."""


class GatewayRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._gateway = service.gateway

    def table(self) -> list[web.RouteDef]:
        return [
            *(web.post(path, self.with_json) for path in (*OPENAI_JSON, *ANTHROPIC)),
            *(web.post(path, self.with_form) for path in OPENAI_FORMS),
            web.post(r"/v2/models/{name:[\s\S]+}/infer", self.infer),
            web.get(r"/v2/models/{name:[\s\S]+}/ready", self.ready),
            web.get(r"/v2/models/{name:[\s\S]+}", self.metadata),
        ]

    async def with_json(self, request: web.Request) -> web.StreamResponse:
        path = request.path
        async with self._spooled(request, LARGEST_JSON) as spool:
            body, said = await spool.study(partial(_read_json, spool))
            chosen = await self._choose(request, said["model"])
            streamed = said["stream"] is True or said["stream_format"] in ("sse", "audio")
            if chosen.server is None and path == EMBEDDINGS:
                embeddings = await spool.study(partial(Embeddings.read, body))
                asked = chosen.request._replace(params=as_params(embeddings.params))
                return await Answer(self._service, request).embeddings(asked, embeddings)
            asked, content = _as_sent(request, chosen, spool, body.start, body.fields["model"], streamed)
            usage = (
                isinstance(options := said["stream_options"], dict) and options.get("include_usage") is True
            )
            answer = Answer(self._service, request, Chat(usage) if path == CHAT else None)
            if streamed:
                events = said["stream_format"] != "audio"
                return await answer.streamed(asked, Part("input", JSON, content), events=events)
            return await answer.whole(asked, Part("input", JSON, content))

    async def with_form(self, request: web.Request) -> web.StreamResponse:
        content_type = fit_content_type(request.headers.get(hdrs.CONTENT_TYPE))
        boundary = form_boundary(content_type)
        async with self._spooled(request) as spool:
            form, said = await spool.study(partial(_read_form, spool, boundary))
            chosen, model = await self._choose(request, said["model"]), form.one("model")
            streamed, wording = said["stream"] in ("true", "True", "1"), None
            if chosen.server is None and request.path == TRANSCRIPTIONS:
                if (file := form.one("file")) is None:
                    raise Malformed("The form has no `file`. Send the audio in a field of that name.")
                params = await spool.study(partial(form_params, form))
                asked = chosen.with_options(streamed=streamed)._replace(params=as_params(params))
                body = Part("input", fit_content_type(file.content_type), spool.drain(file.span))
                wording = Transcription(params.get("response_format"))
            else:
                assert model is not None
                asked, content = _as_sent(request, chosen, spool, 0, model.span, streamed)
                body = Part("input", content_type, content)
            answer = Answer(self._service, request, wording)
            return await (answer.streamed(asked, body) if streamed else answer.whole(asked, body))

    async def infer(self, request: web.Request) -> web.StreamResponse:
        chosen = await self._choose(request, _named_in_path(request))
        asked = chosen.with_options(**_addressed(request, chosen, f"/v2/models/{SERVED}/infer"))
        with Arrival(request) as sent:
            # Triton's client names no type, and MLServer reads nothing but JSON that is called so.
            content_type = "application/octet-stream" if _TENSORS in request.headers else JSON
            body = Part("input", content_type, decoded(request, sent), request.content_length)
            return await Answer(self._service, request).whole(asked, body)

    async def metadata(self, request: web.Request) -> web.StreamResponse:
        """It is no input, so it is not pre-processed."""
        chosen = await self._choose(request, _named_in_path(request))
        asked = chosen.with_options(
            method=hdrs.METH_GET, **_addressed(request, chosen, f"/v2/models/{SERVED}")
        )
        return await Answer(self._service, request).whole(asked, Part("input", JSON, b""), chosen.target)

    async def ready(self, request: web.Request) -> web.Response:
        """A model is ready if a request to it would be taken: it need not be loaded."""
        target = await self._gateway.look_up(_named_in_path(request), request[CALLER].name)
        check_path(target, self._gateway.server(target), f"/v2/models/{SERVED}/infer")
        self._gateway.check_runnable(target)
        return web.json_response({"name": target.model, "ready": True})

    async def _choose(self, request: web.Request, model: object) -> Chosen:
        if not isinstance(model, str) or not model:
            raise Malformed(
                "`model` must name a model: NAME, NAME:VERSION or NAME@ALIAS. See `GET /v1/models`."
            )
        return await self._gateway.choose(model, request[CALLER].name)

    @asynccontextmanager
    async def _spooled(self, request: web.Request, largest: int | None = None) -> AsyncIterator[Spool]:
        limit = self._gateway.admit(request[CALLER].name)
        refusal = partial(too_large, limit)
        if largest is not None and largest < limit:
            limit, refusal = largest, partial(TooLarge, f"A JSON body may take {format_size(largest)}.")
        if (request.content_length or 0) > limit:
            raise refusal()
        with Spool(self._gateway.scratch) as spool:
            with Arrival(request) as sent:
                await spool.fill(decoded(request, sent), limit, refusal)
            del sent
            yield spool


def _read_json(spool: Spool) -> tuple[JsonBody, dict[str, Any]]:
    body = JsonBody.read(spool)
    return body, {name: body.value(name) for name in ("model", "stream", "stream_format", "stream_options")}


def _read_form(spool: Spool, boundary: bytes) -> tuple[Multipart, dict[str, str | None]]:
    form = Multipart.read(spool, boundary)
    return form, {name: form.text(form.one(name)) for name in ("model", "stream")}


def _named_in_path(request: web.Request) -> str:
    return re.sub(r"/versions/([^/]+)\Z", r":\1", request.match_info["name"])


def _as_sent(
    request: web.Request, chosen: Chosen, spool: Spool, start: int, model: Span, streamed: bool
) -> tuple[Request, AsyncIterator[bytes]]:
    """The runner puts in `served_name`, since a job may yet move to a version that has another.

    But what comes out of pre-processing is not what went in, so that is given the name beforehand.
    """
    python_chat = chosen.server is None and request.path == CHAT
    options = {"path": CHAT} if python_chat else _addressed(request, chosen, request.path)
    if not chosen.preprocessed:
        asked = chosen.with_options(
            model_at=(model[0] - start, model[1] - start), streamed=streamed, **options
        )
        return asked, spool.drain((start, spool.size))
    asked = chosen.with_options(streamed=streamed, **options)
    if chosen.server is None or (name := chosen.server.served_name) is None:
        return asked, spool.drain((start, spool.size))
    written = name if request.path in OPENAI_FORMS else json.dumps(name)
    return asked, spool.drain((start, model[0]), written.encode(), (model[1], spool.size))


def _addressed(request: web.Request, chosen: Chosen, path: str) -> dict[str, Any]:
    """The path is one of the gateway's own: nothing of the caller's URL gets into it."""
    check_path(chosen.target, chosen.server, path)
    headers = {name: ",".join(request.headers.getall(name)) for name in FORWARDED if name in request.headers}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Malformed(f"The header `{name}` must be printable ASCII.")
    return {"path": path, "headers": headers or None}


def check_path(target: Target, server: HttpSettings | None, path: str) -> None:
    if server is None:
        raise Malformed(
            f"{target} is not an HTTP server, so the gateway has only {CHAT}, {EMBEDDINGS} and "
            f"{TRANSCRIPTIONS} for it. Or send it a job with /v1/predict.",
            code="route_not_served",
        )
    if not server.allows(path := server.served(path, target.model)):
        raise Malformed(
            f"{target} does not serve {path}. If its server does, add that to the model's `paths`.",
            code="path_not_allowed",
        )
