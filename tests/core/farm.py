"""A whole flock over a real ledger, on a clock that jumps ahead whenever nothing is left to do.

Only the runners are pretended. A job's params say how it behaves: `seconds`, `crash`, `fail` and `deaf`.
"""

import asyncio
import json
import time
from collections import deque
from contextlib import ExitStack, asynccontextmanager
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from shepherd import clock
from shepherd.catalog import Catalog
from shepherd.config import load_settings
from shepherd.jobs import FailureKind, Job, Target
from shepherd.ledger import open_ledger
from shepherd.ledger import sqlite as ledger_file
from shepherd.names import new_key
from shepherd.runner.protocol import Answer, Answers, Fault, Ready, Recalled
from shepherd.sheep.events import Capacity
from shepherd.sheep.flock import Flock
from shepherd.sheep.layout import lay_out
from shepherd.sheep.runners import Runner

SERIAL = Capacity(queues=True)
BATCHES = Capacity(max_batch=4, queues=True)
LANES = Capacity(max_in_flight=8)
SINGLY = Capacity()
TO_LOAD, TO_WAKE = 2.0, 0.1


class JumpingLoop(asyncio.SelectorEventLoop):
    """It has no threads either, so a run repeats exactly."""

    def __init__(self):
        super().__init__()
        self.now = 1000.0
        self._selector.select = self._jump

    def time(self):
        return self.now

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        return future

    def _jump(self, timeout):
        assert timeout is not None and self.now < 20_000, "Nothing more is going to happen."
        self.now += max(timeout, 1e-6)
        return []


class InlineLane:
    """A commit takes a millisecond."""

    def __init__(self, session):
        self._session = session

    def read(self, work):
        return self.run(work, write=False)

    def write(self, work):
        return self.run(work, write=True)

    async def close(self):
        self._session.close()

    def run(self, work, *, write):
        loop = asyncio.get_running_loop()
        future, result = loop.create_future(), self._session.transact(work, write)
        loop.call_later(0.001 * write, lambda: future.cancelled() or future.set_result(result))
        return future


def on_a_fake_clock(test):
    @wraps(test)
    def run(*arguments, **options):
        with asyncio.Runner(loop_factory=JumpingLoop) as runner, ExitStack() as stack:
            loop = runner.get_loop()
            loop.set_exception_handler(lambda _, context: problems.append(context))
            stack.enter_context(patch("time.monotonic", loop.time))
            stack.enter_context(patch("time.time", lambda: 1.7e9 + loop.now))
            stack.enter_context(patch.object(clock, "_course", clock.Course(time.time(), loop.now)))
            stack.enter_context(patch("shepherd.ledger.opening.Lane", InlineLane))
            stack.enter_context(
                patch.object(ledger_file, "_PRAGMAS", ("synchronous = OFF", "foreign_keys = ON"))
            )
            problems = []
            runner.run(test(*arguments, **options))
            assert problems == []

    return run


class Pretender(Runner):
    parks = True

    def __init__(self, farm, recipe, outlets):
        super().__init__(recipe, outlets)
        self.capacity = farm.capacity
        self._farm = farm
        self._waiting, self._working = deque(), {}

    def submit(self, jobs):
        assert self.ready is not None and self._awake
        self._waiting += jobs
        assert self.capacity.queues or len(self._waiting) + len(self._working) <= self.capacity.max_in_flight
        asyncio.get_running_loop().call_soon(self._go_on)

    def cancel(self, ticket):
        if ticket in self._working:
            self._working[ticket].set()

    def recall(self):
        asyncio.get_running_loop().call_soon(self._report, Recalled([held.ticket for held in self._waiting]))
        self._waiting.clear()

    def set_awake(self, awake):
        assert not self._waiting and not self._working
        self.ready = None
        self._spawn(self._become_ready("wake" if awake else "sleep", TO_WAKE))

    async def _launch(self, spec):
        self._spawn(self._become_ready("load", TO_LOAD))

    async def _end(self):
        self._waiting.clear()
        self._farm.note("stop", self)

    async def _become_ready(self, step, seconds):
        self._farm.note(step, self)
        await asyncio.sleep(self._farm.delays.get((step, self.recipe.target.version), seconds))
        if self.recipe.target.version in self._farm.broken:
            return self.give_up(FailureKind.LOAD, "It cannot load.")
        self.ready, self._awake = Ready(1, self.capacity.max_batch, True), step != "sleep"
        return self._changed()

    def _go_on(self):
        lanes = self.capacity.max_in_flight
        while (
            self._waiting
            and not self.failure
            and (len(self._working) < lanes if lanes > 1 else not self._working)
        ):
            batch = [self._waiting.popleft()]
            while self._waiting and len(batch) < self.capacity.max_batch:
                if batch[0].job.crowd or self._waiting[0].job.crowd:
                    break
                batch.append(self._waiting.popleft())
            jobs = {held.ticket: held.job for held in batch}
            self._working |= {ticket: asyncio.Event() for ticket in jobs}
            self._farm.starts += [job.id for job in jobs.values()]
            self._spawn(self._run(jobs))
            self._started([list(jobs)])

    async def _run(self, jobs):
        params, began = {ticket: json.loads(job.params) for ticket, job in jobs.items()}, time.monotonic()
        for ticket, wishes in params.items():
            heeded = asyncio.Event() if wishes.get("deaf") else self._working[ticket]
            try:
                async with asyncio.timeout_at(began + wishes.get("seconds", 0.01)):
                    await heeded.wait()
            except TimeoutError:
                if wishes.get("crash"):
                    return self.give_up(FailureKind.CRASH, "It died.")
        if self.failure is None:
            faults = {ticket: Fault("input", "No.", "") for ticket in jobs if params[ticket].get("fail")}
            answers = [
                Answer(ticket, faults.get(ticket), "text/plain", job.id.encode())
                for ticket, job in jobs.items()
            ]
            for ticket in jobs:
                del self._working[ticket]
            self._answered(Answers(time.monotonic() - began, answers))
        return self._go_on()


class Farm:
    """The model `m` has versions 1, 2 and 3, and `chat` has one. It gives the flock its runners."""

    def __init__(self, folder, capacity):
        self.capacity = capacity
        self.events, self.starts, self.ends = [], [], []
        self.broken, self.delays = set(), {}
        self.folder = folder
        for version in ("m/1", "m/2", "m/3", "chat/1"):
            self.add_version(version)

    def add_version(self, path):
        (self.folder / "models" / path).mkdir(parents=True)
        (self.folder / "models" / path / "model.py").touch()

    def configure(self, pool=None, model=None, **sections):
        config = {
            "pools": {"cpu": {"type": "bare", **(pool or {})}},
            "models": {"m": model or {}},
            **sections,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        self.settings = load_settings(self.folder / "config.yaml")
        return lay_out(self.settings.pools, [])

    def note(self, step, runner):
        self.events.append(f"{step} {runner.recipe.target.version}")

    async def prepare(self, recipe, report):
        pass

    async def kind(self, recipe, classic):
        return partial(Pretender, self, recipe)

    async def start(self, runner, slot):
        runner.work, runner._tasks = self.folder, self.tasks
        await runner._launch(None)

    async def submit(self, version="1", priority=0, timeout=None, **params):
        key, target = new_key(), await self.catalog.locate("m", version)
        job = Job(key, key, Target(*target), time.time(), (), json.dumps(params), priority, timeout=timeout)
        job, accepted = self.ledger.writer.accept(job)
        assert await accepted
        return job

    async def queue(self, name, count=1, seconds=0.05, **fields):
        """Submit so many jobs at once, for `NAME:VERSION`."""
        target, params = await self.catalog.locate(*name.split(":")), json.dumps({"seconds": seconds})
        keys = [new_key() for _ in range(count)]
        jobs = [Job(key, key, target, time.time(), (), params, **fields) for key in keys]
        accepts = [self.ledger.writer.accept(job) for job in jobs]
        assert all(await asyncio.gather(*(accepted for _, accepted in accepts)))
        return [await self.ledger.find(key) for key in keys] if count <= 20 else jobs

    async def wait(self, job):
        with self.ledger.watch(job.id) as watch:
            job = await watch.wait(await self.ledger.find(job.id, contents=True), 10_000)
        assert job.state.final
        return job

    async def run(self, *arguments, **options):
        return await self.wait(await self.submit(*arguments, **options))

    def views(self):
        return [sheep.view() for sheep in self.flock.sheep.values()]


@asynccontextmanager
async def open_farm(capacity=SERIAL, **config):
    with TemporaryDirectory() as folder:
        farm = Farm(Path(folder), capacity)
        slots = farm.configure(**config)
        async with open_ledger(farm.folder / "ledger.db") as ledger, asyncio.TaskGroup() as tasks:
            farm.ledger, farm.tasks = ledger, tasks
            ledger.ended.connect(farm.ends.extend)
            farm.catalog = Catalog(farm.settings.pools, None, ledger.aliases)
            farm.flock = Flock(
                lambda: farm.settings, ledger, farm.catalog, None, None, farm.folder, farm, (), tasks
            )
            await farm.flock.start(slots)
            yield farm
            await farm.flock.stop(0)
            for task in tasks._tasks:
                task.cancel()
