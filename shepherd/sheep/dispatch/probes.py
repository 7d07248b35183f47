"""Wishes to see a version loaded once, as a deployment has. To the scheduler each is one urgent job."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from shepherd import clock
from shepherd.jobs import MAX_PRIORITY, Failure, Pin, Target
from shepherd.ledger import Backlog
from shepherd.names import new_key


class Probes:
    """Any node's sheep may answer any node's probe."""

    def __init__(self) -> None:
        self.open: dict[str, Backlog] = {}
        self.answers: dict[str, Failure | None] = {}
        """What this node has found for other nodes' probes."""
        self._own: dict[str, asyncio.Future[Failure | None]] = {}

    def asked(self) -> dict[str, Target]:
        return {key: line.target for key, line in self.open.items() if key in self._own}

    @contextmanager
    def new(self, target: Target) -> Iterator[asyncio.Future[Failure | None]]:
        key = new_key()
        self._open(key, target)
        self._own[key] = asyncio.get_running_loop().create_future()
        try:
            yield self._own[key]
        finally:
            del self._own[key]
            self.open.pop(key, None)

    def settle(self, key: str, failure: Failure | None) -> None:
        self.open.pop(key, None)
        if key not in self._own:
            self.answers[key] = failure
        elif not self._own[key].done():
            self._own[key].set_result(failure)

    def hear(self, asked: Mapping[str, Target], answers: Mapping[str, Failure | None]) -> None:
        """Take in what the other nodes ask, and what they have found."""
        self.answers = {key: failure for key, failure in self.answers.items() if key in asked}
        self.open = {key: line for key, line in self.open.items() if key in asked or key in self._own}
        for key in asked.keys() - self.open.keys() - self.answers.keys():
            self._open(key, asked[key])
        for key in answers.keys() & self.open.keys():
            self.settle(key, answers[key])

    def _open(self, key: str, target: Target) -> None:
        self.open[key] = Backlog(target, Pin(), 1, MAX_PRIORITY, clock.now())
