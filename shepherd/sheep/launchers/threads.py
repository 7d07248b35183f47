"""Waits that last as long as a runner does, which the loop's few shared threads cannot be spared for."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_own_thread(block: Callable[[], T], name: str) -> asyncio.Future[T]:
    """Call `block` in a thread that never holds up the program's exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(block())
        except Exception as error:  # noqa: BLE001 - raised again in whoever awaits the outcome
            outcome.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return asyncio.wrap_future(outcome)
