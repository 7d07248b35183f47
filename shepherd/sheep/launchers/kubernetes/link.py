"""The node's end of the connections to a pod's agent."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from shepherd.errors import Unavailable
from shepherd.sheep.wire import Kind, Wire

BEAT = 0.5
_IN_DOUBT, _LOST = 3, 30
"""Beats with no word from the agent."""


class AgentLink:
    def __init__(self, host: str, port: int, pod_uid: str, token: bytes) -> None:
        self.out_of_touch = False
        self._address, self._pod_uid, self._token = (host, port), pod_uid, token
        self._wire: Wire | None = None
        self._silent = 0
        self._runner_ended = False
        self._flushed = asyncio.Event()

    @property
    def is_silent(self) -> bool:
        return self._silent > _IN_DOUBT and not self._runner_ended

    async def keep(
        self, printed: Callable[[bytes], None], received: Callable[[bytes], None], changed: Callable[[], None]
    ) -> None:
        """Pass on what the runner says. It ends only by raising `Unavailable`."""
        with closing(wire := await self._dial(Kind.LINK)):
            self._wire = wire
            self._flushed.set()
            beating = asyncio.create_task(self._beat(wire, changed))
            try:
                while True:
                    kind, data = await wire.receive()
                    self._runner_ended |= kind == Kind.CLOSED
                    self._silent = self._silent if self._runner_ended else 0
                    if kind == Kind.MESSAGE:
                        received(data)
                    elif kind == Kind.LOG:
                        printed(data)
                    elif kind == Kind.PING and data:
                        self._flushed.set()
            except Unavailable:
                if beating.done():
                    raise Unavailable(beating.result()) from None
                raise
            finally:
                beating.cancel()

    async def flush(self) -> None:
        """Return when all that the runner has said is passed on; never, if the agent is gone."""
        await self._flushed.wait()
        self._flushed.clear()
        self.send(Kind.PING, b"flush")
        await self._flushed.wait()

    def send(self, kind: Kind, data: bytes) -> None:
        if self._wire is not None:
            self._wire.send(kind, data)

    async def put(self, folder: Path) -> None:
        inputs = folder / "inputs"
        with closing(await self._dial(Kind.PUT, folder.name)) as wire:
            try:
                paths = await asyncio.to_thread(lambda: list(filter(Path.is_file, inputs.rglob("*"))))
                await wire.send_files({str(path.relative_to(inputs)): path for path in paths})
                problem = (await wire.receive(2**16))[1].decode(errors="replace")
            except OSError as error:
                problem = str(error)
        if problem:
            raise Unavailable(f"A job's inputs cannot be copied to its pod: {problem}.")

    async def take(self, folder: Path, most: int) -> None:
        with closing(await self._dial(Kind.TAKE, folder.name)) as wire:
            await wire.receive_files(folder / "outputs", most)

    async def _dial(self, purpose: Kind, ticket: str = "") -> Wire:
        try:
            async with asyncio.timeout(_LOST * BEAT):
                wire = Wire(*await asyncio.open_connection(*self._address, limit=2**20))
        except OSError as error:
            raise Unavailable(
                f"Its pod cannot be reached at {self._address[0]}: {error.strerror or 'no answer'}. "
                "If that lasts, look at the network policies."
            ) from error
        try:
            if await wire.receive(100) != (Kind.POD, self._pod_uid.encode()):
                raise Unavailable("Another pod has taken its pod's address.")
        except BaseException:
            wire.close()
            raise
        wire.send(Kind.TOKEN, self._token)
        wire.send(purpose, ticket.encode())
        return wire

    async def _beat(self, wire: Wire, changed: Callable[[], None]) -> str:
        """Beats are counted, so a node that was frozen does not take its own silence for the pod's."""
        while self._silent < _LOST * (1 + self._runner_ended):
            wire.send(Kind.PING)
            await asyncio.sleep(BEAT)
            self._silent += 1
            if self.out_of_touch != (self.is_silent or self._runner_ended):
                self.out_of_touch = not self.out_of_touch
                changed()
        wire.abort()
        if self._runner_ended:
            return "The runner has ended, and Kubernetes does not say how."
        return "Its pod's machine does not answer."
