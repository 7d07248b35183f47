"""A job's inputs, or a group's list, as a request body that streams and can be sent again."""

import io
import json
import mimetypes
import os
import re
import secrets
import stat
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

from shepherd.client.errors import TransferFailed
from shepherd.client.records import OnBytes
from shepherd.client.wire import BLOCK, Wire
from shepherd.errors import Malformed
from shepherd.names import check_file_name, quoted

Content = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes] | IO[str]
"""A `str` is text to send. A file is a `Path`, or is open."""
Inputs = Content | Mapping[str, Content]

_BINARY = "application/octet-stream"
_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

T = TypeVar("T")
Items = Iterable[Any] | AsyncIterable[Any] | os.PathLike[str]
"""A mapping is a line of the list, and any other value is an item's `input`. A file holds JSON Lines."""

_SHORT = 2**20
_AT_A_TIME = 1000


class Json(NamedTuple):
    value: Any


class _Source(NamedTuple):
    size: int
    content_type: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    start: int = 0
    path: Path | None = None
    modified: int = 0


class Body:
    """One input is the body itself; named ones are multipart. `stack` owns the copies of pipes."""

    def __init__(
        self, inputs: Inputs | Json | None, stack: ExitStack, on_bytes: OnBytes | None = None
    ) -> None:
        if isinstance(inputs, os.PathLike) and Path(inputs).is_dir():
            inputs = files_under(Path(inputs))
        self._on_bytes = on_bytes
        self._pieces: list[bytes | _Source] = []
        content_type = _BINARY
        if isinstance(inputs, Mapping):
            boundary = secrets.token_hex(16)
            content_type = f"multipart/form-data; boundary={boundary}"
            for name, content in inputs.items():
                source = _source(content, stack)
                self._pieces += [_part_head(boundary, name, source), source, b"\r\n"]
            self._pieces.append(f"--{boundary}--\r\n".encode())
        elif inputs is not None:
            self._pieces.append(source := _source(inputs, stack))
            content_type = source.content_type
        self.size = sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in self._pieces)
        self.headers = {"Content-Type": content_type, "Content-Length": str(self.size)}

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for piece in self._pieces:
            for chunk in [piece] if isinstance(piece, bytes) else _read(piece):
                yield chunk
                sent += len(chunk)
                if self._on_bytes is not None:
                    self._on_bytes(sent, self.size)


def _as_json(value: Any) -> bytes:
    """Half of a surrogate pair goes as its escape, as JSON would write it."""
    return _compact(value).encode(errors="backslashreplace")


def walk(folder: Path, enter: Callable[[Path], bool] = lambda _: True) -> Iterator[Path]:
    """All below a folder that is neither a folder nor hidden, in order. Linked folders are not entered."""

    def refuse(error: OSError) -> None:
        raise error  # A folder that cannot be read must not pass for an empty one.

    for parent, folders, names in os.walk(folder, onerror=refuse):
        here = Path(parent)
        folders[:] = sorted(name for name in folders if name[0] != "." and enter(here / name))
        yield from (here / name for name in sorted(names) if name[0] != ".")


def files_under(folder: Path) -> dict[str, Path]:
    """A folder's files by their names inside it."""
    files = {path.relative_to(folder).as_posix(): path for path in walk(folder) if path.is_file()}
    if not files:
        raise Malformed(f"The folder {folder} has no files to send.")
    return files


def _source(content: Content | Json, stack: ExitStack) -> _Source:
    if isinstance(content, Json):
        return _source(_as_json(content.value), stack)._replace(content_type="application/json")
    if isinstance(content, str):
        return _source(content.encode(), stack)._replace(content_type="text/plain; charset=utf-8")
    if isinstance(content, bytes | bytearray | memoryview):
        data = bytes(content)
        return _Source(len(data), _BINARY, lambda: io.BytesIO(data))
    if isinstance(content, os.PathLike):
        path = Path(content)
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            # The files of /proc claim to be empty.
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                return _spooled(file, _guess_type(path), stack)
        return _Source(
            status.st_size, _guess_type(path), lambda: path.open("rb"), 0, path, status.st_mtime_ns
        )
    if not hasattr(content, "read"):
        raise TypeError(
            f"An input is bytes, str, a Path or an open file, not {type(content).__name__}; "
            "a dict names several inputs. To send JSON, use `json=`."
        )
    return _opened(content, stack)


def _opened(file: IO[Any], stack: ExitStack) -> _Source:
    if isinstance(file.read(0), str):
        return _spooled(file, "text/plain; charset=utf-8", stack)
    content_type = _guess_type(Path(str(getattr(file, "name", ""))))
    try:
        start = file.tell()
        file.seek(0, os.SEEK_END)
        size = max(0, file.tell() - start)
        file.seek(start)
    except (OSError, AttributeError):
        size = 0
    if not size:
        return _spooled(file, content_type, stack)
    return _Source(size, content_type, lambda: nullcontext(file), start)


def _spooled(file: IO[Any], content_type: str, stack: ExitStack) -> _Source:
    """What can be read only once is copied aside, since a second try needs the same bytes."""
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(4 * BLOCK))  # noqa: SIM115
    while chunk := file.read(BLOCK):
        copy.write(chunk.encode() if isinstance(chunk, str) else chunk)
    return _Source(copy.tell(), content_type, lambda: nullcontext(copy))


def _read(source: _Source) -> Iterator[bytes]:
    """The last block of a file that has changed is held back, so that the node accepts no mixture."""
    name, left = source.path or "An input", source.size
    try:
        with source.open() as file:
            file.seek(source.start)
            while left:
                chunk = file.read(min(BLOCK, left))
                left -= len(chunk)
                if not chunk or (not left and source.path and _has_changed(file, source)):
                    raise TransferFailed(f"{name} changed while it was being sent. Send it again.")
                yield chunk
    except OSError as error:  # Or it would pass for the network's.
        raise TransferFailed(f"{name} cannot be read: {error.strerror or error}.") from error


def _has_changed(file: IO[bytes], source: _Source) -> bool:
    status = os.fstat(file.fileno())
    return (status.st_size, status.st_mtime_ns) != (source.size, source.modified)


def _guess_type(path: Path) -> str:
    guess, encoding = mimetypes.guess_type("file" + path.suffix)
    return guess if guess and not encoding and not guess.startswith("multipart/") else _BINARY


def _part_head(boundary: str, name: str, source: _Source) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"An input's name is a str, not {quoted(repr(name))}.")
    plain = re.fullmatch(r"[A-Za-z0-9_./-]+", check_file_name(name))
    field = f'name="{name}"' if plain else f"name*=utf-8''{quote(name, safe='')}"
    return (
        f"--{boundary}\r\nContent-Disposition: form-data; {field}\r\n"
        f"Content-Type: {source.content_type}\r\n\r\n"
    ).encode()


async def each_of(values: Iterable[T] | AsyncIterable[T]) -> AsyncGenerator[T, None]:
    if isinstance(values, AsyncIterable):
        async for value in values:
            yield value
    else:
        for value in values:
            yield value


class ItemsFile:
    """A list as JSON Lines, since an iterable can be read only once. It is in memory while it is short."""

    def __init__(self, wire: Wire) -> None:
        self.count = 0
        self._wire = wire
        self._file = tempfile.SpooledTemporaryFile(4 * BLOCK)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    async def add(self, item: Mapping[str, Any]) -> None:
        await self._write(self._line(item))

    async def add_if_short(self, item: Mapping[str, Any]) -> bool:
        if is_short := len(line := self._line(item)) <= _SHORT:
            await self._write(line)
        return is_short

    def rewound(self) -> IO[bytes]:
        self._file.seek(0)
        return self._file

    def items(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self.rewound())

    def _line(self, item: Mapping[str, Any]) -> bytes:
        try:
            return _as_json(dict(item)) + b"\n"
        except (TypeError, ValueError) as error:
            raise type(error)(f"Item {self.count + 1} cannot be written as JSON: {error}.") from None

    async def _write(self, line: bytes) -> None:
        self._file.write(line)
        self.count += 1
        if not self.count % _AT_A_TIME:
            await self._wire.sleep(0)  # Other tasks get their turn.
