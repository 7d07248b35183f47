"""This node's containers, of any kind: their images, their starts, and that none outlives the node."""

import asyncio
import re
import secrets
from collections.abc import Callable
from typing import Any

from docker import DockerClient
from docker.errors import APIError, NotFound

from shepherd.config.settings import RegistrySettings
from shepherd.errors import BrokenVersion, ShepherdError, Unavailable
from shepherd.images import Engine, ImageSource
from shepherd.images.transfer import fetch_named
from shepherd.jobs import Target
from shepherd.sheep.launchers.container import Container, Removals
from shepherd.sheep.launchers.guard import Guard
from shepherd.sheep.launchers.host_paths import HostPaths
from shepherd.sheep.launchers.launcher import LaunchSpec

NODE_LABEL, BOOT_LABEL = "shepherd.node", "shepherd.boot"

_HOPELESS = re.compile(
    "OCI runtime create failed|adding custom device|unable to find (user|group)"
    "|Cannot mkdir: .* not a directory"
)
"""Mistakes in `devices`, or in an image's user or folder, which the engine reports as its own failure."""


class Containers:
    def __init__(
        self,
        engine: Engine,
        images: ImageSource,
        node_id: str,
        guard: Guard,
        registry: RegistrySettings | None = None,
    ) -> None:
        self._registry = registry
        self.engine = engine
        self.images = images
        self._guard = guard
        self._labels = {NODE_LABEL: node_id, BOOT_LABEL: guard.boot}
        self._removals = Removals(engine, guard)
        self._swept = False
        self._host_paths: HostPaths | None = None

    async def remove_leftovers(self) -> None:
        """Remove the containers of this node's earlier boots, and no others."""
        ours = {"label": f"{NODE_LABEL}={self._labels[NODE_LABEL]}"}
        found = await self.engine.ask(lambda client: client.api.containers(all=True, filters=ours))
        async with asyncio.TaskGroup() as removing:
            for container in found:
                if container["Labels"].get(BOOT_LABEL) != self._guard.boot:
                    removing.create_task(self._removals.remove(container["Id"]))
        await self._removals.catch_up()
        self._swept = True

    async def run(self, spec: LaunchSpec, image_id: str, options: dict[str, Any]) -> Container:
        """Start any container, so that it cannot outlive the node. `options` are `containers.create`'s."""
        await (self._removals.catch_up() if self._swept else self.remove_leftovers())
        options = {**options, "labels": {**options["labels"], **self._labels}}
        options["mounts"] = await self._on_host(options.get("mounts") or [], spec)
        # Named in advance, so that it can be removed even if the engine's answer never arrives.
        name = f"shepherd-{re.sub(r'[^A-Za-z0-9_.-]', '-', spec.sheep)}-{secrets.token_hex(6)}"

        def run(client: DockerClient) -> str:
            try:
                created = client.containers.create(image_id, name=name, **options)
                created.start()
                return str(created.id)
            except APIError as error:
                raise _explain(error, spec) from error

        self._guard.hold(name)
        running = asyncio.ensure_future(self.engine.call(run))
        try:
            container_id = await asyncio.shield(running)
        except BaseException:
            await asyncio.shield(self._guard.own(self._undo(running, name)))
            raise
        self._guard.hold(container_id)  # Anyone can change its name.
        self._guard.release(name)
        return Container(container_id, self.engine, self._removals)

    def keep(self, container: Container) -> None:
        """Leave one that has ended in the engine, when the node stops too."""
        self._guard.release(container.name)

    async def _on_host(self, mounts: list[dict[str, Any]], spec: LaunchSpec) -> list[dict[str, Any]]:
        """Name the node's folders as the engine knows them. A model's own `mounts` are the host's already."""
        paths = self._host_paths = self._host_paths or await self.engine.ask(HostPaths.discover)
        if paths is None:
            return mounts
        theirs = {(str(mount.source), mount.target) for mount in spec.mounts}

        def translated(mount: dict[str, Any]) -> dict[str, Any]:
            if mount["Type"] != "bind" or (mount["Source"], mount["Target"]) in theirs:
                return mount
            return {**mount, "Source": paths.translate(mount["Source"])}

        return await asyncio.to_thread(lambda: [translated(mount) for mount in mounts])

    async def _undo(self, running: asyncio.Future[str], name: str) -> None:
        # A request cannot be called back, and a removal that overtook it would find nothing.
        await asyncio.gather(running, return_exceptions=True)
        await self._removals.remove(name)

    async def image(
        self, target: Target, report: Callable[[str], None] = lambda line: None, named: str | None = None
    ) -> dict[str, Any]:
        """Pull it if need be, and give the engine's description of it."""
        if named:
            image_id = await fetch_named(self.engine, named, self._registry, report)
        else:
            image_id = await self.images.fetch(target.model, target.digest, report)
        image = await self.engine.ask(lambda client: client.images.get(image_id).attrs)
        return {**image, "Config": image.get("Config") or {}}


def _explain(error: APIError, spec: LaunchSpec) -> ShepherdError:
    """Sort a refusal by whether waiting can help."""
    reason = str(error.explanation)
    if spec.gpus and re.search("could not select device driver|nvidia|CDI", reason):
        return BrokenVersion(
            f"Docker cannot give GPU {', '.join(spec.gpus)} to {spec.target} on {spec.sheep}: {reason}. "
            "Check that the GPU exists, and that the NVIDIA Container Toolkit is installed."
        )
    for mount in spec.mounts:
        if reason.endswith(f"does not exist: {mount.source}"):
            return BrokenVersion(
                f"{spec.target} mounts {mount.source}, which does not exist. Create it, or mend `mounts`."
            )
    lasting = error.is_client_error() or _HOPELESS.search(reason)
    if lasting and not isinstance(error, NotFound) and "no space left" not in reason:
        return BrokenVersion(
            f"Docker refuses to start {spec.target}: {reason}. Mend its image or its settings."
        )
    return Unavailable(f"Docker cannot start {spec.target} now: {reason}.")
