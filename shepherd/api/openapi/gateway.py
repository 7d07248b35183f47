"""The gateway's routes. Of each protocol, only what Shepherd itself reads or writes is described."""

from shepherd.api.gateway.errors import ANTHROPIC, OPENAI_FORMS, OPENAI_JSON
from shepherd.api.openapi.batches import BATCHES
from shepherd.api.openapi.parts import Operation, content, header, reply, with_headers
from shepherd.api.openapi.shapes import (
    ANYTHING,
    BYTES,
    COUNT,
    FLAG,
    TEXT,
    Schema,
    about,
    many,
    one_of,
    or_null,
    record,
)

_MODEL = about(TEXT, "NAME, NAME:VERSION or NAME@ALIAS.")
_ENTRY = {
    "id": TEXT,
    "object": one_of(["model"]),
    "created": COUNT,
    "owned_by": TEXT,
    "type": one_of(["model"]),
    "display_name": TEXT,
    "created_at": TEXT,
}
LISTED = {"object": one_of(["list"]), "data": many(record(**_ENTRY)), "has_more": FLAG}

_JSON = content(record("stream", model=_MODEL, stream=FLAG))
_FORM = content(record("file", "stream", model=_MODEL, file=BYTES, stream=FLAG), "multipart/form-data")
_ANSWER = with_headers(
    reply("The model's answer, whole or as a stream.", ANYTHING, "*/*"), "Shepherd-Job", "Shepherd-Model"
)


def _through(path: str) -> Operation:
    name = "".join(word.title() for word in path.replace("_", "/").split("/")[2:])
    summary = f"Run a job, as {'Anthropic' if path in ANTHROPIC else 'OpenAI'}'s route of this name"
    body = {"required": True, **(_FORM if path in OPENAI_FORMS else _JSON)}
    return Operation(f"gateway{name}", summary, {200: _ANSWER}, body=body)


GATEWAY = {
    **{f"POST {path}": _through(path) for path in (*OPENAI_JSON, *OPENAI_FORMS, *ANTHROPIC)},
    **BATCHES,
    "GET /v1/models/{name}": Operation(
        "getModel",
        "Describe a model",
        {200: reply("With its stable version.", record(**_ENTRY, version=TEXT))},
    ),
    "POST /v2/models/{name}/infer": Operation(
        "infer",
        "Run a job, by the Open Inference Protocol",
        {200: _ANSWER},
        [header("Inference-Header-Content-Length", "How much of the body is JSON, before binary tensors.")],
        {"required": True, **content(ANYTHING, "application/json", "application/octet-stream")},
    ),
    "GET /v2/models/{name}": Operation(
        "getModelMetadata", "Ask the model's server for its metadata", {200: _ANSWER}
    ),
    "GET /v2/models/{name}/ready": Operation(
        "checkModel",
        "See that a request would be taken",
        {200: reply("It would.", record(name=TEXT, ready=FLAG))},
    ),
    "GET /v2": Operation(
        "getServerMetadata",
        "Describe the node",
        {200: reply("It.", record(name=TEXT, version=TEXT, extensions=many(TEXT)))},
    ),
    "GET /v2/health/live": Operation(
        "checkServerLive", "As /healthz", {200: reply("It answers.", record(live=FLAG))}
    ),
    "GET /v2/health/ready": Operation(
        "checkServerReady", "As /readyz", {200: reply("It can accept jobs.", record(ready=FLAG))}
    ),
}


def error_reply(route: str) -> Schema:
    path = route.split()[1]
    if path.startswith("/v2"):
        shape = record(error=TEXT)
    elif path in ANTHROPIC:
        shape = record(type=one_of(["error"]), error=record(type=TEXT, message=TEXT))
    else:
        shape = record(error=record(message=TEXT, type=TEXT, param=or_null(TEXT), code=TEXT))
    return reply("Shepherd's error, in the protocol's shape. A server's own is passed on as it is.", shape)
