"""The bytes of jobs' files, in a folder or in S3."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import TYPE_CHECKING

from shepherd.config.settings import S3Settings
from shepherd.storage.folder import FolderStore
from shepherd.storage.store import Store

if TYPE_CHECKING:
    from shepherd.storage.classic import Bucket
    from shepherd.storage.objects import Objects

__all__ = ["Store", "open_job_buckets", "open_objects", "open_store"]


@asynccontextmanager
async def open_store(
    s3: S3Settings | None, folder: Path, prefix: str, *, guest: bool = False
) -> AsyncIterator[Store]:
    """Open `BUCKET/prefix`, or without S3 `folder/prefix`. S3 is not contacted until it is needed.

    A `guest` only reads, and so leaves the folder as it is.
    """
    if s3 is None:
        with closing(FolderStore(folder / prefix)) as local:
            if not guest:
                await local.prepare()
            yield local
    else:
        from shepherd.storage.s3 import S3Store  # Importing minio would slow the start of every node.

        with closing(S3Store(s3, f"{prefix}/")) as remote:
            yield remote


def open_job_buckets(s3: S3Settings) -> "closing[Bucket]":
    """The way to the buckets of classic jobs."""
    from shepherd.storage.classic import Bucket

    return closing(Bucket(s3))


def open_objects(s3: S3Settings) -> "aclosing[Objects]":
    """The way to what `from` and `to` name."""
    from shepherd.storage.objects import Objects

    return aclosing(Objects(s3))
