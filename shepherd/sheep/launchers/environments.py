"""The cached Python environments of model folders that have requirements."""

import asyncio
import errno
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from uv import find_uv_bin

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.sheep.launchers.launcher import Process
from shepherd.sheep.launchers.process_group import ProcessGroup
from shepherd.sheep.launchers.requirements import REQUIREMENTS, environment_key

INSTALL_DEADLINE = 3600.0
MARK_EVERY = 3600.0
KEPT_UNUSED = 30 * 24 * 3600.0


class Environments:
    """An environment is made under a draft's name and then renamed, so one that exists is whole.

    Its folder's modification time says when it was last used.
    """

    def __init__(self, folder: Path, deadline: float = INSTALL_DEADLINE) -> None:
        self._folder = folder.absolute()
        self._deadline = deadline
        self._uv = find_uv_bin()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def provide(
        self, model: Path, variables: Mapping[str, str], report: Callable[[str], None]
    ) -> Path | None:
        """Return the environment for the folder `model`, made if need be; `None` if it needs none."""
        while key := await asyncio.to_thread(environment_key, model):
            environment = self._folder / key
            async with self._locks.setdefault(key, asyncio.Lock()):
                if await asyncio.to_thread((environment / "bin" / "python").exists):
                    await _mark_used(environment)
                    return environment
                report(f"installing {REQUIREMENTS}")
                await self._make(environment, model, variables)
        return None

    async def keep_for(self, runner: Process, environment: Path) -> None:
        """Have the environment count as used for as long as the runner lives."""
        while True:
            await _mark_used(environment)
            with suppress(TimeoutError):
                async with asyncio.timeout(MARK_EVERY):
                    await runner.wait()
                return

    async def evict_unused(self) -> None:
        for folder in await asyncio.to_thread(lambda: list(self._folder.glob("*"))):
            lock = self._locks.setdefault(folder.stem, asyncio.Lock())
            if not lock.locked():
                async with lock:
                    await asyncio.to_thread(_evict_if_unused, folder)

    async def _make(self, environment: Path, model: Path, variables: Mapping[str, str]) -> None:
        draft = environment.with_suffix(f".draft-{secrets.token_hex(4)}")
        create = ["venv", "--no-project", "--relocatable", "--python", sys.executable, str(draft)]
        install = ["pip", "install", "--python", str(draft / "bin" / "python"), "-r", REQUIREMENTS, "pyzmq"]
        try:
            await asyncio.to_thread(self._remove, f"{environment.name}*")
            deadline = asyncio.get_running_loop().time() + self._deadline
            for arguments in (create, install):
                await self._run_uv(arguments, model, variables, deadline)
            # After an edit meanwhile, there is no telling which requirements uv has read.
            if await asyncio.to_thread(environment_key, model) == environment.name:
                await asyncio.to_thread(draft.rename, environment)
        finally:
            await asyncio.to_thread(self._remove, draft.name)

    async def _run_uv(
        self, arguments: list[str], model: Path, variables: Mapping[str, str], deadline: float
    ) -> None:
        uv = ProcessGroup([self._uv, "--color", "never", *arguments], model, variables)
        try:
            async with asyncio.timeout_at(deadline):
                ended = await uv.wait()
        except TimeoutError:
            ended = None
        finally:
            await uv.stop(grace=0)
        if ended is None:
            raise BrokenVersion(
                f"Installing {model / REQUIREMENTS} took more than {self._deadline:g} s. "
                "Check that its packages can be reached from this machine.",
                (await uv.wait()).output,
            )
        if ended.code != 0:
            if any(f"(os error {code})" in ended.output for code in (errno.ENOSPC, errno.EDQUOT)):
                raise Unavailable(f"The disk is too full to install {model / REQUIREMENTS}. Free some space.")
            raise BrokenVersion(
                f"{model / REQUIREMENTS} could not be installed. Mend it as uv's log suggests.", ended.output
            )

    def _remove(self, pattern: str) -> None:
        for folder in self._folder.glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)


async def _mark_used(environment: Path) -> None:
    with suppress(OSError):  # At worst, it is installed again.
        await asyncio.to_thread(os.utime, environment)


def _evict_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if time.time() - folder.stat().st_mtime > KEPT_UNUSED:
            # Renamed first, so that what a killed node leaves half removed is not taken for whole.
            shutil.rmtree(folder.rename(folder.with_suffix(".evicted")), ignore_errors=True)
