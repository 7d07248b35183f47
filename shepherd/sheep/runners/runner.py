"""One runner, as the node holds it. Its kinds differ in what they start, and how they speak to that."""

import asyncio
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from shepherd.config.settings import KiB, Mode, Mount, TaskSettings
from shepherd.config.units import format_size
from shepherd.errors import Unavailable
from shepherd.jobs import ContainerReport, Failure, FailureKind, Target
from shepherd.runner.protocol import Answers, Emitted, Fault, Message, Progress, Ready, clean
from shepherd.sheep.files import remove
from shepherd.sheep.launchers import Exit, Guard, Launcher, LaunchSpec
from shepherd.sheep.logs import Log
from shepherd.sheep.runners.secrets import Mask, read_secrets
from shepherd.sheep.slots import Slot
from shepherd.sheep.workdir import Workdir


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
    mode: Mode
    """As configured. A classic folder or image shows what it is by itself."""
    task: TaskSettings


@dataclass(frozen=True)
class Grounds:
    """Where runners get their folders."""

    guard: Guard
    scratch: Path
    caches: Path


class Terms(NamedTuple):
    """What a task's runner must know of a job, besides its order."""

    snapshot: str | None
    output_limit: int
    is_ours: Callable[[], Awaitable[bool]]
    """Asks the ledger whether this run still holds the job."""


class Listener(Protocol):
    """The turn that the runner is working for."""

    def started(self, tickets: list[int]) -> None: ...
    def printed(self, data: bytes) -> None: ...
    def reported(self, message: Progress | Emitted) -> None: ...
    def answered(self, message: Answers) -> None: ...
    def recalled(self, tickets: list[int]) -> None: ...
    def task_began(self, ticket: int, workdir: Workdir) -> Terms: ...
    def task_runs(self) -> None: ...
    def task_ended(self, ticket: int, report: ContainerReport) -> None: ...


class Runner(ABC):
    parks = False
    runs_tasks = False
    """Each job has a container of its own, which the runner stops when it is told to."""
    secrets_are_files = False
    """Then they are kept byte for byte."""
    work: Path
    """Holds a folder for each ticket, with `inputs/` and `outputs/`."""

    def __init__(self, recipe: Recipe, slot: Slot, sheep_log: Log, changed: Callable[[], None]) -> None:
        self.recipe = recipe
        self.listener: Listener | None = None
        self.ready: Ready | None = None
        """Its answer to the last of load, sleep and wake."""
        self.failure: Failure | None = None
        """Why it is of no more use."""
        self._slot = slot
        self._sheep_log = sheep_log
        self._changed = changed
        self._forget_last_words()
        self._secrets: dict[str, bytes] = {}
        self._mask: Mask | None = None
        self._folders: list[Path] = []

    async def start(self, launcher: Launcher, grounds: Grounds, tasks: asyncio.TaskGroup) -> None:
        """Whatever comes of this, `stop` must follow."""
        recipe = self.recipe
        await self._read_secrets()
        cache = grounds.caches / recipe.target.model.replace("/", "+")
        try:
            link, self.work = await asyncio.to_thread(self._make_folders, grounds, cache)
            spec = LaunchSpec(
                target=recipe.target,
                sheep=self._slot.id,
                link=link,
                work=self.work,
                cache=cache,
                gpus=recipe.gpus,
                memory=recipe.memory,
                env=dict(recipe.env),
                mounts=recipe.mounts,
                shm_size=recipe.shm_size,
            )
            await self._launch(launcher, spec, tasks)
        except OSError as error:
            raise Unavailable(f"A runner's folders cannot be made: {error}.") from error

    @abstractmethod
    def send(self, message: Message) -> None:
        """A message to a runner that is gone is dropped: its exit tells the rest."""

    def ask(self, message: Message) -> None:
        """Have it sleep or wake. It answers with `ready` or a `failure`."""
        self.ready = None
        self.send(message)

    def give_up(self, kind: FailureKind, message: str, traceback: str | None = None) -> None:
        if self.failure is None:
            if self._mask:
                self._show(self._mask.flush())
                message, traceback = self._mask.hide(message), self._mask.hide(traceback or "")
            self.failure = Failure(kind, message, clean(traceback or self._log.end()) or None)
            self._sheep_log.note(f"{self.recipe.target}: {message}")
        self._changed()

    async def stop(self) -> None:
        """End what it has started; then remove all that it had."""
        self.listener = None
        try:
            await self._end()
        finally:
            for folder in self._folders:
                await remove(folder)

    @abstractmethod
    async def _launch(self, launcher: Launcher, spec: LaunchSpec, tasks: asyncio.TaskGroup) -> None:
        """Set things going, so that `ready` or a `failure` follows."""

    @abstractmethod
    async def _end(self) -> None:
        """Leave no process, container or socket, however far `_launch` has come."""

    def _forget_last_words(self) -> None:
        self._log = Log(0, 8 * KiB)

    async def _read_secrets(self) -> None:
        if self.recipe.secrets:
            exact = self.secrets_are_files
            self._secrets = await asyncio.to_thread(read_secrets, self.recipe.secrets, exact=exact)
            values = [value.rstrip(b"\r\n") for value in self._secrets.values()]
            self._mask = await asyncio.to_thread(Mask, values)

    def _make_folders(self, grounds: Grounds, cache: Path) -> list[Path]:
        cache.mkdir(parents=True, exist_ok=True)
        self._folders.append(grounds.guard.link_folder())
        prefix = f"runner-{grounds.guard.boot}-"  # Tells it from what a killed node has left.
        self._folders.append(Path(tempfile.mkdtemp(prefix=prefix, dir=grounds.scratch)))
        return self._folders

    def _started(self, tickets: list[int]) -> None:
        if self._mask:  # What is held back was printed by the job before.
            self._show(self._mask.flush())
        if self.listener:
            self.listener.started(tickets)

    def _printed(self, data: bytes) -> None:
        self._show(self._mask.feed(data) if self._mask else data)

    def _answered(self, message: Answers) -> None:
        if self._mask:
            self._show(self._mask.flush())
            message = _masked(message, self._mask)
        if self.listener:
            self.listener.answered(message)

    def _exited(self, ending: Exit, *, loaded: bool) -> None:
        self.give_up(*_explain(ending, self.recipe, loaded=loaded))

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
