"""A classic runner as a process: the old package's `shepherd-runner`, on a bare sheep."""

import asyncio
import logging
import os
import shutil
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shepherd.config.settings import ClassicSheep
from shepherd.errors import BrokenVersion
from shepherd.sheep.launchers import LaunchSpec, Process
from shepherd.sheep.launchers.launcher import LOOPBACK
from shepherd.sheep.launchers.ports import claim_port
from shepherd.sheep.runners.classic.runner import ClassicRunner
from shepherd.sheep.runners.runner import TO_TERMINATE, Outlets, Recipe
from shepherd.sheep.runners.secrets import Mask

logger = logging.getLogger(__name__)

PROGRAM = "shepherd-runner"
_REDIRECTED = ("/bin/sh", "-c", 'out=$1 err=$2; shift 2; exec "$@" >"$out" 2>"$err"', "sh")
_PIPE_SIZE = 2**20
"""The most that a pipe can hold, so one read empties it."""
_LONGEST_LINE = 2**16


class ClassicProcess(ClassicRunner):
    _group: Process | None = None
    _streams: tuple["_Stream", ...] = ()

    def __init__(
        self,
        run: Callable[[LaunchSpec, Sequence[str]], Process],
        sheep: ClassicSheep,
        recipe: Recipe,
        outlets: Outlets,
    ) -> None:
        super().__init__(sheep, recipe, outlets)
        self._run_program = run
        self._claim: socket.socket | None = None

    async def _begin(self, spec: LaunchSpec) -> Process:
        assert self.recipe.models_dir is not None
        config = f"{spec.target.model}/{spec.target.version}/config.yaml"
        program = await asyncio.to_thread(_find_program, spec, self.recipe.models_dir / config)
        if port := self._sheep.port:
            _check_free(spec.sheep, port)
        else:
            self._claim = claim_port()
            port = self._claim.getsockname()[1]
        self._port = port
        pipes = (spec.link / "stdout", spec.link / "stderr")
        for pipe, file in zip(pipes, (self._sheep.stdout_file, self._sheep.stderr_file), strict=True):
            mask = Mask(self._secrets.values()) if self._secrets and file else None
            self._streams += (_Stream(pipe, self._transcript.write, file, mask),)
        secrets = {name: os.fsdecode(value) for name, value in self._secrets.items()}
        command = [*_REDIRECTED, *map(str, pipes), program, "-p", str(port), config]
        self._group = self._run_program(replace(spec, env={**spec.env, **secrets}), command)
        return self._group

    async def _address(self) -> str:
        return f"{LOOPBACK}:{self._port}"

    def _root_inside(self) -> str:
        return str(self._root)

    async def _catch_up(self) -> None:
        for stream in self._streams:
            await stream.catch_up()

    async def _reclaim(self, job: Path) -> None:
        """It runs as the node's user."""

    async def _finish(self) -> None:
        try:
            if self._group is not None:
                await self._group.stop(TO_TERMINATE)
        finally:
            for stream in self._streams:
                stream.close()
            if self._claim is not None:
                self._claim.close()


def _check_free(sheep: str, port: int) -> None:
    """Without this check, the node would talk to whatever has it."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise BrokenVersion(
            f"Sheep {sheep} cannot have port {port}: {os.strerror(error.errno or 0)}. "
            "Stop what has it, or give the sheep another `port`."
        ) from None


def _find_program(spec: LaunchSpec, config: Path) -> str:
    if not config.is_file():
        raise BrokenVersion(f"{spec.target} is classic, so it needs the file {config}.")
    if (program := shutil.which(PROGRAM, path=spec.env.get("PATH"))) is None:
        raise BrokenVersion(
            f"{spec.target} is a classic folder, and `{PROGRAM}` is not on the PATH. Install the old package "
            "in an environment of its own, and add its `bin` to the end of the node's PATH."
        )
    return str(Path(program).absolute())


class _Stream:
    """Standard output or error. It goes to the job's log, and to the sheep's file if that has one.

    The log takes both, so it gets whole lines: otherwise one could cut the other's line, or a secret, in two.
    """

    def __init__(
        self, pipe: Path, printed: Callable[[bytes], None], file: Path | None, mask: Mask | None
    ) -> None:
        os.mkfifo(pipe, 0o600)
        self._pipe: int | None = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # So that it never reads as ended.
        self._printed = printed
        self._unfinished = b""
        self._file = file
        self._mask = mask
        self._loop = asyncio.get_running_loop()
        self._writer = ThreadPoolExecutor(1, "classic-output")
        self._writing: asyncio.Future[None] | None = None
        self._resume()

    async def catch_up(self) -> None:
        self._read()
        self._print_rest()
        if self._writing is not None:
            await asyncio.wait([self._writing], timeout=TO_TERMINATE)

    def close(self) -> None:
        if self._pipe is not None:
            self._read()
            self._print_rest()
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
            if self._mask is not None:
                self._writer.submit(self._append, self._mask.flush())
            self._writer.shutdown(wait=False)

    def _resume(self, _: object = None) -> None:
        if self._pipe is not None:
            self._loop.add_reader(self._pipe, self._read)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if self._pipe is not None and (data := os.read(self._pipe, _PIPE_SIZE)):
                self._print_lines(data)
                if self._file is not None:
                    self._loop.remove_reader(self._pipe)  # A slow disk slows the runner, and not the node.
                    data = self._mask.feed(data) if self._mask else data
                    self._writing = self._loop.run_in_executor(self._writer, self._append, data)
                    self._writing.add_done_callback(self._resume)

    def _print_lines(self, data: bytes) -> None:
        if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
            self._unfinished += data[:end]
            self._print_rest()
        self._unfinished += data[end:]
        if len(self._unfinished) > _LONGEST_LINE:
            self._print_rest()

    def _print_rest(self) -> None:
        rest, self._unfinished = self._unfinished, b""
        if rest:
            self._printed(rest)

    def _append(self, data: bytes) -> None:
        if (file := self._file) is not None:
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("ab") as stream:
                    stream.write(data)
            except OSError as error:
                logger.warning("A runner's output no longer goes to %s: %s.", file, error.strerror)
                self._file = None
