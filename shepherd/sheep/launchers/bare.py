"""Starts runners as plain processes, in their models' folders."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.jobs import Target
from shepherd.sheep.launchers.environments import Environments
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.launcher import LOOPBACK, Exit, LaunchSpec, Process, Server, ServerSpec, filled
from shepherd.sheep.launchers.ports import claim_port
from shepherd.sheep.launchers.process_group import ProcessGroup


class BareLauncher:
    """For trusted code: a runner has the node's rights, and no limit on its memory."""

    def __init__(
        self, models_dir: Path, environments: Environments, bundle: Path, guard: Guard, hidden: frozenset[str]
    ) -> None:
        self._models_dir = models_dir
        self._environments = environments
        self._bundle = bundle.absolute()
        self._guard = guard
        self._hidden = hidden

    async def prepare(self, target: Target, report: Callable[[str], None]) -> None:
        if not await self.has_runner(target):
            return  # A classic runner brings its own environment.
        with _machine_errors(target):
            await self._environments.provide(await self._folder(target), self._inherited(), report)
            await self._environments.evict_unused()

    async def prepare_server(self, target: Target, image: str | None, report: Callable[[str], None]) -> None:
        """Its program is installed by whoever wrote the `command`."""

    async def has_runner(self, target: Target) -> bool:
        return await asyncio.to_thread(os.path.isfile, await self._folder(target) / "model.py")

    async def start(self, spec: LaunchSpec) -> Process:
        with _machine_errors(spec.target):
            folder = await self._folder(spec.target)
            environment = await self._environments.provide(folder, self._inherited(), lambda line: None)
            python = environment / "bin" / "python" if environment else sys.executable
            runner = self._spawn(spec, [python, self._bundle], folder, environment)
        if environment:
            self._guard.own(self._environments.keep_for(runner, environment))
        return runner

    async def serve(self, spec: LaunchSpec, server: ServerSpec) -> Server:
        with _machine_errors(spec.target), ExitStack() as undo:
            claim = undo.enter_context(claim_port())
            port = claim.getsockname()[1]
            command, env = filled(spec, server, LOOPBACK, port)
            env |= {name: os.fsdecode(value) for name, value in server.secrets.items()}
            process = self._spawn(replace(spec, env=env), command, server.folder, None, server.printed)
            undo.pop_all()
        return _Server(process, claim, f"{LOOPBACK}:{port}")

    def run(self, spec: LaunchSpec, command: Sequence[str]) -> Process:
        """Start any program in `models_dir`, with the variables of a runner."""
        with _machine_errors(spec.target):
            return self._spawn(spec, command, self._models_dir, None)

    def _spawn(
        self,
        spec: LaunchSpec,
        command: Sequence[str | Path],
        folder: Path,
        environment: Path | None,
        printed: Callable[[bytes], None] = lambda data: None,
    ) -> Process:
        try:
            return ProcessGroup(command, folder, self._variables(spec, environment), printed)
        except ValueError as error:
            raise BrokenVersion(f"The `env` of {spec.target} cannot be used: {error}.") from error

    async def _folder(self, target: Target) -> Path:
        folder = self._models_dir / target.model / target.version
        if not await asyncio.to_thread(folder.is_dir):
            raise BrokenVersion(f"The folder of {target} is gone. Put it back at {folder}.")
        return folder

    def _inherited(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in self._hidden}

    def _variables(self, spec: LaunchSpec, environment: Path | None) -> dict[str, str]:
        inherited = self._inherited()
        # Without bytecode, every cold start would compile its libraries anew: half a minute for PyTorch.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        variables = {
            "HF_HOME": str(spec.cache / "huggingface"),
            **inherited,
            **spec.env,
            "SHEPHERD_LINK": str(spec.link),
            "SHEPHERD_WORK": str(spec.work),
            "SHEPHERD_CACHE": str(spec.cache),
            "PYTHONUNBUFFERED": "1",
            "CUDA_VISIBLE_DEVICES": ",".join(spec.gpus),
            # CUDA would otherwise count from the fastest GPU, and not as nvidia-smi does.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }
        if environment:
            variables["VIRTUAL_ENV"] = str(environment)
            variables["PATH"] = os.pathsep.join([str(environment / "bin"), variables.get("PATH", os.defpath)])
        return variables


@dataclass
class _Server:
    process: Process
    claim: socket.socket
    address: str | None
    relayed: bool = False

    async def wait(self) -> Exit:
        return await self.process.wait()

    async def stop(self, grace: float) -> None:
        with self.claim:
            await self.process.stop(grace)


@contextmanager
def _machine_errors(target: Target) -> Iterator[None]:
    """A full disk or process table is not the model's fault."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"This machine cannot start {target} now: {error}.") from error
