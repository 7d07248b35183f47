"""A classic runner in a container, which runs as its image's user: in old images, root."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.types import Mount

from shepherd.config.settings import ClassicSheep, KiB
from shepherd.errors import BrokenVersion, Unavailable
from shepherd.sheep.launchers import Containers, LaunchSpec, Process
from shepherd.sheep.launchers.container import Container
from shepherd.sheep.launchers.container_options import bind, common_options, gpu_requests, write_secrets
from shepherd.sheep.launchers.container_output import follow_output
from shepherd.sheep.launchers.host_paths import own_network
from shepherd.sheep.launchers.launcher import LOOPBACK
from shepherd.sheep.launchers.server_container import find_address
from shepherd.sheep.retry import retrying
from shepherd.sheep.runners.classic.runner import ClassicRunner
from shepherd.sheep.runners.ownership import clear_leftovers, copy_small_outputs, hand_back
from shepherd.sheep.runners.runner import TO_TERMINATE, Outlets, Recipe

logger = logging.getLogger(__name__)

ROOT = "/run/shepherd/jobs"
PORT = 9999
_PORT_TAKEN = re.compile("port is already allocated|address already in use")
_LAG, _LONGEST_LAG = 0.01, 1.0


class ClassicContainer(ClassicRunner):
    secrets_are_files = True
    _container: Container | None = None
    _last_output = b""

    def __init__(self, containers: Containers, sheep: ClassicSheep, recipe: Recipe, outlets: Outlets) -> None:
        super().__init__(sheep, recipe, outlets)
        self._containers = containers

    async def _begin(self, spec: LaunchSpec) -> Process:
        containers = self._containers
        self._engine, self._keep = containers.engine, self._sheep.keep_containers
        image_id = (await containers.image(spec.target))["Id"]
        await clear_leftovers(containers, spec, image_id)
        self._hand_back = partial(hand_back, containers, spec, image_id, self._root)
        secrets = await asyncio.to_thread(write_secrets, self._secrets, spec.link / "secrets")
        info = await self._engine.ask(lambda client: client.info()) if spec.gpus else {}
        mounts = [bind(self._root, ROOT), *secrets]
        port, self._network = self._sheep.port, await self._engine.ask(own_network)
        options = classic_options(spec, port, self._network, mounts, list(info.get("Runtimes") or ()))
        try:
            self._container = container = await containers.run(spec, image_id, options)
        except (BrokenVersion, Unavailable) as error:
            if port and _PORT_TAKEN.search(str(error)):
                raise await self._port_taken(spec.sheep, port) from error
            raise
        self._heard = asyncio.Event()
        self._follower = self._tasks.create_task(follow_output(self._engine, container.name, self._hear))
        return container

    async def _address(self) -> str | None:
        assert self._container is not None
        return await self._engine.ask(partial(find_address, self._container.name, PORT, self._network))

    def _root_inside(self) -> str:
        return ROOT

    async def _catch_up(self) -> None:
        """Its output comes by way of the engine, and so behind its answer."""
        assert self._container is not None
        name = self._container.name
        await asyncio.sleep(_LAG)
        with suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_LONGEST_LAG):
                last_line = await self._engine.ask(lambda client: client.api.logs(name, tail=1))
                while last_line not in self._last_output:
                    self._heard.clear()
                    await self._heard.wait()

    async def _reclaim(self, job: Path) -> None:
        await asyncio.to_thread(copy_small_outputs, job)
        await retrying(self._hand_back)

    async def _finish(self) -> None:
        if (container := self._container) is None:
            return
        kept = False
        try:
            kept = self._keep and await container.halt(TO_TERMINATE) is not None
        finally:
            self._follower.cancel()
            if kept:
                self._containers.keep(container)
            else:
                await container.stop(TO_TERMINATE)
        try:
            await self._hand_back()
        except Unavailable as error:
            logger.warning("%s may stay until the node's next start: %s", self._root, error)

    def _hear(self, data: bytes) -> None:
        self._transcript.write(data)
        self._last_output = self._last_output[-32 * KiB :] + data
        self._heard.set()

    async def _port_taken(self, sheep: str, port: int) -> BrokenVersion:
        names = [
            container["Names"][0].lstrip("/")
            for container in await self._engine.ask(lambda client: client.api.containers())
            if any(binding.get("PublicPort") == port for binding in container.get("Ports") or ())
        ]
        holder = f"the container {names[0]}" if names else "another program"
        return BrokenVersion(
            f"Sheep {sheep} cannot have port {port}: {holder} has it. "
            "Stop that, or give the sheep another `port`."
        )


def classic_options(
    spec: LaunchSpec, port: int | None, network: str | None, mounts: Sequence[Mount], runtimes: Sequence[str]
) -> dict[str, Any]:
    runtime = "nvidia" if spec.gpus and "nvidia" in runtimes else None
    # Asking for a GPU that the driver does not show would keep a config from being tried elsewhere.
    shown = [gpu for gpu in spec.gpus if not gpu.isdigit()]
    options = common_options(spec, mounts, spec.env)
    options["environment"]["NVIDIA_VISIBLE_DEVICES"] = ",".join(spec.gpus)  # Old runners would count `void`.
    return options | {
        "ports": {f"{PORT}/tcp": (LOOPBACK, port)},
        "network_mode": network,
        "runtime": runtime,
        "device_requests": None if runtime else gpu_requests(shown),
    }
