"""Who takes part in the HTTP races. Each is entered with the name of a model, which it serves in its way."""

import asyncio
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from tests.bench import wrk
from tests.bench.environments import python_with
from tests.bench.node import connect, node
from tests.bench.run import SOURCES, BenchError, scratch
from tests.bench.server import Server, serving
from tests.fixtures.support import CACHE


class Entry(Protocol):
    """A contestant that is running."""

    def load(self, script: wrk.Script, connections: int, seconds: int) -> wrk.Load: ...


class Contestant(Protocol):
    name: str

    def enter(self, model: str) -> AbstractContextManager[Entry]: ...


@dataclass
class Servers:
    """One server, or several that share the connections."""

    servers: Sequence[Server]
    path: str
    spins: bool = False
    answered: int = 0

    def load(self, script: wrk.Script, connections: int, seconds: int) -> wrk.Load:
        first, urls = self.servers[0], [server.url + self.path for server in self.servers]
        if self.spins:
            first.thaw()
        load = wrk.load(first.name, urls, script, connections, seconds)
        self.answered += load.answered
        if self.spins:
            first.freeze()
        return load


@dataclass(frozen=True)
class Peer:
    name: str
    script: str
    ready: str
    requirements: tuple[str, ...] = ()
    spins: bool = False
    """It polls while idle. It is frozen between its turns, or it would take a core from the others."""
    options: Callable[[], Sequence[str]] = tuple

    @contextmanager
    def enter(self, model: str) -> Iterator[Entry]:
        python = python_with(self.requirements) if self.requirements else sys.executable
        command = [python, SOURCES / "servers" / self.script, model, *self.options()]
        with scratch() as folder, serving(self.name, command, folder, self.ready) as server:
            yield Servers([server], "/predict", self.spins)


@dataclass(frozen=True, eq=False)
class Shepherd:
    name: str = "Shepherd"
    config: Mapping[str, Any] = field(default_factory=dict)
    nodes: int = 1
    image: str | None = None
    """The model's name in a Docker pool."""

    @contextmanager
    def enter(self, model: str) -> Iterator[Entry]:
        with ExitStack() as stack:
            servers = [
                stack.enter_context(node(model, node=f"node-{number}", **self.config))
                for number in range(self.nodes)
            ]
            entry = Servers(servers, f"/v1/predict?model={self.image or model}")
            yield entry
            if (done := asyncio.run(_count_done(servers[0]))) < entry.answered:
                raise BenchError(f"Shepherd answered {entry.answered} jobs, but its ledger has {done} done.")


async def _count_done(server: Server) -> int:
    async with connect(server) as client:
        return await client.count_done()


def require_redis() -> str:
    if not (path := shutil.which("redis-server") or shutil.which(CACHE / "redis/bin/redis-server")):
        raise BenchError(
            "Celery needs redis-server, on PATH or in .cache/redis. Install it with "
            '`micromamba create -y -p "$PWD/.cache/redis" -c conda-forge redis-server`.'
        )
    return str(path)


SHEPHERD = Shepherd()
AIOHTTP = Peer("bare aiohttp", "with_aiohttp.py", ready="/")
MOSEC = Peer("Mosec", "with_mosec.py", ready="/", requirements=("mosec==0.9.8",))
LITSERVE = Peer("LitServe", "with_litserve.py", "/health", requirements=("litserve==0.2.19",), spins=True)
CELERY = Peer(
    "Celery",
    "with_celery.py",
    ready="/",
    requirements=("celery==5.7.0", "kombu[redis]", "aiohttp", "uvloop"),
    options=lambda: ["--redis", require_redis()],
)
