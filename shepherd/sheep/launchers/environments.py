"""The cached Python environments of model folders that have requirements."""

import asyncio
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from uv import find_uv_bin

from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.process_group import ProcessGroup
from shepherd.sheep.launchers.requirements import REQUIREMENTS, environment_key

INSTALL_DEADLINE = 3600.0


class Environments:
    """An environment is made under a draft's name and then renamed, so one that exists is whole."""

    def __init__(self, folder: Path, deadline: float = INSTALL_DEADLINE) -> None:
        self._folder = folder.absolute()
        self._deadline = deadline
        self._uv = find_uv_bin()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def provide(
        self, model: Path, variables: Mapping[str, str], guard: Guard, report: Callable[[str], None]
    ) -> Path | None:
        """Return the environment for the folder `model`, made if need be; `None` if it needs none."""
        while key := await asyncio.to_thread(environment_key, model):
            environment = self._folder / key
            async with self._locks.setdefault(key, asyncio.Lock()):
                if await asyncio.to_thread((environment / "bin" / "python").exists):
                    return environment
                report(f"installing {REQUIREMENTS}")
                await self._make(environment, model, variables, guard)
        return None

    async def _make(self, environment: Path, model: Path, variables: Mapping[str, str], guard: Guard) -> None:
        draft = environment.with_suffix(f".draft-{secrets.token_hex(4)}")
        create = ["venv", "--no-project", "--relocatable", "--python", sys.executable, str(draft)]
        install = ["pip", "install", "--python", str(draft / "bin" / "python"), "-r", REQUIREMENTS, "pyzmq"]
        try:
            await asyncio.to_thread(self._remove, f"{environment.name}*")
            deadline = asyncio.get_running_loop().time() + self._deadline
            for arguments in (create, install):
                await self._run_uv(arguments, model, variables, guard, deadline)
            # After an edit meanwhile, there is no telling which requirements uv has read.
            if await asyncio.to_thread(environment_key, model) == environment.name:
                await asyncio.to_thread(draft.rename, environment)
        finally:
            await asyncio.to_thread(self._remove, draft.name)

    async def _run_uv(
        self, arguments: list[str], model: Path, variables: Mapping[str, str], guard: Guard, deadline: float
    ) -> None:
        uv = ProcessGroup([self._uv, "--color", "never", *arguments], model, variables, guard)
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
            raise BrokenVersion(
                f"{model / REQUIREMENTS} could not be installed. Mend it as uv's log suggests.", ended.output
            )

    def _remove(self, pattern: str) -> None:
        for folder in self._folder.glob(pattern):
            shutil.rmtree(folder, ignore_errors=True)
