"""Removes containers: now if the engine answers, and otherwise as soon as it does."""

import asyncio
import logging
from http import HTTPStatus

from docker import DockerClient
from docker.errors import APIError, NotFound

from shepherd.errors import Unavailable
from shepherd.images import Engine
from shepherd.sheep.launchers.guard import Guard

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 5.0
REMOVE_DEADLINE = 20.0


class Removals:
    def __init__(self, engine: Engine, guard: Guard) -> None:
        self._engine = engine
        self._guard = guard
        self._overdue: set[str] = set()

    async def remove(self, name: str) -> None:
        """Return once the container is gone, or the engine has failed to remove it. Outlasts a cancel."""
        settled = asyncio.Event()
        self._guard.own(self._insist(name, settled))
        await settled.wait()

    async def catch_up(self) -> None:
        """Raise `Unavailable` while an outage keeps a stopped runner alive: it may still hold a GPU."""
        for name in list(self._overdue):
            await self._try(name)

    async def _insist(self, name: str, settled: asyncio.Event) -> None:
        pause = FIRST_PAUSE
        try:
            while True:
                try:
                    if (refusal := await self._try(name)) is None:
                        return
                except Unavailable as outage:
                    self._overdue.add(name)
                    refusal = str(outage)
                if not settled.is_set():
                    log.warning("Container %s will be removed later: %s", name, refusal)
                    settled.set()
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
        finally:
            settled.set()

    async def _try(self, name: str) -> str | None:
        try:
            async with asyncio.timeout(REMOVE_DEADLINE):
                refusal = await self._engine.call(lambda client: _remove(client, name))
        except TimeoutError:
            raise Unavailable(f"Docker has not removed {name} in {REMOVE_DEADLINE:g} s.") from None
        self._overdue.discard(name)
        if refusal is None:
            self._guard.release("container", name)
        return refusal


def _remove(client: DockerClient, name: str) -> str | None:
    """Return the engine's reason, if the container is still there."""
    try:
        try:
            client.api.remove_container(name, force=True, v=True)
        except APIError as error:
            if error.status_code != HTTPStatus.CONFLICT:
                raise
            # Someone else is removing it already.
            client.api.wait(name, timeout=10, condition="removed")
    except NotFound:
        pass
    except APIError as error:
        return str(error.explanation)
    return None
