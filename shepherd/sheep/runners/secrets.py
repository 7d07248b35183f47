"""A model's secrets on the node's side of the link: their files, and keeping them out of logs."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from shepherd.errors import BrokenVersion

LARGEST = 64 * 1024
MASK = b"[secret]"
_SHORTEST_LINE = 8


def read_secrets(files: Iterable[tuple[str, Path]], *, exact: bool = False) -> dict[str, bytes]:
    """As values for variables, or `exact` for files. This blocks."""
    values = {}
    for name, file in files:
        try:
            values[name] = _read(file, exact=exact)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise BrokenVersion(f"The secret {name} cannot be read from {file}: {cause}.") from None
    return values


def _read(file: Path, *, exact: bool) -> bytes:
    if file.exists() and not file.is_file():  # A pipe would hold the thread for ever.
        raise ValueError("it is not a plain file")
    with file.open("rb") as stream:
        value = stream.read(LARGEST + 1)
    if exact:
        if len(value) > LARGEST:
            raise ValueError(f"a secret holds up to {LARGEST} bytes")
        return value
    if len(value) > LARGEST or b"\0" in value:
        raise ValueError(f"a variable holds up to {LARGEST} bytes, and no NUL")
    return re.sub(rb"\r?\n\Z", b"", value)


class Mask:
    """Hides values in text, and in a stream wherever its reads happen to end."""

    def __init__(self, values: Iterable[bytes]) -> None:
        forms = {form for value in values for form in _forms(value) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or b"(?!)")
        self._held = b""

    def hide(self, text: str) -> str:
        return self._pattern.sub(MASK, text.encode(errors="replace")).decode(errors="replace")

    def feed(self, data: bytes) -> bytes:
        """Give what is safe to show. An end that could be the start of a value is held back."""
        data = self._held + data
        cut = min((_unfinished(form, data) for form in self._forms), default=len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.end()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held)


def _forms(value: bytes) -> list[bytes]:
    """The value as it is likely to be printed: whole, by the line, in a `repr`, or in JSON."""
    text = value.decode(errors="surrogateescape")
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_LINE]
    escaped = (repr(text)[1:-1], repr(value)[2:-1], json.dumps(text)[1:-1])
    return [value, value.strip(), *lines, *(form.encode() for form in escaped)]


def _unfinished(form: bytes, data: bytes) -> int:
    """Where the longest end of `data` starts that more bytes could turn into `form`."""
    start = data.find(form[0], max(0, len(data) - len(form) + 1))
    while start >= 0 and not form.startswith(memoryview(data)[start:]):
        start = data.find(form[0], start + 1)
    return len(data) if start < 0 else start
