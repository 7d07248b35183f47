"""The events in the streamed body of an HTTP model's reply. They are found only for a reader who asks."""

import json
import re

from shepherd.sheep.live import KEPT_SIZE, Head

_BLANK_LINE = re.compile(rb"\r?\n\r?\n|\r\r")
_LINE_END = re.compile(rb"\r?\n")
_DONE = b"[DONE]"
"""OpenAI's mark of the end. It is no value, and only the job's final state may say that it is done."""


class BodyEvents:
    """Takes server-sent events or JSON Lines from `offset` on, which if `torn` may be inside an event."""

    def __init__(self, head: Head, offset: int = 0, *, torn: bool = False) -> None:
        self._is_sse = head.is_event_stream
        self._offset = offset
        self._torn = torn
        self._rest = b""

    def feed(self, piece: bytes) -> list[tuple[int, bytes]]:
        """The events that are now whole: the offset at which each ends, and its data as a line of JSON."""
        text, start, found = self._rest + piece, 0, []
        for end in (_BLANK_LINE if self._is_sse else _LINE_END).finditer(text, max(len(self._rest) - 3, 0)):
            block, start = text[start : end.start()], end.end()
            if not self._torn and (data := _data(block) if self._is_sse else block) and data != _DONE:
                found.append((self._offset + start, _as_json(data)))
            self._torn = False
        if len(text) - start > KEPT_SIZE:
            start, self._torn = len(text), True
        self._offset += start
        self._rest = text[start:]
        return found


def _data(block: bytes) -> bytes:
    lines = block.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


def _as_json(data: bytes) -> bytes:
    text = data.decode(errors="replace")
    try:
        json.loads(text, parse_constant=int)  # Which refuses NaN.
    except (ValueError, RecursionError):
        return json.dumps(text).encode()
    return text.replace("\n", " ").replace("\r", " ").encode()
