"""The cached Python environments of model folders that have requirements."""

import asyncio
import hashlib
import os
import re
import secrets
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from uv import find_uv_bin

from shepherd.errors import BrokenVersion
from shepherd.images.requirements_file import all_lines, option
from shepherd.sheep.launchers.installer import REQUIREMENTS, Installer
from shepherd.sheep.launchers.launcher import Process

INSTALL_DEADLINE = 3600.0
AT_ONCE = 8
UNFINISHED = ".unfinished"
MARK_EVERY = 3600.0
KEPT_UNUSED = 30 * 24 * 3600.0
_LOCAL = re.compile(
    r"(?:-f|-e|--find-links|--editable)[\s=]*(?P<option>[^\[;]+)"
    r"|(?:\S+?\s*@\s*)?(?:file:(?://)?)?(?P<bare>[^\s\[;]*(?:[/.])[^\s\[;]*)"
)


class Environments:
    """An environment is made in its place, as pip writes that into scripts, and is marked until it is whole.

    Its folder's modification time says when it was last used.
    """

    def __init__(self, folder: Path, deadline: float = INSTALL_DEADLINE) -> None:
        self.folder = folder.absolute()
        self._runners = Counter[str]()
        """By environment: how many live in it."""
        self._deadline = deadline
        self._uv = find_uv_bin()
        self._installing = asyncio.Semaphore(AT_ONCE)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def provide(
        self, model: Path, variables: Mapping[str, str], report: Callable[[str], None]
    ) -> Path | None:
        """Return the environment for the folder `model`, made if need be; `None` if it needs none."""
        while key := await asyncio.to_thread(environment_key, model):
            environment = self.folder / key
            async with self._locks.setdefault(key, asyncio.Lock()):
                if await asyncio.to_thread(_is_whole, environment):
                    await _mark_used(environment)
                    return environment
                report(f"installing {REQUIREMENTS}")
                async with self._installing:
                    await self._make(environment, model, variables)
        return None

    async def keep_for(self, runner: Process, environment: Path) -> None:
        """Have the environment count as used for as long as the runner lives."""
        self._runners[environment.name] += 1
        try:
            while True:
                await _mark_used(environment)
                with suppress(TimeoutError):
                    async with asyncio.timeout(MARK_EVERY):
                        await runner.wait()
                    return
        finally:
            self._runners -= Counter([environment.name])

    def is_in_use(self, folder: Path) -> bool:
        """By a runner, or by its installer."""
        return folder.stem in self._runners or bool((lock := self._locks.get(folder.stem)) and lock.locked())

    async def evict(self, folder: Path) -> None:
        """Unless it is in use."""
        if not self.is_in_use(folder):
            async with self._locks.setdefault(folder.stem, asyncio.Lock()):
                await asyncio.to_thread(_evict, folder)

    async def evict_unused(self) -> None:
        for folder in await asyncio.to_thread(lambda: list(self.folder.glob("*"))):
            lock = self._locks.setdefault(folder.stem, asyncio.Lock())
            if not lock.locked():
                async with lock:
                    await asyncio.to_thread(_evict_if_unused, folder)

    async def _make(self, environment: Path, model: Path, variables: Mapping[str, str]) -> None:
        installer = Installer(self._uv, environment, model, variables)
        try:
            await asyncio.to_thread(_begin, environment)
            async with asyncio.timeout(self._deadline):
                await installer.run()
            # After an edit meanwhile, there is no telling which requirements have been read.
            if await asyncio.to_thread(environment_key, model) == environment.name:
                await asyncio.to_thread((environment / UNFINISHED).unlink)
        except TimeoutError:
            raise BrokenVersion(
                f"Installing {model / REQUIREMENTS} took more than {self._deadline:g} s. "
                "Check that its packages can be reached from this machine.",
                installer.log,
            ) from None
        finally:
            await asyncio.to_thread(_discard_unless_whole, environment)


def _is_whole(environment: Path) -> bool:
    return (environment / "bin" / "python").exists() and not (environment / UNFINISHED).exists()


def _begin(environment: Path) -> None:
    _discard_unless_whole(environment)
    environment.mkdir(parents=True)
    (environment / UNFINISHED).touch()


def _discard_unless_whole(environment: Path) -> None:
    """Renamed first, so that what a killed node leaves half removed is not taken for whole."""
    if _is_whole(environment):
        return
    with suppress(FileNotFoundError):
        environment.rename(environment.with_suffix(f".discarded-{secrets.token_hex(4)}"))
    for folder in environment.parent.glob(f"{environment.stem}.*"):
        shutil.rmtree(folder, ignore_errors=True)


async def _mark_used(environment: Path) -> None:
    with suppress(OSError):  # At worst, it is installed again.
        await asyncio.to_thread(os.utime, environment)


def _evict_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if time.time() - folder.stat().st_mtime > KEPT_UNUSED:
            _evict(folder)


def _evict(folder: Path) -> None:
    """Renamed first, as above."""
    shutil.rmtree(folder.rename(folder.with_suffix(".evicted")), ignore_errors=True)


def environment_key(folder: Path) -> str | None:
    """Equal for folders that can share an environment; `None` for one that needs none. This blocks."""
    if not (folder / REQUIREMENTS).exists():
        return None
    facts = [sys.version, sys.base_prefix, *_facts(folder)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _facts(folder: Path) -> Iterator[str]:
    """Yield all that decides what gets installed."""
    for line in all_lines(folder / REQUIREMENTS):
        yield line
        if option(line)[0] not in ("requirement", "constraint") and (local := _LOCAL.match(line)):
            name = (local["option"] or local["bare"]).strip("\"' ")
            yield from _local_facts(folder / name)


def _local_facts(path: Path) -> Iterator[str]:
    """The same words, such as `./lib.whl`, mean other code in another folder or after a rebuild."""
    try:
        archives = sorted([*path.glob("*.whl"), *path.glob("*.tar.gz")]) if path.is_dir() else [path]
        stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in archives]
    except (OSError, ValueError):
        return
    yield f"{path.resolve()} {stamps}"
