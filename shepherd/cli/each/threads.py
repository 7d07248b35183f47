"""Takes a run's files through a bounded number of threads."""

import resource
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from shepherd.cli.each.files import Source


def for_each(
    sources: Iterable[Source],
    do: Callable[[Source], None],
    parallel: int,
    stopping: threading.Event,
    show: Callable[[], None],
) -> None:
    """The first error stops all threads, and is raised. `show` is called ten times a second."""
    _allow_open_files(3 * parallel + 64)
    files, taking = iter(sources), threading.Lock()
    errors: list[Exception] = []

    def keep_working() -> None:
        try:
            while not stopping.is_set():
                with taking:
                    source = next(files, None)
                if source is None:
                    return
                do(source)
        except Exception as error:  # noqa: BLE001 - The first is raised again in the main thread.
            errors.append(error)
            stopping.set()

    # Daemons, since an interrupted run has nothing to wait for: whatever they do can be repeated.
    threads = [threading.Thread(target=keep_working, daemon=True) for _ in range(parallel)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not errors:
                show()
                thread.join(0.1)
    finally:
        stopping.set()
    if errors:
        raise errors[0]


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
