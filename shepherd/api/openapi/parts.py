"""What operations are described with: options, bodies and replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from shepherd.api.openapi.shapes import (
    ANYTHING,
    BYTES,
    ID,
    MODEL_PARTS,
    PRIORITY,
    TEXT,
    TIME,
    Schema,
    between,
    by_name,
    matching,
    named,
)
from shepherd.names import VERSION_NAME


@dataclass(frozen=True)
class Operation:
    """Its path's parameters, its roles and the errors that any route can give are added to this."""

    id: str
    summary: str
    replies: Mapping[int, Schema]
    parameters: list[Schema] = field(default_factory=list)
    body: Schema | None = None


def option(name: str, schema: Schema, description: str, *, required: bool = False) -> Schema:
    return {"name": name, "in": "query", "required": required, "description": description, "schema": schema}


def header(name: str, description: str) -> Schema:
    return {"name": name, "in": "header", "description": description, "schema": TEXT}


def content(schema: Schema, *media_types: str) -> Schema:
    return {"content": {each: {"schema": schema} for each in media_types or ["application/json"]}}


def reply(description: str, schema: Schema | None = None, *media_types: str) -> Schema:
    return {"description": description, **({} if schema is None else content(schema, *media_types))}


def problem(description: str) -> Schema:
    return reply(description, named("Problem"), "application/problem+json")


def with_headers(response: Schema, *names: str) -> Schema:
    headers = {name: {"description": _HEADERS[name], "required": True, "schema": TEXT} for name in names}
    return {**response, "headers": response.get("headers", {}) | headers}


_HEADERS = {
    "Location": "The path of the job, or the group.",
    "Shepherd-Job": "The job's id.",
    "Shepherd-Model": "The NAME:VERSION of the job.",
    "Retry-After": "Seconds.",
    "Content-Range": "Which bytes these are, and the file's size.",
}
_SPAN = {"type": "number", "exclusiveMinimum": 0}
_PLACE = matching("[A-Za-z0-9_.-]{1,400}")
_VERSION = VERSION_NAME.pattern

WAIT = option("wait", {"type": "number", "minimum": 0}, "Hold the reply for the end, for this many seconds.")
LIMIT = option("limit", {**between(1, 1000), "default": 100}, "How many at most.")
OWNER = option("owner", TEXT, "Only those of the token with this name.")
SINCE = option("since", TIME, "Only those submitted at this time or later.")
UNTIL = option("until", TIME, "Only those submitted before this time.")
TAIL = option("tail", between(0, 100_000), "Only this many of the last lines.")
RANGE = header("Range", "One range of bytes. Several give the whole file.")
SUBMISSION = [
    option(
        "model",
        matching(f"{MODEL_PARTS}(?:[:@]{_VERSION})?"),
        "NAME:VERSION, NAME@ALIAS, or NAME for NAME@default. Only a group's item may leave it out.",
    ),
    option("id", ID, "Your name for the job, which makes the request safe to repeat."),
    {"name": "params", "in": "query", "description": "For the model.", **content({"type": "object"})},
    option("priority", {**PRIORITY, "default": 0}, "Higher runs first. Negative is background work."),
    option("timeout", _SPAN, "Seconds for one attempt. It can only shorten the model's."),
    option("expires", _SPAN, "The job fails if it has not started after this many seconds."),
    option("pool", _PLACE, "Run only in this pool."),
    option("sheep", _PLACE, "Run only on this sheep: ID, or NODE.ID."),
    option("after", ID, "Wait for this job, and take its outputs as inputs."),
    option("webhook", {**TEXT, "minLength": 1}, "A URL under `webhooks.allow`, to tell of the job's end."),
    option(
        "snapshot", matching(f"{MODEL_PARTS}:{_VERSION}"), "What a task's container becomes. For `admin`."
    ),
    option("path", TEXT, "Where on an HTTP model's server the body goes: its `path`, or one of its `paths`."),
    option("from", TEXT, "With no body: the object s3://BUCKET/KEY, under `references.read`, is the input."),
    option("to", TEXT, "A prefix under `references.write`. The outputs are there before the job is done."),
    option("group", ID, "Add the job to this open group, whose options are its defaults."),
    option("name", TEXT, "Its name in that group, which makes the request safe to repeat."),
    WAIT,
    option(
        "on_hangup",
        {"enum": ["continue", "cancel"], "default": "continue"},
        "What becomes of the job if its caller leaves while it waits.",
    ),
]
INPUTS = {
    "description": "Any body becomes the input named `input`; a form gives one input for each part.",
    "content": {
        "application/octet-stream": {"schema": BYTES},
        "multipart/form-data": {"schema": by_name(BYTES)},
    },
}

TOO_MANY = with_headers(
    problem("The queue, the token's part of it, the waiters or the uploads are at their limit."),
    "Retry-After",
)
TOO_LARGE = problem("The request is past a limit of size.")
FILE = {
    200: reply("The file, with the content type that it was stored with.", ANYTHING, "*/*"),
    206: with_headers(reply("The range.", ANYTHING, "*/*"), "Content-Range"),
    416: with_headers(problem("The range starts beyond the file's end."), "Content-Range"),
}
RESULT = {
    **FILE,
    200: with_headers(reply("The output named `output`.", ANYTHING, "*/*"), "Shepherd-Job", "Shepherd-Model"),
    202: with_headers(
        reply("It has not finished.", named("Job")), "Location", "Shepherd-Job", "Shepherd-Model"
    ),
    204: with_headers(reply("It is done, with no such output."), "Shepherd-Job", "Shepherd-Model"),
    409: problem("It was cancelled."),
    422: problem("The model refused its input."),
    424: problem("It failed for another reason."),
    429: TOO_MANY,
}
