"""Calls a model's methods, be they plain, generators or `async`."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any, TypeVar

from shepherd.runner.children import end_child
from shepherd.runner.job import Job, emit_line
from shepherd.runner.model import METHODS, Model, check_limits, takes_batches
from shepherd.runner.results import Cancelled

if TYPE_CHECKING:
    from shepherd.runner.loop import Loop

T = TypeVar("T")


class Caller:
    """A loaded model. One with no `async` method has no loop, and runs on the thread that calls it."""

    def __init__(self, model_class: type[Model]) -> None:
        self.loop: Loop | None = None
        if any(_is_async(getattr(model_class, name)) for name in METHODS):
            from shepherd.runner.loop import Loop  # asyncio would slow every other model's start.

            self.loop = Loop()
        self._model_class = model_class
        self._pid = os.getpid()

    def load(self) -> None:
        model = self.model = self._model_class()
        loading = self._in_this_process(model.load)
        if self.loop is not None and inspect.isawaitable(loading):
            self._in_this_process(self.loop.complete, loading)
        check_limits(model)
        self._batches = takes_batches(model)
        if self.loop is not None:
            self.loop.allow_threads(model.max_in_flight)

    def drive(self, work: Callable[[], T]) -> T:
        """Do `work`, which may use the methods below. The loop, if there is one, runs meanwhile."""
        return work() if self.loop is None else self.loop.run_beside(work)

    def call(self, method: Callable[[], Any]) -> None:
        """For `sleep` and `wake`, which run on the thread that ran `load`."""
        if self.loop is None:
            self._in_this_process(method)
        else:
            self.loop.wait([], partial(_call_on_loop, method))

    def predict(self, jobs: list[Job]) -> Any:
        """Run a batch to its end, and give what should be a list of results."""
        if self._batches:
            returned = self._in_this_process(self.model.predict_batch, jobs)
        else:
            returned = self._in_this_process(self.model.predict, jobs[0])
        if type(returned) is GeneratorType and not self._batches:
            returned = self._in_this_process(_stream, jobs[0], returned)
        elif self.loop is not None and (inspect.isawaitable(returned) or inspect.isasyncgen(returned)):
            returned = self.loop.wait(jobs, partial(finish, jobs[0], returned))
        return returned if self._batches else [returned]

    async def predict_on_loop(self, job: Job) -> Any:
        return await finish(job, self.model.predict(job))

    def _in_this_process(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            returned = method(*arguments)
        except BaseException as error:
            if os.getpid() != self._pid:
                end_child(error)
            raise
        if os.getpid() != self._pid:
            end_child(None)
        return returned

    @property
    def needs_thread(self) -> bool:
        """Whether a call of `predict` may block."""
        predict = self.model.predict
        return not inspect.iscoroutinefunction(predict) and not inspect.isasyncgenfunction(predict)


class _Pieces:
    """What a generator has yielded."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pieces: list[Any] = []

    def add(self, piece: Any) -> None:
        if self._job.cancelled:
            self._job._interrupt = None  # A cancel of its task would now cut its cleaning up short.
            raise Cancelled
        line = emit_line(self._job, piece, "A yielded value must be")
        self._pieces.append(piece if isinstance(piece, str) else json.loads(line))  # The model may change it.

    def result(self) -> Any:
        return (
            "".join(self._pieces) if all(isinstance(piece, str) for piece in self._pieces) else self._pieces
        )


def _stream(job: Job, generator: Generator[Any, None, None]) -> Any:
    pieces = _Pieces(job)
    with closing(generator):
        for piece in generator:
            pieces.add(piece)
    return pieces.result()


async def finish(job: Job, returned: Any) -> Any:
    """Take what an `async def` has returned to its result."""
    from asyncio import sleep

    value = returned if isinstance(returned, AsyncGeneratorType) else await returned
    if not isinstance(value, (AsyncGeneratorType, GeneratorType)):
        return value
    generator = value if isinstance(value, AsyncGeneratorType) else _as_async(value)
    pieces = _Pieces(job)
    try:
        async for piece in generator:
            pieces.add(piece)
            await sleep(0)  # One that never awaits must not shut the other jobs out.
    finally:
        await generator.aclose()
    return pieces.result()


async def _as_async(generator: Generator[Any, None, None]) -> Any:
    with closing(generator):
        for piece in generator:
            yield piece


async def _call_on_loop(method: Callable[[], Any]) -> None:
    if inspect.isawaitable(returned := method()):
        await returned


def _is_async(method: Any) -> bool:
    """A decorator's plain wrapper may hide it."""
    layers = (method, inspect.unwrap(method))
    return any(inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer) for layer in layers)
