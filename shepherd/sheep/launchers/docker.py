"""Starts each runner in a container of its own."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from shepherd.config.settings import RegistrySettings
from shepherd.images import Engine, ImageSource
from shepherd.images.names import RUNNER_LABEL
from shepherd.jobs import Target
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.container_options import container_options
from shepherd.sheep.launchers.containers import Containers
from shepherd.sheep.launchers.foreign import follow_output
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.host_paths import HostPaths, own_network
from shepherd.sheep.launchers.launcher import Exit, LaunchSpec, Process, Server, ServerSpec
from shepherd.sheep.launchers.pauses import Pauses
from shepherd.sheep.launchers.server_container import find_address, make_network, server_options
from shepherd.sheep.launchers.users import as_node_user

_OUTPUT_LAG = 5.0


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
        self._pauses = Pauses(engine, guard)  # Not for tasks, which an operator may well want to pause.

    async def prepare(self, target: Target, report: Callable[[str], None]) -> None:
        await self.containers.image(target, report)

    async def prepare_server(self, target: Target, image: str | None, report: Callable[[str], None]) -> None:
        await self.containers.image(target, report, image)

    async def has_runner(self, target: Target) -> bool:
        return RUNNER_LABEL in ((await self.containers.image(target))["Config"].get("Labels") or {})

    async def start(self, spec: LaunchSpec) -> Process:
        image = await self.containers.image(spec.target)
        options = container_options(spec, image["Config"].get("Env") or (), {})
        if self._as_node_user is None:
            info, paths = await self._engine.ask(lambda client: (client.info(), HostPaths.discover(client)))
            self._as_node_user = as_node_user(info, os.getuid(), in_container=paths is not None)
        return self._pauses.watch(await self.containers.run(spec, image["Id"], options | self._as_node_user))

    async def serve(self, spec: LaunchSpec, server: ServerSpec) -> Server:
        image = await self.containers.image(spec.target, named=server.image)
        if (network := await self._engine.ask(own_network)) is None:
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
