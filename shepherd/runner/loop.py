"""The one event loop of a model that has `async` methods."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from shepherd.runner.attribution import unfinished_calls
from shepherd.runner.children import end_child
from shepherd.runner.job import Job
from shepherd.runner.results import Cancelled

# What the model raises is handed to whoever waits for it.
# ruff: noqa: BLE001

T = TypeVar("T")
Ended = Callable[[Any, "BaseException | None"], None]
"""Gets a call's result, or what it raised."""


class Loop:
    """It has the main thread, for signals and for what `load` set there, and runs between jobs too."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._pid = os.getpid()
        self._beside_another = asyncio._get_running_loop() is not None  # `try_model` in a notebook.
        self._loop = _first_loop() or asyncio.new_event_loop()
        if not self._beside_another:
            asyncio.set_event_loop(self._loop)

    def allow_threads(self, jobs: int) -> None:
        """The default pool of `asyncio.to_thread` may have as few as five threads."""
        if jobs > 1:
            self._loop.set_default_executor(ThreadPoolExecutor(jobs + 32, "asyncio"))

    def complete(self, awaitable: Awaitable[T]) -> T:
        """Run the loop until this is done."""
        if not self._beside_another:
            return self._loop.run_until_complete(awaitable)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._loop.run_until_complete, awaitable).result()

    def run_beside(self, work: Callable[[], T]) -> T:
        """Run the loop here, for as long as `work` takes in another thread."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="shepherd-serve", daemon=True).start()
        ended = asyncio.wrap_future(outcome, loop=self._loop)
        while not outcome.done():
            with suppress(SystemExit):  # Raised in a task, it stops the loop too. It is that task's alone.
                self.complete(asyncio.wait([ended]))
        ended.cancel()
        return outcome.result()

    def start(self, jobs: list[Job], call: Callable[[], Awaitable[Any]], ended: Ended) -> None:
        """From another thread: make a task of the call, which is cancelled once all its jobs are."""
        self._loop.call_soon_threadsafe(self._start, jobs, call, ended)

    def wait(self, jobs: list[Job], call: Callable[[], Awaitable[Any]]) -> Any:
        outcome: Future[tuple[Any, BaseException | None]] = Future()
        self.start(jobs, call, lambda *ending: outcome.set_result(ending))
        result, error = outcome.result()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self.complete(self._end_tasks())
        self._loop.close()
        if not self._beside_another:
            asyncio.set_event_loop(None)

    def _start(self, jobs: list[Job], call: Callable[[], Awaitable[Any]], ended: Ended) -> None:
        task = self._loop.create_task(self._run(jobs, call, ended))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, jobs: list[Job], call: Callable[[], Awaitable[Any]], ended: Ended) -> None:
        task = asyncio.current_task()

        def cancel() -> None:
            if task is not None and jobs[0]._interrupt and all(job.cancelled for job in jobs):
                jobs[0]._interrupt = None  # A second one would cut its cleaning up short.
                task.cancel()

        for job in jobs:
            job._interrupt = partial(self._loop.call_soon_threadsafe, cancel)
        if any(job.cancelled for job in jobs):
            self._loop.call_soon(cancel)
        result, error = None, None
        try:
            result = await call()
        except BaseException as raised:
            error = raised
        if os.getpid() != self._pid:
            end_child(error)
        for job in jobs:
            job._interrupt = None
        if any(job.cancelled for job in jobs):
            error = Cancelled() if isinstance(error, asyncio.CancelledError) else error
            # A thread cannot be cancelled, and the next job must not find it still at work.
            await asyncio.gather(*map(asyncio.wrap_future, unfinished_calls(jobs[0])), return_exceptions=True)
        ended(result, error)

    async def _end_tasks(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()


def _first_loop() -> asyncio.AbstractEventLoop | None:
    """On Python 3.9 a lock or queue that `model.py` made as it was imported is tied to the default loop."""
    with suppress(RuntimeError):
        if sys.version_info[:2] == (3, 9) and not (loop := asyncio.get_event_loop()).is_running():
            return None if loop.is_closed() else loop
    return None
