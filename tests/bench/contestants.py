"""Who takes part in the HTTP races. Each is entered with the name of a model, which it serves in its way."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from tests.bench import wrk
from tests.bench.environments import python_with
from tests.bench.node import connect, node
from tests.bench.run import SOURCES, BenchError, scratch
from tests.bench.server import Server, serving


@dataclass
class Entry:
    """A contestant that is running."""

    server: Server
    path: str
    spins: bool = False
    answered: int = 0

    def load(self, connections: int, seconds: int) -> wrk.Load:
        if self.spins:
            self.server.thaw()
        load = wrk.load(self.server.name, self.server.url + self.path, connections, seconds)
        self.answered += load.answered
        if self.spins:
            self.server.freeze()
        return load


class Contestant(Protocol):
    name: str

    def enter(self, model: str) -> AbstractContextManager[Entry]: ...


@dataclass(frozen=True)
class Peer:
    name: str
    script: str
    ready: str
    requirements: tuple[str, ...] = ()
    spins: bool = False
    """It polls while idle. It is frozen between its turns, or it would take a core from the others."""

    @contextmanager
    def enter(self, model: str) -> Iterator[Entry]:
        python = python_with(self.requirements) if self.requirements else sys.executable
        command = [python, SOURCES / "servers" / self.script, model]
        with scratch() as folder, serving(self.name, command, folder, self.ready) as server:
            yield Entry(server, "/predict", self.spins)


class Shepherd:
    name = "Shepherd"

    @contextmanager
    def enter(self, model: str) -> Iterator[Entry]:
        with node(model) as server:
            entry = Entry(server, f"/v1/predict?model={model}")
            yield entry
            if (done := asyncio.run(_count_done(server))) < entry.answered:
                raise BenchError(f"Shepherd answered {entry.answered} jobs, but its ledger has {done} done.")


async def _count_done(server: Server) -> int:
    async with connect(server) as client:
        return await client.count_done()


SHEPHERD = Shepherd()
AIOHTTP = Peer("bare aiohttp", "with_aiohttp.py", ready="/")
MOSEC = Peer("Mosec", "with_mosec.py", ready="/", requirements=("mosec==0.9.8",))
LITSERVE = Peer("LitServe", "with_litserve.py", "/health", requirements=("litserve==0.2.19",), spins=True)
