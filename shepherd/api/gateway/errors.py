"""Errors in the shape of each protocol, and what a job's end means to a client that retries."""

import json
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple, Self

from aiohttp import web

from shepherd.api.problems import Problem
from shepherd.api.replies import job_headers
from shepherd.jobs import FailureKind, Job

JOB = web.RequestKey("job", Job)
"""The request's job, once it has one."""
NO_RETRY = {"x-should-retry": "false"}
PASSING = (408, 429, 502, 503, 504)
"""The statuses that tell of the moment, and not of the request."""

OPENAI_JSON = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/rerank",
    "/v1/audio/speech",
    "/v1/images/generations",
)
OPENAI_FORMS = ("/v1/audio/transcriptions", "/v1/audio/translations", "/v1/images/edits")
ANTHROPIC = ("/v1/messages", "/v1/messages/count_tokens")

_LACKS_V1 = {
    path.removeprefix("/v1"): "OpenAI's client needs a `base_url` that ends in `/v1`."
    for path in (*OPENAI_JSON, *OPENAI_FORMS)
}
_DOUBLES_V1 = {f"/v1{path}": "Anthropic's client needs a `base_url` without `/v1`." for path in ANTHROPIC}
_LAST_LINES = 8
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = {**_TYPES, 404: "not_found_error", 413: "request_too_large", 504: "timeout_error"}
_FAILURES = {
    FailureKind.INPUT: 400,
    FailureKind.CRASH: 502,
    FailureKind.TIMEOUT: 504,
    FailureKind.UNSCHEDULABLE: 422,
}


class Protocol(Enum):
    OPENAI = "OpenAI"
    ANTHROPIC = "Anthropic"
    INFERENCE = "Open Inference"


class Fault(NamedTuple):
    """An error, before it has a protocol's shape."""

    status: int
    code: str
    message: str
    lasting: bool = True
    """Sending the request again would not mend it."""

    @classmethod
    def of_problem(cls, problem: Problem) -> Self:
        lasting = problem.status not in PASSING and problem.code != "upload_stalled"
        return cls(problem.status, problem.code, problem.detail, lasting)

    @classmethod
    def of_job(cls, job: Job) -> Self:
        """Shepherd has already tried again what was worth it, unless the answer had begun."""
        if (failure := job.failure) is None:
            return cls(409, "job_cancelled", f"Job `{job.id}` was cancelled.")
        code = "bad_input" if failure.kind is FailureKind.INPUT else "job_failed"
        message = failure.message
        if failure.kind is FailureKind.LOAD and failure.traceback:  # Which alone has the cause.
            message += " Its log ends:\n" + "\n".join(failure.traceback.splitlines()[-_LAST_LINES:])
        return cls(_FAILURES.get(failure.kind, 500), code, message, not job.options.answered)

    @classmethod
    def of_server(cls, status: int, body: bytes) -> Self:
        """For a server's error that can no longer be passed on as it is."""
        message = body.decode(errors="replace")
        try:
            said = json.loads(body)
            said = said.get("error", said)
            message = said if isinstance(said, str) else str(said["message"])
        except (ValueError, RecursionError, AttributeError, LookupError, TypeError):
            pass
        return cls(status, "job_failed", f"The model's server answered {status}: {message}")

    def document(self, protocol: Protocol) -> dict[str, Any]:
        ours = self.status >= 500
        if protocol is Protocol.INFERENCE:
            return {"error": self.message}
        if protocol is Protocol.ANTHROPIC:
            kind = _ANTHROPIC_TYPES.get(self.status, "api_error" if ours else "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": self.message}}
        kind = _TYPES.get(self.status, "server_error" if ours else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": None, "code": self.code}}

    def reply(self, request: web.Request) -> web.Response:
        document = self.document(protocol_of(request) or Protocol.OPENAI)
        return web.json_response(document, status=self.status, headers=self.headers(request))

    def event(self, request: web.Request) -> bytes:
        protocol = protocol_of(request) or Protocol.OPENAI
        named = protocol is Protocol.ANTHROPIC or request.path == "/v1/responses"
        document = self.document(protocol)
        if named and protocol is Protocol.OPENAI:
            document |= {"type": "error", "code": self.code, "message": self.message, "param": None}
        return b"%sdata: %s\n\n" % (b"event: error\n" if named else b"", json.dumps(document).encode())

    def headers(self, request: web.Request) -> Mapping[str, str]:
        return {**(job_headers(request[JOB]) if JOB in request else {}), **(NO_RETRY if self.lasting else {})}


def protocol_of(request: web.Request) -> Protocol | None:
    """None if the route is not the gateway's."""
    path = request.path
    if path in OPENAI_JSON or path in OPENAI_FORMS or re.match(r"/v1/(files|batches)(/|\Z)", path):
        return Protocol.OPENAI
    if path in _LACKS_V1:
        return Protocol.OPENAI
    if path in ANTHROPIC or path in _DOUBLES_V1:
        return Protocol.ANTHROPIC
    if re.match(r"/v1/models(/|\Z)", path):
        return Protocol.ANTHROPIC if "anthropic-version" in request.headers else Protocol.OPENAI
    return Protocol.INFERENCE if re.match(r"/v2(/models|/health|/repository|/?\Z)", path) else None


def in_callers_protocol(request: web.Request, problem: Problem) -> web.Response:
    """The list of models is Shepherd's own route as well, so its errors have both shapes."""
    if (protocol := protocol_of(request)) is None:
        return problem.reply()
    fault = Fault.of_problem(problem)
    if advice := _LACKS_V1.get(request.path) or _DOUBLES_V1.get(request.path):
        fault = fault._replace(message=f"{fault.message} {advice}")
    document = fault.document(protocol)
    reply = problem.reply(**document) if request.path == "/v1/models" else problem.reply_as(document)
    reply.headers.update(fault.headers(request))
    return reply
