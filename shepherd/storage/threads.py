"""Blocking calls, run beside the event loop so that none outlives the task that made it."""

import asyncio
import traceback
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from typing import TypeVar

from shepherd.errors import Unavailable

T = TypeVar("T")


class Threads:
    """A bounded pool. Each call runs inside a `boundary()`, which turns its errors into Shepherd's.

    A cancelled caller waits for a call that has begun. Otherwise its clean-up would race with that call,
    and a file could appear just after its folder was deleted.
    """

    def __init__(self, name: str, count: int, boundary: Callable[[], AbstractContextManager[None]]) -> None:
        self._executor = ThreadPoolExecutor(count, thread_name_prefix=name)
        self._boundary = boundary

    def start(self, call: Callable[..., T], *args: object) -> Future[T]:
        boundary = self._boundary()

        def guarded() -> T:
            try:
                with boundary:
                    return call(*args)
            except Exception as error:
                _drop_locals(error)
                raise

        try:
            return self._executor.submit(guarded)
        except RuntimeError as error:
            raise Unavailable(f"Storage takes no more work: {error}.") from error

    async def run(self, call: Callable[..., T], *args: object) -> T:
        future = self.start(call, *args)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if not future.cancel():
                await _outlast(future)
            raise
        finally:
            del future  # It holds the error, which holds this frame: a cycle, as in `_drop_locals`.

    async def clean_up(self, call: Callable[[], object]) -> None:
        """Run `call` even if cancelled meanwhile. If it fails, the error that led here is the one to tell."""
        with suppress(Unavailable):
            await _outlast(self.start(call))

    async def stream(self, steps: Generator[T, None, None]) -> AsyncGenerator[T, None]:
        """Advance a blocking generator. No thread is held between steps, however slow the consumer."""
        with closing(steps):
            try:
                while (item := await self.run(next, steps, None)) is not None:
                    yield item
            except asyncio.CancelledError:
                await self.clean_up(steps.close)  # Removing half of a huge copy takes a while.
                raise

    def close(self) -> None:
        self._executor.shutdown(wait=False)


def _drop_locals(error: BaseException | None) -> None:
    """minio and urllib3 keep errors in locals. Such a cycle holds the block that failed to go.

    The collector counts objects, not bytes, so in an outage it would let hundreds of MiB pile up.
    """
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


async def _outlast(future: Future[T]) -> None:
    """Wait for the call to end, ignore its outcome, and only then pass on a cancellation."""
    waiter = asyncio.wrap_future(future)
    cancellation = None
    while not waiter.done():
        try:
            await asyncio.wait([waiter])
        except asyncio.CancelledError as error:
            cancellation = error
    waiter.exception()  # Keeps asyncio from logging it as never retrieved.
    if cancellation:
        raise cancellation
