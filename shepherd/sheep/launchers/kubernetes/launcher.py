"""One pool's launcher. Kubernetes places its pods, and pulls their images."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from shepherd.config.settings import PodSettings
from shepherd.errors import BrokenVersion
from shepherd.images.failover import Failover
from shepherd.images.names import RUNNER_LABEL
from shepherd.images.source import ImageSource
from shepherd.jobs import Target
from shepherd.sheep.launchers.kubernetes.cluster import Cluster, Json
from shepherd.sheep.launchers.kubernetes.manifest import pod_manifest
from shepherd.sheep.launchers.kubernetes.pod import Pod, Spawn
from shepherd.sheep.launchers.launcher import LaunchSpec, ServerSpec


@dataclass(frozen=True)
class KubernetesLauncher:
    cluster: Cluster
    images: ImageSource
    spawn: Spawn
    pool: PodSettings

    async def prepare(self, target: Target, report: Callable[[str], None]) -> None:
        await self.prepare_server(target, None, report)

    async def prepare_server(self, target: Target, image: str | None, report: Callable[[str], None]) -> None:
        await self.cluster.me()
        if image is None:
            await self._image(target)

    async def has_runner(self, target: Target) -> bool:
        _, config = await self._image(target)
        return RUNNER_LABEL in (config.get("Labels") or {})

    async def start(self, spec: LaunchSpec) -> Pod:
        return await self._run(spec, None)

    async def serve(self, spec: LaunchSpec, server: ServerSpec) -> Pod:
        return await self._run(spec, server)

    async def _run(self, spec: LaunchSpec, server: ServerSpec | None) -> Pod:
        if server and server.image:
            image, env = server.image, None
        else:
            image, config = await self._image(spec.target)
            env = config.get("Env") or ()
        # The pod holds only the token's hash, so whoever may read pods still cannot join its link.
        token, node = secrets.token_bytes(32), await self.cluster.me()
        manifest = pod_manifest(node, self.pool, spec, server, image, env, hashlib.sha256(token).hexdigest())
        manifest["metadata"]["ownerReferences"] = await self.cluster.owners(manifest["metadata"]["namespace"])
        pod = Pod(self.cluster, manifest, token, server, self.spawn)
        await pod.create()
        return pod

    async def _image(self, target: Target) -> tuple[str, Json]:
        if not isinstance(self.images, Failover):
            raise BrokenVersion(f"A pod can get {target} only from a registry. Set `registry`, and push it.")
        return await self.images.describe(target.model, target.digest)
