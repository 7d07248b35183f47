"""Which job a thread or task works for.

Python hands a context on to tasks, but not to threads. So the usual ways to give a thread work are wrapped.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from shepherd.runner.job import Job

own_job: ContextVar[Job | None] = ContextVar("own_job", default=None)
"""Set where a job itself runs. The first job of a batch stands for all of it."""


def current_job() -> Job | None:
    return own_job.get() or getattr(threading.current_thread(), "_shepherd_job", None)


def follow_executors() -> None:
    """A call that is given to a thread pool belongs to the job that gave it."""
    plain_submit: Any = ThreadPoolExecutor.submit

    @wraps(plain_submit)
    def submit(
        pool: ThreadPoolExecutor, call: Callable[..., Any], /, *args: Any, **named: Any
    ) -> Future[Any]:
        job = current_job()
        future: Future[Any] = plain_submit(pool, _call_for, job, call, args, named)
        if job is not None:
            calls = vars(job).setdefault("_calls", set())
            calls.add(future)
            future.add_done_callback(calls.discard)
        return future

    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]


def unfinished_calls(job: Job) -> list[Future[Any]]:
    """What the job has given to thread pools, and they have not yet done."""
    return list(vars(job).get("_calls", ()))


def follow_threads() -> Callable[[], None]:
    """A thread works for the job that started it, and later for the job that last fed its queue.

    It gives a function that undoes this.
    """
    plain_start, plain_put, plain_get = threading.Thread.start, queue.Queue.put, queue.Queue.get

    @wraps(plain_start)
    def start(thread: Any) -> None:
        if type(thread).__module__ != "multiprocessing.dummy":  # A `ThreadPool`'s queue cannot be wrapped.
            thread._shepherd_job = current_job()
        plain_start(thread)

    @wraps(plain_put)
    def put(self: Any, *args: Any, **named: Any) -> None:
        self._shepherd_job = current_job()
        plain_put(self, *args, **named)

    @wraps(plain_get)
    def get(self: Any, *args: Any, **named: Any) -> Any:
        item = plain_get(self, *args, **named)
        vars(threading.current_thread())["_shepherd_job"] = getattr(self, "_shepherd_job", None)
        return item

    def install(*methods: Any) -> None:
        threading.Thread.start, queue.Queue.put, queue.Queue.get = methods  # type: ignore[method-assign]

    install(start, put, get)
    return partial(install, plain_start, plain_put, plain_get)


def _call_for(job: Job | None, call: Callable[..., Any], args: Any, named: Any) -> Any:
    own_job.set(job)
    vars(threading.current_thread())["_shepherd_job"] = None
    return call(*args, **named)
