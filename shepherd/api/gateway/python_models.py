"""The protocol's code that Python models do without: their text and numbers, as OpenAI's documents."""

import base64
import json
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from shepherd.api.gateway.bodies import LONGEST_FIELD, STRING, JsonBody, Multipart, View
from shepherd.config.units import format_size
from shepherd.documents import Document
from shepherd.errors import Malformed, ShepherdError, TooLarge
from shepherd.jobs import Job
from shepherd.names import quoted
from shepherd.service.uploads import Part

MOST_STRINGS = 2048
PLAIN_TEXT = "text/plain; charset=utf-8"
_STRINGS = re.compile(
    rb"\s*(?:%s|\[\s*%s\s*(?:,\s*%s\s*){0,%d}+\])\s*" % (STRING, STRING, STRING, MOST_STRINGS - 1), re.S
)
_DONE = b"data: [DONE]\n\n"
_UNCOUNTED = {"prompt_tokens": 0, "total_tokens": 0}


class BadAnswer(ShepherdError):
    """A model's result is not what the route needs."""

    code = "bad_answer"


def result_of(content_type: str, content: bytes) -> Any:
    """What the model returned. Bytes, and no result, are None."""
    try:
        if content_type.startswith("application/json"):
            return json.loads(content)
        return content.decode() if content_type.startswith("text/") else None
    except (ValueError, RecursionError):
        return None


def check_text(job: Job, value: Any) -> str | Document:
    if not isinstance(value, str | dict):
        raise _unfit(job, "text")
    return value


def _unfit(job: Job, wanted: str) -> BadAnswer:
    return BadAnswer(
        f"For this route a model gives {wanted}, or a dict, and {job.target} gave something else."
    )


class Wording(Protocol):
    """How a route says a text: all at once, or as the events of a stream."""

    def whole(self, job: Job, text: str) -> Document | str: ...
    def piece(self, job: Job, piece: str | Document) -> bytes: ...
    def ending(self, job: Job, text: str) -> bytes: ...


@dataclass
class Chat:
    with_usage: bool = False
    _begun: bool = False
    _finished: bool = False

    def whole(self, job: Job, text: str) -> Document:
        message = {"role": "assistant", "content": text, "refusal": None}
        usage = {**_UNCOUNTED, "completion_tokens": 0}
        return {**_completion(job, "chat.completion", message=message, finish_reason="stop"), "usage": usage}

    def piece(self, job: Job, piece: str | Document) -> bytes:
        if isinstance(piece, dict):
            self._finished = True  # A model that speaks the protocol says itself why it stops.
            return _events(_as_chunk(piece))
        self._finished = False
        return _events(self._chunk(job, {"content": piece}, None))

    def ending(self, job: Job, text: str) -> bytes:
        if self._finished:
            return _DONE
        last = self._chunk(job, {}, "stop")
        usage = {**last, "choices": [], "usage": {**_UNCOUNTED, "completion_tokens": 0}}
        return (_events(last, usage) if self.with_usage else _events(last)) + _DONE

    def _chunk(self, job: Job, delta: Document, finish_reason: str | None) -> Document:
        if not self._begun:
            self._begun, delta = True, {"role": "assistant", "content": "", **delta}
        return _completion(job, "chat.completion.chunk", delta=delta, finish_reason=finish_reason)


def _events(*documents: Document) -> bytes:
    return b"".join(b"data: %s\n\n" % json.dumps(document).encode() for document in documents)


def _completion(job: Job, kind: str, **choice: Any) -> Document:
    return {
        "id": f"chatcmpl-{job.id}",
        "object": kind,
        "created": int(job.created_at),
        "model": str(job.target),
        "choices": [{"index": 0, "logprobs": None, **choice}],
    }


def _as_chunk(document: Document) -> Document:
    """A client that streams reads `delta`, and would find nothing in a whole completion."""
    choices = document.get("choices")
    if not choices or not isinstance(choices, list):
        return document
    if not all(isinstance(each, dict) and isinstance(each.get("message"), dict) for each in choices):
        return document
    deltas = []
    for choice in map(dict, choices):
        delta = dict(choice.pop("message"))
        if isinstance(calls := delta.get("tool_calls"), list):
            delta["tool_calls"] = [
                {"index": index, **call} if isinstance(call, dict) else call
                for index, call in enumerate(calls)
            ]
        deltas.append({**choice, "delta": delta})
    return {**document, "object": "chat.completion.chunk", "choices": deltas}


@dataclass(frozen=True)
class Transcription:
    response_format: object

    def whole(self, job: Job, text: str) -> Document | str:
        return text if self.response_format in ("text", "srt", "vtt") else {"text": text}

    def piece(self, job: Job, piece: str | Document) -> bytes:
        return _events({"type": "transcript.text.delta", "delta": piece} if isinstance(piece, str) else piece)

    def ending(self, job: Job, text: str) -> bytes:
        return _events({"type": "transcript.text.done", "text": text})


def form_params(form: Multipart) -> Document:
    """Its fields but `file` and `model`, as text. Those named `NAME[]` make a list."""
    fields = [field for field in form.fields if field.name not in ("file", "model")]
    if sum(len(field.name) + field.span[1] - field.span[0] for field in fields) > LONGEST_FIELD:
        raise TooLarge(f"The fields beside `file` may take {format_size(LONGEST_FIELD)} together.")
    params: Document = {}
    for field in fields:
        name = field.name.removesuffix("[]")
        if name in params and (name == field.name or not isinstance(params[name], list)):
            raise Malformed(
                f"The form has {quoted(name)} twice. For a list, name each {quoted(name + '[]')}."
            )
        params[name] = form.text(field) if name == field.name else [*params.get(name, ()), form.text(field)]
    return params


@dataclass(frozen=True)
class Vectors:
    """How a request for embeddings wants its answer."""

    params: Document
    as_base64: bool

    def answer(self, jobs: Sequence[Job], outputs: Sequence[tuple[str, bytes]]) -> bytes:
        """Each entry is encoded by itself, so that a thread that does this lets others run."""
        entries = []
        for index, (job, output) in enumerate(zip(jobs, outputs, strict=True)):
            value = result_of(*output)
            if isinstance(value, dict) and len(jobs) == 1:
                return output[1]
            entry = _own_entry(value) if isinstance(value, dict) else self._entry(job, value)
            entries.append(json.dumps({**entry, "index": index}))
        rest = json.dumps({"model": str(jobs[0].target), "usage": _UNCOUNTED})
        return f'{{"object": "list", "data": [{", ".join(entries)}], {rest[1:]}'.encode()

    def _entry(self, job: Job, vector: Any) -> Document:
        try:
            packed = struct.pack(f"<{len(vector)}f", *vector)
        except (TypeError, OverflowError, struct.error):
            packed = b""
        if not packed:
            raise _unfit(job, "a flat list of numbers")
        if self.params.get("dimensions") not in (None, len(vector)):
            raise Malformed(f"{job.target} gives {len(vector)} dimensions. Leave `dimensions` out.")
        return {
            "object": "embedding",
            "embedding": base64.b64encode(packed).decode() if self.as_base64 else vector,
        }


@dataclass(frozen=True)
class Embeddings(Vectors):
    body: JsonBody

    @classmethod
    def read(cls, body: JsonBody) -> "Embeddings":
        as_base64 = is_base64(body.value("encoding_format"))
        others = [name for name in body.fields if name not in ("model", "input", "encoding_format")]
        if sum(len(name) + body.fields[name][1] - body.fields[name][0] for name in others) > LONGEST_FIELD:
            raise TooLarge(f"The fields beside `input` may take {format_size(LONGEST_FIELD)} together.")
        params = {name: body.value(name) for name in others}
        return cls(params, as_base64, body)

    async def inputs(self) -> list[Part]:
        spool, span = self.body.spool, self.body.fields.get("input", (0, 0))
        texts = await spool.study(lambda: spool.scan(lambda view: _texts(view, *span)))
        return [Part("input", PLAIN_TEXT, text) for text in texts]


def is_base64(encoding: object) -> bool:
    if encoding not in (None, "float", "base64"):
        raise Malformed("`encoding_format` must be `float` or `base64`.")
    return encoding == "base64"


def _own_entry(document: Document) -> Document:
    """Of several strings, each has its place in `data`."""
    match document.get("data"):
        case [dict() as entry]:
            return entry
    return document


def _texts(view: View, start: int, stop: int) -> list[bytes]:
    if not _STRINGS.fullmatch(view, start, stop):
        raise Malformed(
            f"`input` must be a string, or a list of 1 to {MOST_STRINGS} strings. This model takes no token "
            "arrays: with LangChain, set `check_embedding_ctx_length=False`."
        )
    try:
        value = json.loads(bytes(view[start:stop]).decode())
        return [text.encode() for text in ([value] if isinstance(value, str) else value)]
    except ValueError as error:
        raise Malformed(f"`input` is not Unicode text in JSON: {error}.") from None


def as_params(params: Document) -> str:
    try:
        return json.dumps(params, allow_nan=False)
    except ValueError as error:
        raise Malformed(f"The body is not strict JSON: {error}.") from None
