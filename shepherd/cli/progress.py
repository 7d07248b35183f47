"""Progress, on standard error: a bar in a terminal, and elsewhere a plain line now and again."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from shepherd.cli.terminal import is_screen, one_line, say, size, span
from shepherd.client.records import OnBytes

_FIRST_LINE, _BETWEEN_LINES = 2.0, 10.0


class Meter(Protocol):
    def show(
        self, doing: str, fraction: float | None = None, detail: str = "", left: float | None = None
    ) -> None:
        """Without a `fraction`, the end is not in sight. `left` is the seconds that the node expects."""


@contextmanager
def meter() -> Iterator[Meter]:
    """It leaves nothing on the screen. While it is open, `say` prints above it."""
    if is_screen(sys.stderr):
        from shepherd.cli.bar import open_bar  # Importing rich would slow every script's call.

        with open_bar() as bar:
            yield bar
    else:
        yield _Lines()


def transfer(shown: Meter, doing: str) -> OnBytes:
    return lambda done, total: shown.show(doing, done / max(total, 1), f"{size(done)} of {size(total)}")


class _Lines:
    """What ends quickly prints nothing."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _FIRST_LINE
        self._last = ""

    def show(
        self, doing: str, fraction: float | None = None, detail: str = "", left: float | None = None
    ) -> None:
        if (now := time.monotonic()) < self._due:
            return
        share = "" if fraction is None else f" {fraction:.0%}"
        share += f", about {span(left)} left" if left else ""
        if (line := one_line(f"{doing}{share}{f': {detail}' if detail else ''}")) != self._last:
            self._due, self._last = now + _BETWEEN_LINES, line
            say(line)
