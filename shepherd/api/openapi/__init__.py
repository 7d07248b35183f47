"""The API as an OpenAPI 3.1 document.

Roles, states and the grammars of names are taken from the code that enforces them. tests/api/test_openapi.py
holds the rest against a running node. The classic routes are left out: new programs should not use them.
"""

import functools
import json
import re

from shepherd import __version__
from shepherd.api.access import OPEN, ROLES
from shepherd.api.openapi.gateway import GATEWAY, error_reply
from shepherd.api.openapi.operations import OPERATIONS
from shepherd.api.openapi.parts import Operation, problem, with_headers
from shepherd.api.openapi.shapes import ID, SCHEMAS, TEXT, Schema

_ABOUT = """\
Durable jobs for more models than fit on your GPUs.

A node without `auth.tokens` needs no token. Every `GET` route takes `HEAD` too. An option that is unknown \
or given twice is a 400, but the gateway's routes ignore it. Replies may gain fields in later releases."""

_COMMON_REPLIES = {
    400: problem("A bad option, name or body."),
    401: problem("No token, or an unknown one."),
    403: problem("The token's role or limits do not allow it, or a node without tokens refuses the caller."),
    404: problem("The path names something that does not exist."),
    500: problem("A bug, or an image or folder that cannot be used."),
    503: with_headers(problem("Something that the node needs is down, or it is stopping."), "Retry-After"),
}
_IN_PATH = {
    "jobs/{id}": (ID, "The job's id."),
    "groups/{id}": (ID, "The group's id."),
    "files/{id}": (TEXT, "The file's id."),
    "batches/{id}": (ID, "The batch's id."),
    "models/{name}": (TEXT, "NAME, NAME:VERSION or NAME@ALIAS. Under /v2, NAME/versions/VERSION too."),
    "sheep/{id}": (TEXT, "The sheep: ID, or among several nodes NODE.ID."),
}


@functools.cache
def document() -> bytes:
    paths: dict[str, Schema] = {}
    tagged = {**OPERATIONS, "gateway": GATEWAY}
    for tag, operations in tagged.items():
        for route, operation in operations.items():
            method, path = route.split()
            paths.setdefault(path, {})[method.lower()] = {"tags": [tag], **_describe(route, operation)}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "Shepherd", "version": __version__, "description": _ABOUT},
        "servers": [{"url": "."}],  # Beside the document, under whatever path a proxy serves the node.
        "tags": [{"name": tag} for tag in tagged],
        "paths": paths,
        "components": {
            "schemas": SCHEMAS,
            "responses": {f"Error{status}": reply for status, reply in _COMMON_REPLIES.items()},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return json.dumps(whole).encode()


def _describe(route: str, operation: Operation) -> Schema:
    roles, in_path = ROLES[route], [_in_path(part) for part in re.findall(r"\w+/\{\w+\}", route)]
    common = [400, 500, 503, *([] if roles is OPEN else [401, 403]), *([404] if in_path else [])]
    replies: dict[int | str, Schema] = {
        status: {"$ref": f"#/components/responses/Error{status}"} for status in common
    }
    if route in GATEWAY:
        replies = {"default": error_reply(route)}
    return {
        "operationId": operation.id,
        "summary": operation.summary,
        "security": [{"token": [role]} for role in roles or ()],
        "parameters": [*in_path, *operation.parameters],
        **({"requestBody": operation.body} if operation.body else {}),
        "responses": dict(
            sorted([*replies.items(), *operation.replies.items()], key=lambda pair: str(pair[0]))
        ),
    }


def _in_path(part: str) -> Schema:
    schema, description = _IN_PATH.get(part, (TEXT, "The file's name."))
    name = part.partition("{")[2].removesuffix("}")
    return {"name": name, "in": "path", "required": True, "description": description, "schema": schema}
