"""How a runner's process starts and ends. How it is spoken to is the link's business."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from shepherd.config.settings import Mount
from shepherd.jobs import Target
from shepherd.signals import Signal

KEPT_OUTPUT = 16 * 1024
"""How many bytes `Exit.output` holds at most."""
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class LaunchSpec:
    """One runner to start. The three folders exist, and are all that it may see of the node's files."""

    target: Target
    sheep: str
    link: Path
    """Holds the runner's socket and log pipe; given to it as `SHEPHERD_LINK`."""
    work: Path
    """Holds its jobs' folders; given to it as `SHEPHERD_WORK`."""
    cache: Path
    """The model's downloads; given to it as `SHEPHERD_CACHE`."""
    gpus: tuple[str, ...]
    memory: int | None
    env: Mapping[str, str]
    mounts: tuple[Mount, ...]
    shm_size: int


@dataclass(frozen=True)
class ServerSpec:
    """What an HTTP server needs beside its `LaunchSpec`. With no `image` of its own, it is the target's."""

    command: tuple[str, ...]
    image: str | None
    port: int
    """Where it listens, if it has a network of its own."""
    folder: Path
    """Where a process starts."""
    printed: Callable[[bytes], None]
    """Gets all its output, from the start."""
    secrets: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """More variables, which no engine or command line may show."""


def filled(spec: LaunchSpec, server: ServerSpec, host: str, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and the variables of a server that is to listen there."""

    def fill(text: str) -> str:
        return text.replace("{host}", host).replace("{port}", str(port))

    variables = {name: fill(value) for name, value in spec.env.items()}
    return list(map(fill, server.command)), {**variables, "PORT": str(port)}


@dataclass(frozen=True)
class Exit:
    """How a process ended: with a `code`, or by a `signal`."""

    code: int | None = None
    signal: int | None = None
    out_of_memory: bool = False
    output: str = ""
    """The end of what it printed before the runner took over its output: why Python did not start."""
    lost: str | None = None
    """How it was taken away, if it was. Then neither the version nor a job is at fault."""
    refused: str | None = None
    """Why it never ran, if trying again will not help."""


class Process(Protocol):
    async def wait(self) -> Exit:
        """Wait for the runner to end. May be cancelled, and called again or by several tasks."""

    async def stop(self, grace: float) -> None:
        """Terminate it, kill it after `grace` seconds, and leave nothing: no child and no container.

        Called for every process, also one that has ended by itself. Never raises for an outage.
        """


class Server(Process, Protocol):
    """All that it has printed is passed on before `wait` returns."""

    address: str | None
    """`HOST:PORT`, as the node reaches it. None if it ended before it had one."""
    relayed: bool
    """Something else accepts connections there, and closes them for as long as the server does not listen."""


class Pending(NamedTuple):
    words: str
    unplaced: bool = False
    """No machine has room for it."""


class Remote(ABC):
    """What a `Process` on another machine has besides. `start` and `serve` return before it runs.

    It shares no folder with the node, so its link and its jobs' files go through these methods.
    """

    def __init__(self) -> None:
        self.pending: Pending | None = Pending("it is being made")
        """Until it runs, or has ended. A server has its `address` only then."""
        self.out_of_touch = False
        """Whether it still runs is not known just now."""
        self.changed = Signal[[]]()
        self.printed = Signal[[bytes]]()
        """With what comes out of the runner's log pipe."""
        self.received = Signal[[bytes]]()
        """With each of the runner's messages."""

    @abstractmethod
    async def started(self) -> None:
        """Wait until it is no longer `pending`."""

    @abstractmethod
    def send(self, message: bytes) -> None: ...

    @abstractmethod
    async def put(self, folder: Path) -> None:
        """Copy a job's folder to it. Raises `Unavailable` if it is lost."""

    @abstractmethod
    async def take(self, folder: Path, most: int) -> None:
        """Move a job's outputs into the folder. Raises as `put` does, or `Malformed` beyond `most` bytes."""

    @abstractmethod
    def drop(self, folder: Path) -> None:
        """Remove its copy of a job's folder."""


class Launcher(Protocol):
    """Its operations raise `BrokenVersion` for the author's mistakes and `Unavailable` for outages."""

    async def prepare(self, target: Target, report: Callable[[str], None]) -> None:
        """Do the slow work that needs no sheep: pull the image, or install the requirements."""

    async def prepare_server(self, target: Target, image: str | None, report: Callable[[str], None]) -> None:
        """As `prepare`, for an HTTP server."""

    async def has_runner(self, target: Target) -> bool:
        """Whether the version is made for Shepherd's own runner."""

    async def start(self, spec: LaunchSpec) -> Process:
        """Start a runner, preparing first if need be. If this is cancelled, nothing is left running."""

    async def serve(self, spec: LaunchSpec, server: ServerSpec) -> Server:
        """As `start`, for an HTTP server. As far as can be arranged, only this node can reach it."""
