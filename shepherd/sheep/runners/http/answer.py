"""A server's answer as a job's end."""

import asyncio
import json
from pathlib import Path

from aiohttp import ClientResponse

from shepherd.config.servers import Condition
from shepherd.config.settings import KiB, MiB
from shepherd.config.units import format_size
from shepherd.errors import TooLarge
from shepherd.runner.protocol import Fault, clean
from shepherd.sheep.live import Live

_PASSED_ON = ("content-type", "retry-after", "inference-header-content-length")
_IN_MEMORY = MiB
_QUOTED = 2 * KiB


class Output:
    """The body of a 2xx answer: in memory while it is small, and else in the job's folder."""

    def __init__(self, work: Path, ticket: int) -> None:
        self.data = bytearray()
        self.file: Path | None = None
        self._work, self._ticket = work, ticket

    async def receive(self, response: ClientResponse, live: Live, limit: int) -> None:
        """Raises `TooLarge`, and `OSError` for the disk."""
        if (response.content_length or 0) > limit:
            raise _too_large(limit)
        room = limit
        while piece := await response.content.readany():
            if (room := room - len(piece)) < 0:
                raise _too_large(limit)
            live.write(piece)
            self.data += piece
            if len(self.data) > _IN_MEMORY:
                await self._spill()
        if self.file:
            await self._spill()

    async def failure(self, failed_if: Condition) -> str | None:
        """A quote from it, if it tells of a failure."""
        if self.file and failed_if:
            return await asyncio.to_thread(_failure_in, self.file, failed_if)
        return excerpt(self.data) if holds(failed_if, self.data) else None

    async def _spill(self) -> None:
        self.file = self.file or self._work / str(self._ticket) / "outputs/output"
        data, self.data = self.data, bytearray()
        writing = asyncio.ensure_future(asyncio.to_thread(_append, self.file, data))
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:  # Its folder is about to be removed, and must stay so.
            await asyncio.gather(writing, return_exceptions=True)
            raise


def passed_headers(response: ClientResponse) -> dict[str, str]:
    """Those that a caller may see, if they are fit to be sent again."""
    found = {name: response.headers.get(name, "") for name in _PASSED_ON}
    return {
        name: text
        for name, text in found.items()
        if 0 < len(text) <= 255 and text.isascii() and text.isprintable()
    }


async def read_start(response: ClientResponse) -> bytes:
    """Of a body that is no result. Leaving the response then hangs up on the rest."""
    body = bytearray()
    while len(body) < _IN_MEMORY and (piece := await response.content.readany()):
        body += piece
    return bytes(body)


def refusal(status: int, body: bytes) -> Fault:
    if 300 <= status < 400:
        return Fault(
            "model", f"The server answered {status}, and redirects are not followed. Mend the path.", ""
        )
    return Fault(
        "input" if 400 <= status < 500 else "model", f"The server answered {status}: {excerpt(body)}", ""
    )


def holds(condition: Condition, body: bytes | bytearray) -> bool:
    try:
        fields = json.loads(body) if condition else None
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and any(
        name in fields
        and (fields[name] if isinstance(fields[name], str) else json.dumps(fields[name])) in values
        for name, values in condition.items()
    )


def excerpt(body: bytes | bytearray) -> str:
    """Its start and its end: a server that repeats a large input gives the cause after that."""
    if len(body) > _QUOTED:
        body = body[: _QUOTED // 2] + b" [...] " + body[-_QUOTED // 2 :]
    return clean(body.decode(errors="replace")).strip() or "(no body)"


def _failure_in(path: Path, failed_if: Condition) -> str | None:
    """A large body is parsed only if one of the telling values is in it at all."""
    words = [value.encode() for values in failed_if.values() for value in values]
    overlap, last = max(map(len, words)), b""
    with path.open("rb") as file:
        while chunk := file.read(MiB):
            last = last[-overlap:] + chunk
            if any(word in last for word in words):
                body = path.read_bytes()
                return excerpt(body) if holds(failed_if, body) else None
    return None


def _append(path: Path, data: bytearray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data)


def _too_large(limit: int) -> TooLarge:
    return TooLarge(
        f"The server's answer takes more than {format_size(limit)}, which is `limits.output_size`."
    )
