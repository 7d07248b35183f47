"""A job as a request to its model's server."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from shepherd.config.servers import HttpSettings
from shepherd.config.settings import MiB
from shepherd.errors import Malformed
from shepherd.jobs import File
from shepherd.names import quoted
from shepherd.sheep.events import Held

_NEVER_FORWARDED = frozenset(
    {
        *("authorization", "x-api-key", "cookie", "proxy-authorization", "host", "content-length"),
        *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    }
)


class Span(NamedTuple):
    """Bytes of a file."""

    path: Path
    start: int
    stop: int


Piece = bytes | Span


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    pieces: Sequence[Piece]

    def body(self) -> bytes | AsyncIterator[bytes] | None:
        """Afresh for each try. Its length is among the headers, as many servers take no chunks."""
        in_memory = [piece for piece in self.pieces if isinstance(piece, bytes)]
        return (b"".join(in_memory) or None) if len(in_memory) == len(self.pieces) else _read(self.pieces)


def make_request(held: Held, http: HttpSettings, work: Path) -> Request:
    """One input is the body, byte for byte. Several, as a chain can bring, are the files of a form."""
    job, options = held.job, held.job.options
    path = http.path if options.path is None else http.served(options.path, job.target.model)
    if options.path is not None and not http.allows(path):  # A rollback or a reload came in between.
        raise Malformed(f"{job.target} does not allow the path {quoted(path)}.")

    def content(file: File) -> Piece:
        data = held.inputs[file.name]
        return Span(work / str(held.ticket) / "inputs" / file.name, 0, file.size) if data is None else data

    headers = {name.lower(): value for name, value in (options.headers or {}).items()}
    headers = {name: value for name, value in headers.items() if name not in _NEVER_FORWARDED}
    pieces: list[Piece] = []
    if options.method == "GET":
        pass
    elif len(job.inputs) == 1:
        [file] = job.inputs
        pieces, headers["content-type"] = [content(file)], file.content_type
        if options.inflate:
            headers["content-encoding"] = "gzip"
        if options.model_at and http.served_name:
            name = (
                json.dumps(http.served_name) if file.content_type == "application/json" else http.served_name
            )
            pieces = _replaced(pieces[0], *options.model_at, name.encode())
    elif job.inputs:
        boundary = secrets.token_hex(16)
        for file in job.inputs:
            pieces += [_part_head(boundary, file), content(file), b"\r\n"]
        pieces.append(f"--{boundary}--\r\n".encode())
        headers["content-type"] = f"multipart/form-data; boundary={boundary}"
    if size := sum(len(piece) if isinstance(piece, bytes) else piece.stop - piece.start for piece in pieces):
        headers["content-length"] = str(size)
    headers["shepherd-job"] = job.id
    return Request(options.method or "POST", path, headers, pieces)


def _replaced(whole: Piece, start: int, stop: int, new: bytes) -> list[Piece]:
    if isinstance(whole, bytes):
        return [whole[:start], new, whole[stop:]]
    return [whole._replace(stop=start), new, whole._replace(start=stop)]


def _part_head(boundary: str, file: File) -> bytes:
    name = "".join(quote(each) if each in '"\\\r\n' else each for each in file.name)
    disposition = f'form-data; name="{name}"; filename="{name.rpartition("/")[2]}"'
    lines = [f"--{boundary}", f"Content-Disposition: {disposition}", f"Content-Type: {file.content_type}"]
    return "\r\n".join([*lines, "", ""]).encode()


async def _read(pieces: Sequence[Piece]) -> AsyncIterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        for start in range(piece.start, piece.stop, MiB):
            yield await asyncio.to_thread(_read_at, piece.path, start, min(MiB, piece.stop - start))


def _read_at(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)
