"""How many tokens a model says that it has read and written, in the words of the usual servers."""

import json
import re
from collections.abc import Iterator

from shepherd.jobs import Job
from shepherd.sheep.live import Live

_AT_EITHER_END = 16 * 1024
"""A count stands near the start or the end of an answer, so a long one costs no more than a short one."""
_MOST = 10**9
_REPORT = re.compile(r'"(usage|timings)"\s*:\s*(?=\{)|"(prompt_eval_count|eval_count)"\s*:\s*')
"""Inside a JSON string the quotes are escaped, so no generated text can pass for one."""
_NAMES: dict[str, list[tuple[tuple[str, ...], str]]] = {
    "usage": [  # OpenAI's; and Anthropic's, which are also those of OpenAI's Responses.
        (("prompt_tokens",), "completion_tokens"),
        (("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"), "output_tokens"),
    ],
    "timings": [(("prompt_n", "cache_n"), "predicted_n")],  # llama.cpp's, which its streams have unasked.
}
_DECODER = json.JSONDecoder()


def with_tokens(job: Job, live: Live | None) -> Job:
    """An HTTP server's answer may have them, or what a Python model has said to the gateway."""
    if job.use is None:
        return job
    if live is not None and (reply := live.reply) is not None:
        ends = [reply.read(0, _AT_EITHER_END), reply.read(reply.end - _AT_EITHER_END)]
    elif job.options.path is not None:
        ends = [file.data[-_AT_EITHER_END:] for file in job.outputs[:1] if file.data]
    else:
        return job
    read, written = count_tokens(*ends)
    return job._replace(use=job.use._replace(input_tokens=read, output_tokens=written))


def count_tokens(*pieces: bytes) -> tuple[int, int]:
    """A stream may report again and again, each time all so far."""
    reports = [(0, 0), *(each for piece in set(pieces) for each in _reports(piece.decode("latin-1")))]
    return max(read for read, _ in reports), max(written for _, written in reports)


def _reports(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    while found := _REPORT.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, found.end())
        except (ValueError, RecursionError):  # It is cut off.
            return
        if found[2]:  # Ollama's own.
            yield (0, _count(value)) if found[2] == "eval_count" else (_count(value), 0)
        for read, written in _NAMES.get(found[1], ()):
            yield sum(_count(value.get(name)) for name in read), _count(value.get(written))


def _count(value: object) -> int:
    return value if type(value) is int and 0 <= value <= _MOST else 0
