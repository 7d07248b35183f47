"""One runner, as the node holds it: its process, its link and its folders."""

import asyncio
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shepherd.config.settings import KiB, Mount
from shepherd.config.units import format_size
from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, Target
from shepherd.runner import protocol
from shepherd.runner.protocol import (
    Answers,
    Broken,
    Fault,
    Hello,
    Message,
    ProtocolError,
    Ready,
    Recalled,
    Secrets,
    Stop,
)
from shepherd.sheep.launchers import Exit, Guard, Launcher, LaunchSpec, Process
from shepherd.sheep.link import Link, OutputSplitter
from shepherd.sheep.logs import Log
from shepherd.sheep.secrets import Mask, read_secrets
from shepherd.sheep.staging import remove

_TO_ASK, _TO_TERMINATE = 2.0, 2.0


@dataclass(frozen=True)
class Recipe:
    """All that goes into starting a runner. One that was started from another recipe is out of date."""

    target: Target
    revision: str
    models_dir: Path | None
    """None for an image."""
    gpus: tuple[str, ...]
    memory: int | None
    env: tuple[tuple[str, str], ...]
    secrets: tuple[tuple[str, Path], ...]
    mounts: tuple[Mount, ...]
    shm_size: int


@dataclass(frozen=True)
class Grounds:
    """Where runners get their folders."""

    guard: Guard
    scratch: Path
    caches: Path


class Listener(Protocol):
    """The turn that the runner is working for."""

    def started(self, tickets: list[int]) -> None: ...
    def printed(self, data: bytes) -> None: ...
    def answered(self, message: Answers) -> None: ...
    def recalled(self, tickets: list[int]) -> None: ...


class Runner:
    work: Path
    link: Link

    def __init__(self, recipe: Recipe, sheep_log: Log, changed: Callable[[], None]) -> None:
        self.recipe = recipe
        self.listener: Listener | None = None
        self.ready: Ready | None = None
        """Its answer to the last of load, sleep and wake."""
        self.failure: Failure | None = None
        """Why it is of no more use."""
        self._sheep_log = sheep_log
        self._changed = changed
        self._log = Log(0, 8 * KiB)
        self._secrets: dict[str, bytes] = {}
        """Those that it has yet to ask for."""
        self._mask: Mask | None = None
        self._folders: list[Path] = []
        self._process: Process | None = None
        self._exit: asyncio.Task[None] | None = None

    async def start(self, launcher: Launcher, sheep: str, grounds: Grounds, tasks: asyncio.TaskGroup) -> None:
        """Whatever comes of this, `stop` must follow."""
        recipe = self.recipe
        env = dict(recipe.env)
        if recipe.secrets:
            self._secrets = await asyncio.to_thread(read_secrets, recipe.secrets)
            self._mask = await asyncio.to_thread(Mask, self._secrets.values())
            env[protocol.HAS_SECRETS] = "1"
        cache = grounds.caches / recipe.target.model.replace("/", "+")
        try:
            link_folder, self.work = await asyncio.to_thread(self._make_folders, grounds, cache)
            self.link = Link(link_folder, OutputSplitter(self._printed, self._started), self._received)
        except OSError as error:
            raise Unavailable(f"A runner's folders cannot be made: {error}.") from error
        spec = LaunchSpec(
            target=recipe.target,
            sheep=sheep,
            link=link_folder,
            work=self.work,
            cache=cache,
            gpus=recipe.gpus,
            memory=recipe.memory,
            env=env,
            mounts=recipe.mounts,
            shm_size=recipe.shm_size,
        )
        self._process = await launcher.start(spec)
        self._exit = tasks.create_task(self._watch(self._process))

    def ask(self, message: Message) -> None:
        """Have it sleep or wake. It answers with `ready` or a `failure`."""
        self.ready = None
        self.link.send(message)

    def give_up(self, kind: FailureKind, message: str, traceback: str | None = None) -> None:
        if self.failure is None:
            if self._mask:
                self._show(self._mask.flush())
                message, traceback = self._mask.hide(message), self._mask.hide(traceback or "")
            self.failure = Failure(kind, message, protocol.clean(traceback or self._log.end()) or None)
            self._sheep_log.note(f"{self.recipe.target}: {message}")
        self._changed()

    async def stop(self) -> None:
        """Ask, terminate, kill; then remove all that it had."""
        self.listener = None
        try:
            if self._exit is not None and self.ready is not None and self.failure is None:
                self.failure = Failure(FailureKind.CRASH, "The runner was stopped.")
                self.link.send(Stop())
                await asyncio.wait([self._exit], timeout=_TO_ASK)
        finally:
            if self._process is not None and self._exit is not None:
                self._exit.cancel()
                await self._process.stop(_TO_TERMINATE)
            with suppress(AttributeError):
                self.link.close()
            for folder in self._folders:
                await remove(folder)

    def _make_folders(self, grounds: Grounds, cache: Path) -> list[Path]:
        cache.mkdir(parents=True, exist_ok=True)
        self._folders.append(grounds.guard.link_folder())
        self._folders.append(Path(tempfile.mkdtemp(prefix="runner-", dir=grounds.scratch)))
        return self._folders

    async def _watch(self, process: Process) -> None:
        ending = await process.wait()
        self.link.read()
        self._printed(ending.output.encode(errors="replace"))
        self.give_up(*_explain(ending, self.recipe, loaded=self.ready is not None))

    def _received(self, message: Message | ProtocolError) -> None:
        if isinstance(message, Answers) and self.listener:
            if self._mask:
                self._show(self._mask.flush())
                message = _masked(message, self._mask)
            self.listener.answered(message)
        elif isinstance(message, Recalled) and self.listener:
            self.listener.recalled(message.tickets)
        elif isinstance(message, Ready) and message.protocol > protocol.VERSION:
            self.give_up(FailureKind.LOAD, "The image was built by a newer Shepherd. Upgrade this node.")
        elif isinstance(message, Hello):
            self.link.send(Secrets(self._secrets))
            self._secrets = {}
        elif isinstance(message, Ready) and self._secrets:
            self.give_up(FailureKind.LOAD, "The image's runner did not ask for its secrets. Build it again.")
        elif isinstance(message, Ready):
            self.ready = message
            self._changed()
        elif isinstance(message, Broken):
            self._printed(message.traceback.encode())
            self.give_up(FailureKind.CRASH if self.ready else FailureKind.LOAD, message.message)
        elif isinstance(message, ProtocolError):
            self.give_up(FailureKind.CRASH, f"The runner sent a message that cannot be read ({message}).")

    def _started(self, tickets: list[int]) -> None:
        if self._mask:  # What is held back was printed by the job before.
            self._show(self._mask.flush())
        if self.listener:
            self.listener.started(tickets)

    def _printed(self, data: bytes) -> None:
        self._show(self._mask.feed(data) if self._mask else data)

    def _show(self, data: bytes) -> None:
        self._log.write(data)
        self._sheep_log.write(data)
        if self.listener and data:
            self.listener.printed(data)


def _masked(message: Answers, mask: Mask) -> Answers:
    def hidden(fault: Fault) -> Fault:
        return Fault(fault.kind, mask.hide(fault.message), mask.hide(fault.traceback))

    answers = [answer._replace(fault=answer.fault and hidden(answer.fault)) for answer in message.answers]
    return message._replace(answers=answers)


def _explain(ending: Exit, recipe: Recipe, *, loaded: bool) -> tuple[FailureKind, str]:
    when = "" if loaded else " while loading"
    if ending.out_of_memory:
        limit = f": its limit is {format_size(recipe.memory)}" if recipe.memory else ""
        return FailureKind.OOM, f"The runner ran out of memory{when}{limit}."
    if ending.signal is None:
        how = "vanished" if ending.code is None else f"exited with code {ending.code}"
    else:
        name = signal.Signals(ending.signal).name if ending.signal in set(signal.Signals) else "unknown"
        how = f"was killed by signal {ending.signal} ({name})"
    from_outside = ending.code is None and ending.signal in (None, signal.SIGKILL, signal.SIGTERM)
    return FailureKind.CRASH if loaded or from_outside else FailureKind.LOAD, f"The runner {how}{when}."
