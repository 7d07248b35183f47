"""Gives up runners' containers that stay paused. They would answer nothing, and keep a sheep and its GPU."""

import asyncio
import logging
from contextlib import suppress
from weakref import WeakValueDictionary

from shepherd.errors import Unavailable
from shepherd.images import Engine
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.guard import Guard

log = logging.getLogger(__name__)

LOOK_EVERY = 2.0
LOOKS = 3
"""`docker commit` pauses a container too, for a moment."""


class Pauses:
    """One question to the engine covers all containers."""

    def __init__(self, engine: Engine, guard: Guard) -> None:
        self._engine = engine
        self._guard = guard
        self._watched = WeakValueDictionary[str, Container]()
        self._looking: asyncio.Task[None] | None = None

    def watch(self, container: Container) -> Container:
        self._watched[container.name] = container
        if self._looking is None or self._looking.done():
            self._looking = self._guard.own(self._look())
        return container

    async def _look(self) -> None:
        seen: dict[str, int] = {}
        while self._watched:
            await asyncio.sleep(LOOK_EVERY)
            with suppress(Unavailable):
                paused = await self._engine.ask(
                    lambda client: client.api.containers(filters={"status": "paused"})
                )
                seen = {each["Id"]: seen.get(each["Id"], 0) + 1 for each in paused}
                for each in paused:
                    if seen[each["Id"]] >= LOOKS and each["Id"] in self._watched:
                        log.warning(
                            "The container of %s is paused, so it is replaced.",
                            each["Labels"]["shepherd.model"],
                        )
                        self._watched.pop(each["Id"]).give_up()
