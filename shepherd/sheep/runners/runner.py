"""One runner, as the node holds it: jobs and cancels go in, and events come out.

Its kinds differ in what they start, and how they speak to that.
"""

import asyncio
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from shepherd.config.servers import HttpSettings
from shepherd.config.settings import Mode, ModelSettings, Mount, PodSettings, TaskSettings
from shepherd.config.units import format_size
from shepherd.errors import Unavailable
from shepherd.jobs import Failure, FailureKind, Target
from shepherd.runner.protocol import VERSION, Answers, Fault, Ready, clean
from shepherd.sheep.events import Capacity, Event, Held, Paused, Started
from shepherd.sheep.folders import remove
from shepherd.sheep.launchers import Exit, Guard, LaunchSpec, Process
from shepherd.sheep.launchers.launcher import Remote
from shepherd.sheep.live import Live
from shepherd.sheep.logs import Log
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.secrets import Mask, read_secrets
from shepherd.sheep.runners.transcript import Transcript
from shepherd.sheep.slots import Slot

TO_TERMINATE = 2.0
"""Seconds between SIGTERM and SIGKILL."""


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
    http: HttpSettings | None = None
    pods: PodSettings | None = None
    trial: str = ""
    """The deployment that has to see it load, if it is started for one."""

    @property
    def serves(self) -> Target:
        return self.target.on_trial(self.trial) if self.trial else self.target

    @classmethod
    def of(cls, target: Target, revision: str, model: ModelSettings, slot: Slot) -> Self:
        return cls(
            target.plain,
            revision,
            slot.pool.models_dir,
            slot.gpus,
            model.memory or slot.pool.memory,
            tuple(sorted(model.env.items())),
            tuple(sorted(model.secrets.items())),
            model.mounts,
            model.shm_size,
            model.mode,
            model.task,
            model.http,
            slot.pool.pods,
            trial=target.trial,
        )


@dataclass(frozen=True)
class RunnerFolders:
    guard: Guard
    scratch: Path
    caches: Path

    def make(self, model: str, temporary: list[Path]) -> Path:
        """Add a link and a work folder to `temporary`, and give the model's cache. This blocks."""
        cache = self.caches / model.replace("/", "+")
        cache.mkdir(parents=True, exist_ok=True)
        temporary.append(self.guard.link_folder())
        prefix = f"runner-{self.guard.boot}-"  # Tells it from what a killed node has left.
        temporary.append(Path(tempfile.mkdtemp(prefix=prefix, dir=self.scratch)))
        return cache


class Outlets(NamedTuple):
    """Where a runner says things."""

    report: Callable[[Event], None]
    """What becomes of its jobs."""
    live: Callable[[int], Live | None]
    """By ticket: takes what a running job says. None once that no longer counts."""
    log: Log
    """The sheep's, which gets all that is printed."""
    changed: Callable[[], None]
    """It has become ready, or has failed."""


class Runner(ABC):
    parks = False
    secrets_are_files = False
    """Then they are kept byte for byte."""
    keeps_last_words = False
    """Then an error also shows what it printed before the job started."""
    unready = ""
    """What shows that it is not ready yet, for those who have waited a while."""
    capacity = Capacity()
    """It is final once the runner is ready."""
    work: Path
    """Holds a folder for each ticket, with `inputs/` and `outputs/`."""
    _can_sleep = False

    def __init__(self, recipe: Recipe, outlets: Outlets) -> None:
        self.recipe = recipe
        self.ready: Ready | None = None
        """Its answer to the last of load, sleep and wake."""
        self.failure: Failure | None = None
        """Why it is of no more use."""
        self.lost = False
        """That is neither its fault, nor a job's."""
        self.remote: Remote | None = None
        self._report, self._live, self._sheep_log, self._changed = outlets
        self._transcript = Transcript(self._sheep_log, self._live)
        self._secrets: dict[str, bytes] = {}
        self._folders: list[Path] = []
        self._background: set[asyncio.Task[None]] = set()

    async def start(self, slot: Slot, folders: RunnerFolders, tasks: asyncio.TaskGroup) -> None:
        """Whatever comes of this, `stop` must follow."""
        recipe, self._tasks = self.recipe, tasks
        await self._read_secrets()
        try:
            cache = await asyncio.to_thread(folders.make, recipe.target.model, self._folders)
            link, self.work = self._folders
            spec = LaunchSpec(
                target=recipe.target,
                sheep=slot.id,
                link=link,
                work=self.work,
                cache=cache,
                gpus=recipe.gpus,
                memory=recipe.memory,
                env=dict(recipe.env),
                mounts=recipe.mounts,
                shm_size=recipe.shm_size,
            )
            await self._launch(spec)
        except OSError as error:
            raise Unavailable(f"A runner's folders cannot be made: {error}.") from error

    @abstractmethod
    def submit(self, jobs: list[Held]) -> None:
        """Run them: `_started` and then `_answered` follow for each, unless the runner fails.

        Unless it `queues`, it never holds more than its capacity. It may not report before this returns.
        """

    @abstractmethod
    def cancel(self, ticket: int) -> None:
        """Have a started job answered soon, in any way. If it is not, the whole runner is stopped."""

    def recall(self) -> None:
        """Report all that has not started as `Recalled`. Only for one that `queues`."""
        raise NotImplementedError

    def set_awake(self, awake: bool) -> None:
        """Clear `ready`, and answer with that or a `failure`. Only for one that `parks`, and holds no job."""
        raise NotImplementedError

    def overdue(self, step: str, allowed: float) -> str:
        """Say that `load`, `sleep` or `wake` has taken too long."""
        return f"`{step}` did not return within {allowed:g} s (`load_timeout`)."

    def give_up(self, kind: FailureKind, message: str, traceback: str | None = None) -> None:
        if self.failure is None:
            if mask := self._transcript.mask:
                self._transcript.flush_all()
                message, traceback = mask.hide(message), mask.hide(traceback or "")
            self.lost |= self.remote is not None and self.remote.out_of_touch
            traceback = clean(traceback or "") or self._transcript.last_words()
            self.failure = Failure(kind, message, traceback or None)
            self._sheep_log.note(f"{self.recipe.target}: {message}")
        self._changed()

    def lose(self, message: str) -> None:
        self.lost |= self.failure is None
        self.give_up(FailureKind.CRASH, message)

    async def stop(self) -> None:
        """End what it has started; then remove all that it had."""
        try:
            for task in self._background:
                task.cancel()
            if self._background:
                await asyncio.wait(self._background)
        finally:
            try:
                await self._end()
            finally:
                for folder in self._folders:
                    await remove(folder)

    @abstractmethod
    async def _launch(self, spec: LaunchSpec) -> None:
        """Set things going, so that `ready` or a `failure` follows."""

    @abstractmethod
    async def _end(self) -> None:
        """Leave no process, container or socket, however far `_launch` has come."""

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run it in the background, until the runner is stopped."""
        self._background.add(task := self._tasks.create_task(work))
        task.add_done_callback(self._background.discard)
        return task

    def _note_remote(self, process: Process) -> None:
        if isinstance(process, Remote):
            self.remote = process
            process.changed.connect(lambda: self._report(Paused(process.out_of_touch)))
            process.changed.connect(self._changed)

    async def _read_secrets(self) -> None:
        if self.recipe.secrets:
            exact = self.secrets_are_files
            self._secrets = await asyncio.to_thread(read_secrets, self.recipe.secrets, exact=exact)
            values = [value.rstrip(b"\r\n") for value in self._secrets.values()]
            self._transcript.mask = await asyncio.to_thread(Mask, values)

    def _say_ready(self) -> None:
        """For a kind whose program does not say so itself."""
        self.ready = Ready(VERSION, max_batch=1, can_sleep=self._can_sleep)
        self._changed()

    async def _lay_out(self, held: Held) -> Path:
        """Make a job's folder for a program that reads all inputs as files."""
        folder = self.work / str(held.ticket)
        await retrying(lambda: asyncio.to_thread(_write_inputs, held, folder))
        return folder

    def _started(self, batches: list[list[int]]) -> None:
        if self.capacity.max_in_flight == 1:
            self._transcript.flush()  # What is held back was printed by the job before.
            self._transcript.batch = batches[-1]
        if not self.keeps_last_words:
            self._transcript.tail = b""
        self._report(Started(batches))

    def _answered(self, message: Answers) -> None:
        if mask := self._transcript.mask:
            for answer in message.answers:
                self._transcript.flush(answer.ticket if self.capacity.max_in_flight > 1 else None)
            message = _masked(message, mask)
        self._report(message)

    def _exited(self, ending: Exit, *, loaded: bool) -> None:
        if ending.lost:
            self.lose(ending.lost)
        elif ending.refused:
            self.give_up(FailureKind.LOAD, ending.refused)
        else:
            self.give_up(*_explain(ending, self.recipe, loaded=loaded))


def _write_inputs(held: Held, folder: Path) -> None:
    for name in ("inputs", "outputs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, data in held.inputs.items():
        if data is not None:
            (folder / "inputs" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "inputs" / name).write_bytes(data)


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
