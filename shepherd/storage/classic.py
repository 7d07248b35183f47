"""The buckets of classic jobs. Unlike the store's own, their names and keys are a client's."""

from collections.abc import Callable, Generator, Iterable
from contextlib import aclosing, suppress
from itertools import islice
from typing import TypeVar

from minio.error import S3Error

from shepherd.config.settings import S3Settings
from shepherd.errors import NotFound
from shepherd.storage.s3 import S3Store
from shepherd.storage.store import pages

T = TypeVar("T")


class Bucket(S3Store):
    """Made once, with threads of its own; `in_bucket` gives each job's bucket."""

    def __init__(self, settings: S3Settings) -> None:
        super().__init__(settings, "", "a classic job's bucket")

    async def exists(self) -> bool:
        return await self._threads.run(self._exists)

    async def make(self) -> bool:
        """Say whether the name was free."""
        return await self._threads.run(self._make)

    async def unmake(self) -> None:
        """Remove it, if it is empty."""
        await self._threads.run(self._client.remove_bucket, self._bucket)

    async def files(self, folder: str, most: int) -> dict[str, int]:
        """The sizes of the first files in `folder/`, by their names in it."""
        found: dict[str, int] = {}
        async with aclosing(self._threads.stream(self._files(f"{folder}/", most))) as pages:
            async for page in pages:
                found.update(page)
        return found

    async def remove(self, keys: Iterable[str]) -> None:
        await self._threads.run(self._with_bucket, lambda: self._remove(keys))

    def _exists(self) -> bool:
        with suppress(NotFound):
            return self._with_bucket(lambda: self._client.bucket_exists(self._bucket))
        return False

    def _make(self) -> bool:
        if self._exists():  # Amazon's oldest region would not object.
            return False
        try:
            self._client.make_bucket(self._bucket)
        except S3Error as error:
            if error.code in ("BucketAlreadyOwnedByYou", "BucketAlreadyExists"):
                return False
            raise
        return True

    def _files(self, prefix: str, most: int) -> Generator[list[tuple[str, int]], None, None]:
        entries = ((str(entry.object_name), entry.size or 0) for entry in self._list(prefix, recursive=True))
        files = islice(((key[len(prefix) :], size) for key, size in entries if not key.endswith("/")), most)
        yield from pages(files)

    def _with_bucket(self, write: Callable[[], T]) -> T:
        """A bucket that its client has removed stays removed."""
        try:
            return write()
        except S3Error as error:
            if error.code == "NoSuchBucket":
                raise NotFound(f"There is no bucket `{self._bucket}`.") from None
            raise
