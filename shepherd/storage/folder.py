"""The store as a local folder. A file is written aside, synced, and only then renamed into sight."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shepherd.config.settings import KiB, MiB
from shepherd.config.units import format_size
from shepherd.errors import NotFound, Unavailable
from shepherd.storage.store import READ_BLOCK, Blocks, open_plain_file, pages
from shepherd.storage.threads import Threads

WRITE_BLOCK = 1 * MiB
SPARE = 256 * MiB


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._drafts = root / ".drafts"
        self._threads = Threads("store", 16, self._explained)
        self._deleters = Threads("store-delete", 2, self._explained)  # A big folder takes minutes.
        self._lock: int | None = None

    async def prepare(self) -> None:
        """Make the folder, and clear what a killed node was in the middle of writing."""
        await self._threads.run(self._prepare)

    def close(self) -> None:
        self._threads.close()
        self._deleters.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    async def put(self, key: str, data: bytes) -> None:
        await self._threads.run(self._finish, self._new_draft(), data, key)

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        blocks, draft = Blocks(chunks, WRITE_BLOCK), self._new_draft()
        try:
            while len(block := await blocks.take()) == WRITE_BLOCK:
                await self._threads.run(_append, draft, block)
            await self._threads.run(self._finish, draft, block, key)
        except BaseException:
            await self._threads.clean_up(draft.unlink)
            raise

    async def adopt(self, key: str, path: Path) -> None:
        await self._threads.run(self._adopt, key, path)

    async def get(self, key: str) -> bytes:
        return await self._threads.run(self._get, key)

    def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        return self._threads.stream(self._read(key, start, stop))

    async def copy_to(self, key: str, path: Path) -> None:
        await self._threads.run(self._copy_to, key, path)

    async def delete(self, folder: str) -> None:
        await self._deleters.run(_remove_tree, self._path(folder))

    def folders(self) -> AsyncGenerator[list[str], None]:
        return self._threads.stream(self._folders())

    async def check_room(self, size: int) -> None:
        await self._threads.run(self._check_room, size)

    async def check(self) -> None:
        await self._threads.run(self._check)

    def _prepare(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        if self._lock is None:
            self._lock = os.open(self._root, os.O_RDONLY)
        with suppress(OSError):  # Another process has the store open, and the drafts may be its.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_tree(self._drafts)
        with suppress(OSError):  # Not every file system locks folders.
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._drafts.mkdir(exist_ok=True)
        for folder in self._root.parents[:2]:
            fsync(folder)

    def _finish(self, draft: Path, last_block: bytes, key: str) -> None:
        with _discarded_on_failure(draft):
            _append(draft, last_block)
            self._publish(draft, key)

    def _publish(self, source: Path, key: str) -> None:
        target = self._path(key)
        fsync(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
        try:
            # Folders that were there already count too: whoever made them may not have synced them yet.
            for folder in Path(key).parents:
                fsync(self._root / folder)
        except OSError:
            target.replace(source)
            raise

    def _adopt(self, key: str, path: Path) -> None:
        with open_plain_file(path) as source:
            # A file with a second name could be changed through it later, so that one is copied.
            if os.fstat(source.fileno()).st_nlink == 1:
                try:
                    return self._publish(path, key)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
            draft = self._new_draft()
            with _discarded_on_failure(draft):
                with draft.open("wb") as copy:
                    shutil.copyfileobj(source, copy, WRITE_BLOCK)
                self._publish(draft, key)
        return path.unlink()

    def _get(self, key: str) -> bytes:
        with self._open(key) as file:
            return file.read()

    def _read(self, key: str, start: int, stop: int) -> Generator[bytes, None, None]:
        with self._open(key) as file:
            file.seek(start)
            while start < stop and (block := file.read(min(READ_BLOCK, stop - start))):
                start += len(block)
                yield block

    def _copy_to(self, key: str, path: Path) -> None:
        with self._open(key), _discarded_on_failure(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._path(key), path)

    def _folders(self) -> Generator[list[str], None, None]:
        with os.scandir(self._root) as entries:
            names = (entry.name for entry in entries if entry.is_dir() and entry.name != self._drafts.name)
            yield from pages(names)

    def _check_room(self, size: int) -> None:
        """For a copy of the inputs and as much output. A disk that is full of queued jobs never empties."""
        disk = shutil.disk_usage(self._root)
        if disk.free < 2 * size + (spare := min(disk.total // 20, SPARE)):
            raise Unavailable(
                f"The disk of {self._root.parent} is nearly full. This job needs room for twice its "
                f"{format_size(size)} of inputs and {format_size(spare)} to spare, and only "
                f"{format_size(disk.free)} would be left. Free some space."
            )

    def _check(self) -> None:
        draft = self._new_draft()
        with _discarded_on_failure(draft):
            _append(draft, bytes(4 * KiB))
            fsync(draft)
        draft.unlink()

    def _open(self, key: str) -> BinaryIO:
        try:
            return self._path(key).open("rb")
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            if self._lock is not None and not self._drafts.is_dir():  # As when it is unmounted.
                raise Unavailable(f"Storage in {self._root.parent} is away. Bring it back.") from None
            raise NotFound(f"Storage has no file `{key}`.") from None

    def _path(self, key: str) -> Path:
        if not {"", ".", ".."}.isdisjoint(key.split("/")):
            raise ValueError(f"{key!r} is not a storage key")
        return self._root / key

    def _new_draft(self) -> Path:
        return self._drafts / uuid.uuid4().hex

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = " Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
            raise Unavailable(f"Storage in {self._root.parent} failed: {error}.{advice}") from error


def _append(path: Path, block: bytes) -> None:
    # Opened for each block, so that an upload that waits for its client holds no descriptor.
    with path.open("ab") as file:
        file.write(block)


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_tree(path: Path) -> None:
    # A user's delete and the sweep can meet here; each then misses files that the other took.
    while path.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(path)


@contextmanager
def _discarded_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        path.unlink(missing_ok=True)
        raise
