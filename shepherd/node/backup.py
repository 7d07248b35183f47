"""Backs up a ledger and its files into a folder, and restores them from one."""

import asyncio
import logging
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from shepherd.config.settings import Settings
from shepherd.errors import ConfigError, NotFound, Unavailable
from shepherd.ledger import copies
from shepherd.ledger.copies import Copy
from shepherd.ledger.marks import Marks
from shepherd.ledger.opening import visit_ledger
from shepherd.node.data_root import DataRoot
from shepherd.service.store_mark import StoreMark, check_no_twin, read_mark
from shepherd.storage import Store, open_store
from shepherd.storage.folder import fsync

logger = logging.getLogger(__name__)

_AT_ONCE = 8
_PAUSE = 30.0
_FIRST_FORMAT_WITH_MARKS = 2


@dataclass
class Tally:
    jobs: int = 0
    files: int = 0
    size: int = 0
    missing: int = 0
    """Files that the ledger names, and that were nowhere."""
    given_up: int = 0
    """The store's folders that are newer than the ledger."""
    replaced: Path | None = None
    """Where the ledger that was there has been put."""


async def back_up(settings: Settings, folder: Path) -> Tally:
    """The ledger first and the files second, so that every job has its files. Nodes may be running."""
    root, backup = DataRoot(settings.data_root), DataRoot(folder)
    where = settings.database or root.ledger
    number = await asyncio.to_thread(_existing_format, where)
    await asyncio.to_thread(_make_empty, folder, root)
    draft = folder / "unfinished.db"
    async with AsyncExitStack() as stack:
        if number >= _FIRST_FORMAT_WITH_MARKS:
            await stack.enter_async_context(_deleting_paused(where))
        await asyncio.to_thread(copies.take, where, draft)
        copy = await asyncio.to_thread(Copy, draft)
        await asyncio.to_thread(copy.check)
        store = await stack.enter_async_context(open_store(settings.s3, root.files, copy.id, guest=True))
        if not await _is_its_store(store, copy):
            await asyncio.to_thread(draft.unlink)
            place = root.store_name(settings.s3)
            raise ConfigError(
                f"This ledger's files are not in {place}. Name the node's config with -c, and check that "
                "its `storage` is there."
            )
        saved = await stack.enter_async_context(open_store(None, backup.files, copy.id))
        tally = await _for_each_file(copy, lambda key, size: _transfer(store, saved, key, size))
    await asyncio.to_thread(_rename_durably, draft, backup.ledger)
    return tally


async def restore(settings: Settings, folder: Path) -> Tally:
    """The files first and the ledger second. It deletes nothing, and can be run again if it is cut short."""
    root, backup = DataRoot(settings.data_root), DataRoot(folder)
    copy = await asyncio.to_thread(_open_backup, backup, root)
    async with AsyncExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, root.lock())
        taken = await asyncio.to_thread(copies.format_of, settings.database) if settings.database else 0
        if taken:
            raise ConfigError(
                "The database holds a ledger already. Restore into an empty one; or, if you have put the "
                "backup there yourself, run `shepherd restore --adopt`."
            )
        store = await stack.enter_async_context(open_store(settings.s3, root.files, copy.id))
        saved = await stack.enter_async_context(open_store(None, backup.files, copy.id, guest=True))
        await check_no_twin(store, await read_mark(store))

        async def bring_back(key: str, size: int) -> None:
            if not await _has(store, key, size):
                await _transfer(saved, store, key, size)

        tally = await _for_each_file(copy, bring_back)
        if settings.database:
            await asyncio.to_thread(copies.load, copy, settings.database)
        else:
            tally.replaced = await asyncio.to_thread(_put_in_place, copy, root)
        async with visit_ledger(settings.database or root.ledger, upgrade=True) as (_, marks):
            tally.given_up = await StoreMark(marks, store).adopt(watched=True)
    return tally


async def adopt(settings: Settings) -> int:
    """Give the store to the ledger that is in place, which may be running. Count the folders given up."""
    root = DataRoot(settings.data_root)
    where = settings.database or root.ledger
    await asyncio.to_thread(_existing_format, where)
    if isinstance(where, Path):
        await asyncio.to_thread(copies.keep_before_migration, where)
    async with (
        visit_ledger(where, upgrade=True) as (ledger_id, marks),
        open_store(settings.s3, root.files, ledger_id) as store,
    ):
        return await StoreMark(marks, store).adopt()


@asynccontextmanager
async def _deleting_paused(where: Path | str) -> AsyncIterator[None]:
    """Or a job that is deleted meanwhile would come back without its files. The pause lapses by itself."""

    async def pause(marks: Marks, seconds: float) -> None:
        with suppress(Unavailable):  # A ledger on a full disk is still worth saving.
            await marks.pause(seconds)

    async def prolong(marks: Marks) -> NoReturn:
        while True:
            await asyncio.sleep(_PAUSE / 5)
            await pause(marks, _PAUSE)

    async with visit_ledger(where, upgrade=False) as (_, marks), asyncio.TaskGroup() as tasks:
        await pause(marks, _PAUSE)
        prolonging = tasks.create_task(prolong(marks))
        yield
        prolonging.cancel()
        await pause(marks, 0)


async def _for_each_file(copy: Copy, action: Callable[[str, int], Awaitable[None]]) -> Tally:
    tally, room = Tally(await asyncio.to_thread(copy.count_jobs)), asyncio.Semaphore(_AT_ONCE)

    async def count(key: str, size: int) -> None:
        async with room:
            try:
                await action(key, size)
            except NotFound:
                logger.warning("The file %s is missing, or cut short.", key)
                tally.missing += 1
            else:
                tally.files += 1
                tally.size += size

    with closing(copy.stored_files()) as pages:
        while page := await asyncio.to_thread(next, pages, None):
            async with asyncio.TaskGroup() as tasks:
                for key, size in page:
                    tasks.create_task(count(key, size))
    return tally


async def _transfer(source: Store, target: Store, key: str, size: int) -> None:
    async def whole() -> AsyncIterator[bytes]:
        left = size
        async with aclosing(source.read(key, 0, size)) as chunks:
            async for chunk in chunks:
                left -= len(chunk)
                yield chunk
        if left:
            raise NotFound(f"`{key}` is cut short.")

    await target.write(key, whole())


async def _is_its_store(store: Store, copy: Copy) -> bool:
    """The first release left no mark, so any of the first few files will do too."""
    if await read_mark(store):
        return True
    with closing(copy.stored_files()) as pages:
        first = await asyncio.to_thread(next, pages, None)
    return not first or any([await _has(store, key, size) for key, size in first[:20]])


async def _has(store: Store, key: str, size: int) -> bool:
    """A stored file never changes, so its last byte vouches for it."""
    try:
        return len([chunk async for chunk in store.read(key, max(size - 1, 0), size)]) == min(size, 1)
    except NotFound:
        return False


def _existing_format(where: Path | str) -> int:
    if not (number := copies.format_of(where)):
        place = where if isinstance(where, Path) else "the database"
        raise ConfigError(f"There is no ledger in {place}. Name the node's config with `-c`.")
    return number


def _make_empty(folder: Path, root: DataRoot) -> None:
    for own in (root.scratch, root.runner, root.environments, root.files):
        if folder.resolve().is_relative_to(own.resolve()):
            raise ConfigError(f"A node deletes things in {own}. Put the backup elsewhere.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(entry.name != "lost+found" for entry in folder.iterdir()):
        raise ConfigError(f"{folder} is not empty. Give each backup a folder of its own.")


def _open_backup(backup: DataRoot, root: DataRoot) -> Copy:
    if backup.path.resolve() == root.path.resolve():
        raise ConfigError(f"{root.path} is the data root itself. Did you mean `shepherd restore --adopt`?")
    if not backup.ledger.exists():
        raise ConfigError(f"{backup.path} holds no finished backup: it has no {backup.ledger.name}.")
    copy = Copy(backup.ledger)
    copy.check()
    return copy


def _put_in_place(copy: Copy, root: DataRoot) -> Path | None:
    """A write-ahead log goes with its own ledger: it would corrupt another."""
    draft, aside = root.path / "restored.db", None
    copies.take(copy.path, draft)
    parts = (root.ledger.with_name(root.ledger.name + suffix) for suffix in ("", "-wal", "-shm"))
    for part in filter(Path.exists, parts):
        aside = aside or Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=root.path))
        shutil.move(part, aside)
    _rename_durably(draft, root.ledger)
    return aside


def _rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    fsync(target.parent)
