"""A group's results as JSON Lines. There may be millions, so a line is put together without a dict."""

import json
from collections.abc import Sequence
from functools import lru_cache
from json.encoder import encode_basestring as quote

from shepherd.jobs import outputs_url
from shepherd.ledger.groups.results import Result
from shepherd.service.groups.lists import refuse_constant

_check_json = json.JSONDecoder(parse_float=len, parse_constant=refuse_constant).decode
"""Most of the time for a vector would go to making floats that nobody needs."""


def result_lines(results: Sequence[Result], jobs: str, *, raw: bool = False) -> bytes:
    """`jobs` is the path under which the caller finds jobs. With `raw`, JSON is given as its text."""
    lines = []
    for name, job, state, kind, message, size, content_type, _, data, options in results:
        output = url = error = "null"
        if kind is not None:
            error = json.dumps({"kind": kind, "message": message})
        elif state == "done":
            url = f'"{jobs}/{job}"' if size is None else f'"{jobs}/{job}/result"'
            if options and '"destination"' in options:
                folder = outputs_url(json.loads(options).get("destination"), name)
                url = quote(folder if size is None else f"{folder}output") if folder else url
            output = "null" if data is None else _value(data, content_type or "", raw)
        job_id = f'"{job}"' if job else "null"
        lines.append(
            f'{{"name": {quote(name)}, "job": {job_id}, "state": "{state}", '
            f'"output": {output}, "url": {url}, "error": {error}}}\n'
        )
    return _unbroken("".join(lines)).encode()


@lru_cache(maxsize=64)
def is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


@lru_cache(maxsize=64)
def is_text(content_type: str) -> bool:
    return content_type.lower().startswith("text/") or is_json(content_type)


def _value(data: bytes, content_type: str, raw: bool) -> str:
    """JSON goes out as the model wrote it, once it is known to be JSON."""
    if not is_text(content_type):
        return "null"
    try:
        text = data.decode()
        if raw or not is_json(content_type):
            return quote(text)
        _check_json(text)
    except (ValueError, RecursionError):
        return "null"
    return text.replace("\n", " ").replace("\r", " ")


def _unbroken(text: str) -> str:
    """Some readers, such as Python's `splitlines`, end a line at these too. They can only be in strings."""
    for character in "" if text.isascii() else "\x85\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return text
