"""What every workload shares: how long to measure, where to keep files, and how to fail."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tests.fixtures.support import CACHE

HOME = CACHE / "bench"
SOURCES = Path(__file__).parent


@dataclass(frozen=True)
class Run:
    rounds: int
    quick: bool

    def each_round(self, order: list) -> Iterator[int]:
        """Between rounds, the first in `order` goes to its end."""
        for number in range(self.rounds):
            yield number
            order.append(order.pop(0))


class BenchError(click.ClickException):
    """Something is missing or an answer is wrong, so there is no figure to give."""


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the checkout's disk. The system's temporary one may be in memory, where syncs are free."""
    HOME.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=HOME) as folder:
        yield Path(folder)
