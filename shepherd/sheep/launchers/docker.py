"""Starts each runner in a container of its own."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from shepherd.config.settings import RegistrySettings
from shepherd.errors import Unavailable
from shepherd.images import Engine, ImageSource
from shepherd.images.names import RUNNER_LABEL
from shepherd.jobs import Target
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.container_options import as_node_user, container_options
from shepherd.sheep.launchers.container_output import follow_output
from shepherd.sheep.launchers.containers import Containers
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.host_paths import HostPaths, own_network
from shepherd.sheep.launchers.launcher import Exit, LaunchSpec, Process, Server, ServerSpec
from shepherd.sheep.launchers.server_container import find_address, make_network, server_options

log = logging.getLogger(__name__)

_OUTPUT_LAG = 5.0
_LOOK_EVERY, _LOOKS = 2.0, 3
"""`docker commit` pauses a container too, for a moment."""


class DockerLauncher:
    def __init__(
        self,
        engine: Engine,
        images: ImageSource,
        node_id: str,
        guard: Guard,
        registry: RegistrySettings | None = None,
    ) -> None:
        self.containers = Containers(engine, images, node_id, guard, registry)
        self._engine = engine
        self._guard = guard
        self._as_node_user: dict[str, str] | None = None
        self._making_network = asyncio.Lock()
        self._pauses = _Pauses(engine, guard)  # Not for tasks, which an operator may well want to pause.

    async def prepare(self, target: Target, report: Callable[[str], None]) -> None:
        await self.containers.image(target, report)

    async def prepare_server(self, target: Target, image: str | None, report: Callable[[str], None]) -> None:
        await self.containers.image(target, report, image)

    async def has_runner(self, target: Target) -> bool:
        return RUNNER_LABEL in ((await self.containers.image(target))["Config"].get("Labels") or {})

    async def start(self, spec: LaunchSpec) -> Process:
        image = await self.containers.image(spec.target)
        options = container_options(spec, image["Config"].get("Env") or ())
        if self._as_node_user is None:
            info, paths = await self._engine.ask(lambda client: (client.info(), HostPaths.discover(client)))
            self._as_node_user = as_node_user(info, os.getuid(), in_container=paths is not None)
        return self._pauses.watch(await self.containers.run(spec, image["Id"], options | self._as_node_user))

    async def serve(self, spec: LaunchSpec, server: ServerSpec) -> Server:
        image = await self.containers.image(spec.target, named=server.image)
        if (network := await self._engine.ask(own_network)) is None:
            async with self._making_network:  # Older engines would make two of the same name.
                await self._engine.ask(make_network)
        options = await asyncio.to_thread(server_options, spec, server, image["Config"], network)
        container = self._pauses.watch(await self.containers.run(spec, image["Id"], options))
        try:
            address = await self._engine.ask(partial(find_address, container.name, server.port, network))
        except BaseException:
            await container.stop(0)
            raise
        follower = self._guard.own(follow_output(self._engine, container.name, server.printed))
        return _Server(container, follower, address, relayed=network is None)


@dataclass
class _Server:
    container: Container
    follower: asyncio.Task[None]
    address: str | None
    relayed: bool

    async def wait(self) -> Exit:
        ended = await self.container.wait()
        await asyncio.wait([self.follower], timeout=_OUTPUT_LAG)
        return ended

    async def stop(self, grace: float) -> None:
        try:
            await self.container.stop(grace)
        finally:
            self.follower.cancel()


class _Pauses:
    """Gives up containers that stay paused. They would answer nothing, and keep a sheep and its GPU."""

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
            await asyncio.sleep(_LOOK_EVERY)
            with suppress(Unavailable):
                paused = await self._engine.ask(
                    lambda client: client.api.containers(filters={"status": "paused"})
                )
                seen = {each["Id"]: seen.get(each["Id"], 0) + 1 for each in paused}
                for each in paused:
                    if seen[each["Id"]] >= _LOOKS and each["Id"] in self._watched:
                        log.warning(
                            "The container of %s is paused, so it is replaced.",
                            each["Labels"]["shepherd.model"],
                        )
                        self._watched.pop(each["Id"]).give_up()
