"""Objects in users' own buckets, on the store's server. They are read and written, and never deleted."""

from collections.abc import AsyncIterable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from minio.error import S3Error
from urllib3 import BaseHTTPResponse

from shepherd.config.settings import KiB, MiB, S3Settings
from shepherd.config.units import format_size
from shepherd.errors import NotFound, TooLarge
from shepherd.references import is_plain, split
from shepherd.storage.s3 import S3Store
from shepherd.storage.s3_connection import ADVICE, S3Connection, advice
from shepherd.storage.s3_quick import QuickRequests
from shepherd.storage.store import PAGE

T = TypeVar("T")

_QUICK = 64 * KiB
_OUTAGES = (ADVICE.keys() - {"AccessDenied"}) | {"RequestTimeout", "OperationAborted", "TokenRefreshRequired"}
"""Refusals that tell of the node or the moment, and not of the object."""


class Found(NamedTuple):
    size: int
    content_type: str
    data: bytes | None = None


class Objects:
    """`NotFound` and `TooLarge` are about one object, and no wait mends them. `Unavailable` is an outage."""

    def __init__(self, settings: S3Settings) -> None:
        self._bucket = _AnyBucket(settings)
        self._quick = QuickRequests(self._bucket.client, self._bucket.threads)

    async def aclose(self) -> None:
        await self._quick.close()
        self._bucket.close()

    async def peek(self, url: str, small: int, limit: int) -> Found:
        """With its data, if it is small."""
        if found := await self._quick.get(*_parts(url), small):
            return Found(_within(found[0], limit), *found[1:])
        bucket, key = self._bucket.at(url)
        return await bucket.threads.run(bucket.peek, key, small, limit)

    async def download(self, url: str, path: Path, limit: int) -> int:
        """Return its size: it may have been replaced since it was peeked at."""
        bucket, key = self._bucket.at(url)
        return [size async for size in bucket.threads.stream(bucket.download(key, path, limit))][-1]

    async def write(self, url: str, content_type: str, content: bytes | AsyncIterable[bytes]) -> None:
        """The object appears whole, or not at all."""
        if (
            isinstance(content, bytes)
            and len(content) <= _QUICK
            and await self._quick.put(*_parts(url), content_type, content)
        ):
            return
        bucket, key = self._bucket.at(url, content_type)
        await (bucket.put(key, content) if isinstance(content, bytes) else bucket.write(key, content))

    async def page(self, prefix: str, after: str) -> tuple[list[str], bool]:
        """The next keys below the prefix, without it; and whether more may follow."""
        bucket, key = self._bucket.at(prefix)
        names = await bucket.threads.run(bucket.page, key, after)
        return names, len(names) == PAGE


class _Connection(S3Connection):
    def boundary(self) -> AbstractContextManager[None]:
        return self._refusing(super().boundary())

    @contextmanager
    def _refusing(self, outages: AbstractContextManager[None]) -> Iterator[None]:
        with outages:
            try:
                yield
            except S3Error as error:
                status, code = error.response.status, error.code
                if status >= 500 or status in (408, 429) or code in _OUTAGES:
                    raise
                raise NotFound(f"{str(advice(error)).rstrip('.')} ({code}).") from None
            except ValueError as error:  # minio's own check of a name.
                if isinstance(error, UnicodeDecodeError):
                    raise
                raise NotFound(f"{error}.") from None


class _AnyBucket(S3Store):
    """It has threads of its own, so that bulk work never makes another job's files wait."""

    def __init__(self, settings: S3Settings) -> None:
        super().__init__(settings, "", "a bucket in `references`", _Connection)
        self.client, self.threads = self._client, self._threads

    def at(self, url: str, content_type: str = "") -> tuple["_AnyBucket", str]:
        bucket, key = _parts(url)
        return self.in_bucket(bucket, content_type), key

    def peek(self, key: str, small: int, limit: int) -> Found:
        with self._object(key, limit) as response:
            size = response.length_remaining
            data = response.read(decode_content=False) if size is not None and size <= small else None
            return Found(size or 0, response.headers.get("content-type", ""), data)

    def download(self, key: str, path: Path, limit: int) -> Generator[int, None, None]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._object(key, limit) as response, path.open("wb") as file:
            yield 0
            while block := response.read(2 * MiB, decode_content=False):
                file.write(block)
                yield _within(file.tell(), limit)

    def page(self, prefix: str, after: str) -> list[str]:
        found = self._client.list_objects(
            self._bucket, prefix, recursive=True, start_after=prefix + after if after else None
        )
        return [str(entry.object_name)[len(prefix) :] for entry in islice(found, PAGE)]

    @contextmanager
    def _object(self, key: str, limit: int) -> Iterator[BaseHTTPResponse]:
        response = self._client.get_object(self._bucket, key)
        try:
            _within(int(response.headers.get("content-length", 0)), limit)
            yield response
        finally:
            response.close()
            response.release_conn()

    def _with_bucket(self, write: Callable[[], T]) -> T:
        """A user's bucket is the user's to make."""
        return write()


def _parts(url: str) -> tuple[str, str]:
    bucket, key = split(url)
    if key and not is_plain(key.removesuffix("/")):  # Such a key can come out of a listing.
        raise NotFound("its key has an empty, `.` or `..` part.")
    return bucket, key


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise TooLarge(f"it takes more than {format_size(limit)}, which is `limits.input_size`.")
    return size
