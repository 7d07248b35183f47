"""The store as an S3 bucket: one object per file.

minio's public `put_object` pulls from a blocking stream, which would hold a thread for as long as a client
takes to upload. So uploads use the single requests beneath it, which minio marks as private.
"""

import copy
import math
import os
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self, TypeVar
from xml.etree.ElementTree import ParseError

from minio.datatypes import Object, Part
from minio.deleteobjects import DeleteObject
from minio.error import S3Error
from urllib3 import BaseHTTPResponse, Timeout
from urllib3.exceptions import ProtocolError

from shepherd.config.settings import MiB, S3Settings
from shepherd.errors import NotFound, TooLarge, Unavailable
from shepherd.storage.s3_connection import SILENCE, S3Connection
from shepherd.storage.s3_pool import requesting_with, retries
from shepherd.storage.store import READ_BLOCK, Blocks, open_plain_file, pages
from shepherd.storage.threads import Threads

T = TypeVar("T")

PART = 8 * MiB
MAX_PARTS = 10_000
THREADS, PART_THREADS, DELETE_THREADS = 16, 4, 4
PART_RETRIES = 9
"""More than for a small file: a part that is given up loses the whole upload."""
TO_WORK, TO_JOIN_A_PART = 60.0, 0.25
"""How long S3 may be silent while it joins an upload's parts, or deletes a page of objects."""
_MOST_REGIONS = 1000
UPLOAD_MARK = "x-amz-meta-shepherd-upload"


class S3Store:
    def __init__(
        self,
        settings: S3Settings,
        prefix: str,
        what: str | None = None,
        connect: type[S3Connection] = S3Connection,
    ) -> None:
        """`prefix` begins every key. `what` stands for the bucket in messages, if it is not the config's."""
        self._connection = connect(
            settings, what or f"bucket `{settings.bucket}`", THREADS + PART_THREADS + DELETE_THREADS
        )
        self._client = self._connection.client
        self._bucket = settings.bucket
        self._prefix = prefix
        self._headers: dict[str, str] = {}
        """Of what it writes."""
        self._threads = Threads("s3", THREADS, self._connection.boundary)
        # Parts have threads of their own, so that big uploads never make a small job wait.
        self._part_threads = Threads("s3-parts", PART_THREADS, self._connection.boundary)
        self._deleters = Threads("s3-delete", DELETE_THREADS, self._connection.boundary)

    def close(self) -> None:
        self._deleters.close()
        self._threads.close()
        self._part_threads.close()
        self._connection.close()

    def in_bucket(self, name: str, content_type: str = "") -> Self:
        """Another bucket on the same connections and threads. What is written there gets `content_type`."""
        regions = self._client._region_map  # minio would remember every bucket that it has seen.
        if len(regions) > _MOST_REGIONS:
            regions.clear()
        other = copy.copy(self)
        other._bucket = name
        other._headers = {"Content-Type": content_type} if content_type else {}
        return other

    async def put(self, key: str, data: bytes) -> None:
        await self._threads.run(self._put, key, data)

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        await self._upload(key, Blocks(chunks, PART).take, PART)

    async def adopt(self, key: str, path: Path) -> None:
        with ExitStack() as stack:
            file = await self._threads.run(self._adopt_if_small, key, path, stack)
            if file is None:
                return
            size = max(PART, math.ceil(os.fstat(file.fileno()).st_size / MAX_PARTS))
            await self._upload(key, partial(self._part_threads.run, file.read, size), size)
        await self._threads.run(path.unlink)

    async def get(self, key: str) -> bytes:
        return await self._threads.run(self._get, key)

    def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        return self._threads.stream(self._read(key, start, stop))

    async def copy_to(self, key: str, path: Path) -> None:
        async for _ in self._threads.stream(self._copy_to(key, path)):
            pass

    async def delete(self, folder: str) -> None:
        await self._deleters.run(self._delete, folder)

    def folders(self) -> AsyncGenerator[list[str], None]:
        return self._threads.stream(self._folders())

    async def check_room(self, size: int) -> None:
        """A bucket takes nothing from the disk on which jobs run."""

    async def check(self) -> None:
        await self._threads.run(self._check)

    async def _upload(
        self, key: str, next_block: Callable[[], Awaitable[bytes | bytearray]], part_size: int
    ) -> None:
        block = await next_block()
        if len(block) < part_size:
            await self._threads.run(self._put, key, block)
            return
        upload = _Multipart(self._connection, self._bucket, self._prefix + key, self._headers)
        try:
            await self._threads.run(self._with_bucket, upload.begin)
            while block:
                await self._part_threads.run(upload.add, block)
                block = await next_block() if len(block) == part_size else b""
            await self._part_threads.run(upload.complete)
        except Unavailable:
            self._threads.start(upload.abort)  # Not awaited: it would sit out a second deadline.
            raise
        except BaseException:
            await self._threads.clean_up(upload.abort)
            raise

    def _put(self, key: str, data: bytes) -> None:
        self._with_bucket(
            lambda: self._client._put_object(self._bucket, self._prefix + key, data, {**self._headers})
        )

    def _with_bucket(self, write: Callable[[], T]) -> T:
        with _ignoring("NoSuchBucket"):
            return write()
        with _ignoring("BucketAlreadyOwnedByYou", "BucketAlreadyExists", "OperationAborted"):
            self._client.make_bucket(self._bucket)
        return write()

    def _adopt_if_small(self, key: str, path: Path, stack: ExitStack) -> BinaryIO | None:
        """Finish the common case in one visit to a thread; hand back a large file, open."""
        file = stack.enter_context(open_plain_file(path))
        if os.fstat(file.fileno()).st_size >= PART:
            return file
        self._put(key, file.read(PART))
        path.unlink()
        return None

    @contextmanager
    def _open(self, key: str, start: int = 0, length: int = 0) -> Iterator[BaseHTTPResponse]:
        try:
            response = self._client.get_object(self._bucket, self._prefix + key, start, length)
        except S3Error as error:
            if error.code in ("NoSuchKey", "NoSuchBucket"):
                raise NotFound(f"Storage has no file `{key}`.") from None
            raise
        try:
            yield response
        finally:
            response.close()
            response.release_conn()

    def _get(self, key: str) -> bytes:
        with self._open(key) as response:
            return response.read()

    def _read(self, key: str, start: int, stop: int) -> Generator[bytes, None, None]:
        """S3 hangs up on a reader who pauses. So a download goes on from there, while it gets further."""
        while True:
            resumed_at = start
            try:
                # S3 has no empty range. Asking for one byte still tells whether the file is there.
                with _ignoring("InvalidRange"), self._open(key, start, max(stop - start, 1)) as response:
                    while start < stop and (block := response.read(READ_BLOCK)):
                        start += len(block)
                        yield block
                return
            except ProtocolError:
                if start == resumed_at:
                    raise

    def _copy_to(self, key: str, path: Path) -> Generator[int, None, None]:
        """Pauses after each full block, to share its thread and to let a cancellation in."""
        with self._open(key) as response:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with path.open("wb") as file:
                    while block := response.read(2 * MiB):
                        if file.write(block) == 2 * MiB:
                            yield file.tell()
            except BaseException:
                path.unlink(missing_ok=True)
                raise

    def _list(self, prefix: str, *, recursive: bool) -> Iterator[Object]:
        with _ignoring("NoSuchBucket"):
            yield from self._client.list_objects(self._bucket, prefix, recursive=recursive)

    def _delete(self, folder: str) -> None:
        found = (str(entry.object_name) for entry in self._list(f"{self._prefix}{folder}/", recursive=True))
        for page in pages(found):
            self._remove(page)

    def _remove(self, names: Iterable[str]) -> None:
        with requesting_with(timeout=Timeout(connect=SILENCE, read=TO_WORK)):
            for refusal in self._client.remove_objects(self._bucket, map(DeleteObject, names)):
                raise self._connection.unavailable(f"it would not delete `{refusal.name}` ({refusal.code})")

    def _folders(self) -> Generator[list[str], None, None]:
        found = self._list(self._prefix, recursive=False)
        names = (str(entry.object_name)[len(self._prefix) : -1] for entry in found if entry.is_dir)
        yield from pages(names)

    def _check(self) -> None:
        self._put(".check", b"Can Shepherd write here?")
        self._client.remove_object(self._bucket, self._prefix + ".check")


class _Multipart:
    """One upload in parts. Nothing of it can be read until it is complete."""

    def __init__(self, connection: S3Connection, bucket: str, name: str, headers: dict[str, str]) -> None:
        self._connection = connection
        self._client = connection.client
        self._object = bucket, name
        self._headers = headers
        self._id = ""
        self._mark = secrets.token_hex(8)
        self._parts: list[Part] = []

    def begin(self) -> None:
        self._id = self._client._create_multipart_upload(
            *self._object, {**self._headers, UPLOAD_MARK: self._mark}
        )

    def add(self, block: bytes) -> None:
        number = len(self._parts) + 1
        if number > MAX_PARTS:
            raise TooLarge(f"S3 takes a streamed file of at most {MAX_PARTS * PART // 2**30} GiB.")
        with requesting_with(retries=retries(PART_RETRIES)):
            etag = self._client._upload_part(*self._object, block, None, self._id, number)
        self._parts.append(Part(number, etag))

    def complete(self) -> None:
        for pause in (0, 0.5, 2):
            time.sleep(pause)
            if self._join() or self._is_joined():
                return
        raise self._connection.unavailable("it could not join the parts of an upload")

    def _join(self) -> bool:
        """S3 sends its 200 before it joins the parts, so a failure shows only in the body."""
        patience = Timeout(connect=SILENCE, read=TO_WORK + TO_JOIN_A_PART * len(self._parts))
        with (
            requesting_with(timeout=patience, retries=retries(PART_RETRIES)),
            _ignoring("NoSuchUpload"),
            suppress(ParseError),
        ):
            return bool(self._client._complete_multipart_upload(*self._object, self._id, self._parts).etag)
        return False

    def _is_joined(self) -> bool:
        """An earlier try may have worked, and lost only its answer."""
        with _ignoring("NoSuchKey"):
            return (self._client.stat_object(*self._object).metadata or {}).get(UPLOAD_MARK) == self._mark
        return False

    def abort(self) -> None:
        if self._id:
            self._client._abort_multipart_upload(*self._object, self._id)


@contextmanager
def _ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except S3Error as error:
        if error.code not in codes:
            raise
