"""A runner's pod, from its creation until it is gone, as a `Process`."""

import asyncio
import base64
import math
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shepherd.errors import BrokenVersion, Unavailable
from shepherd.sheep.launchers.kubernetes import status
from shepherd.sheep.launchers.kubernetes.cluster import DEADLINE, Cluster, Json, Refusal, owned_by, path_of
from shepherd.sheep.launchers.kubernetes.link import AgentLink
from shepherd.sheep.launchers.kubernetes.manifest import RUNNER, agent_port
from shepherd.sheep.launchers.launcher import KEPT_OUTPUT, Exit, Pending, Remote, ServerSpec
from shepherd.sheep.wire import Kind

_LONGEST_GRACE = 5
"""A kubelet does not shorten one that has begun."""
_TO_GO, _OUTPUT_LAG, _QUOTA_PAUSE = 30.0, 5.0, 2.0

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Pod(Remote):
    address: str | None = None
    relayed = False

    def __init__(
        self, cluster: Cluster, manifest: Json, token: bytes, server: ServerSpec | None, spawn: Spawn
    ) -> None:
        super().__init__()
        self._cluster = cluster
        self._manifest = manifest
        self._name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
        self._token = token
        self._server = server
        self._spawn = spawn
        self._link: AgentLink | None = None
        self._exit = asyncio.Future[Exit]()
        self._started = asyncio.Event()
        self._chores: dict[str, asyncio.Task[None]] = {}
        self._removal: asyncio.Task[None] | None = None

    async def create(self) -> None:
        self._cluster.wanted.add(self._name[1])
        try:
            self._chores["life"] = self._spawn(self._live(await self._post()))
        except BaseException:
            self._cluster.wanted.discard(self._name[1])  # If it came to be after all, it is swept away.
            raise

    async def started(self) -> None:
        await self._started.wait()

    async def wait(self) -> Exit:
        return await asyncio.shield(self._exit)

    async def stop(self, grace: float) -> None:
        self._removal = self._removal or self._spawn(self._remove(grace))
        await asyncio.shield(self._removal)

    def send(self, message: bytes) -> None:
        if self._link:
            self._link.send(Kind.MESSAGE, message)

    def drop(self, folder: Path) -> None:
        if self._link and not self._server:
            self._link.send(Kind.DROP, folder.name.encode())

    async def put(self, folder: Path) -> None:
        if self._link and not self._server:  # A server's files travel in its requests.
            await self._while_linked(self._link.put(folder))

    async def take(self, folder: Path, most: int) -> None:
        if self._link and not self._server:
            await self._while_linked(self._link.take(folder, most))

    async def _while_linked(self, work: Coroutine[Any, Any, None]) -> None:
        transfer = asyncio.create_task(work)
        try:
            await asyncio.wait([transfer, self._chores["link"]], return_when=asyncio.FIRST_COMPLETED)
            if not transfer.done():
                raise Unavailable("Its pod was lost while the job's files were on their way.")
            transfer.result()
        finally:
            transfer.cancel()

    async def _post(self) -> bool:
        """Say whether it exists now. A quota that is used up is waited out, as a full cluster is."""
        namespace, name = self._name
        try:
            pod = await self._cluster.ask(
                "POST", path_of(namespace), self._manifest, fieldValidation="Strict"
            )
        except Refusal as refusal:
            if "exceeded quota" in refusal.words:
                self._tell(Pending(refusal.words, unplaced=True))
                return False
            if refusal.status in (400, 422) or "violates PodSecurity" in refusal.words:
                raise BrokenVersion(f"Kubernetes refuses its pod: {refusal.words}") from refusal
            raise
        if self._server and self._server.secrets:
            data = {key: base64.b64encode(value).decode() for key, value in self._server.secrets.items()}
            secret = {"metadata": {"name": name, "ownerReferences": [owned_by(pod)]}, "data": data}
            await self._cluster.ask("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
        return True

    async def _live(self, exists: bool) -> None:
        try:
            while not exists and self._removal is None:
                await asyncio.sleep(_QUOTA_PAUSE)
                exists = self._removal is None and await self._post()
        except (BrokenVersion, Unavailable) as error:
            self._end(status.lost(str(error)))
        if exists:
            async for pod in self._cluster.watch(*self._name):
                self._saw(pod)
        self._end(status.lost("Its pod was deleted."))

    def _saw(self, pod: Json) -> None:
        if self._exit.done():
            return
        if self._removal is not None:
            if ended := status.exit_of(pod):
                self._end(ended)
        elif ended := status.disruption(pod) or status.failure_to_start(pod):
            self._end(ended)
        elif self._link is None and (pending := status.pending(pod)):
            self._tell(pending)
        else:
            self._link = self._link or self._connect(pod)
            if (ended := status.exit_of(pod)) and "exit" not in self._chores:
                self._chores["exit"] = self._spawn(self._conclude(self._link, ended))

    def _connect(self, pod: Json) -> AgentLink:
        host = pod["status"]["podIP"]
        link = AgentLink(host, agent_port(self._server), pod["metadata"]["uid"], self._token)
        self._chores["link"] = self._spawn(self._keep(link))
        if self._server:
            self.address = f"[{host}]:{self._server.port}" if ":" in host else f"{host}:{self._server.port}"
            self._chores["output"] = self._spawn(self._follow(self._server.printed))
        self._tell(None)
        return link

    async def _keep(self, link: AgentLink) -> None:
        def changed() -> None:
            self.out_of_touch = link.out_of_touch and not self._exit.done()
            self.changed()

        try:
            await link.keep(self.printed, self.received, changed)
        except Unavailable as error:
            if self._removal is None:
                self._end(status.lost(str(error)))

    async def _conclude(self, link: AgentLink, ended: Exit) -> None:
        """The exit is the runner's own only if the agent is still there to pass on its last words."""
        await link.flush()
        if self._server:
            await asyncio.wait([self._chores["output"]], timeout=_OUTPUT_LAG)
        else:
            with suppress(Unavailable):
                async with self._output(DEADLINE, tailLines=200) as content:
                    output = (await content.read())[-KEPT_OUTPUT:].decode(errors="ignore")
                ended = replace(ended, output=output)
        self._end(ended)

    async def _follow(self, printed: Callable[[bytes], None]) -> None:
        since: dict[str, int] = {}
        heard_at = None
        while True:
            with suppress(Unavailable):
                async with self._output(None, follow="true", **since) as content:
                    async for data in content.iter_any():
                        printed(data)
                        heard_at = time.monotonic()
                if "exit" in self._chores:
                    return
            await asyncio.sleep(1)
            if heard_at is not None:
                since = {"sinceSeconds": max(math.floor(time.monotonic() - heard_at), 1)}

    def _output(self, deadline: float | None, **query: object) -> Any:
        return self._cluster.open(
            "GET", f"{path_of(*self._name)}/log", None, deadline, container=RUNNER, **query
        )

    async def _remove(self, grace: float) -> None:
        """Its GPU is free only when it is gone. In an outage, the end of its link ends the runner."""
        seconds = min(max(math.ceil(grace), 1), _LONGEST_GRACE)
        patience = seconds + (0 if self._link and self._link.is_silent else _TO_GO)
        try:
            with suppress(Unavailable):
                await self._cluster.delete(*self._name, seconds)
                if (await asyncio.wait([self._chores["life"]], timeout=patience))[1]:
                    await self._cluster.delete(*self._name, 0)
        finally:
            for chore in self._chores.values():
                chore.cancel()
            self._cluster.wanted.discard(self._name[1])
            self._end(Exit(signal=signal.SIGKILL))

    def _tell(self, pending: Pending | None) -> None:
        self.pending = pending
        if pending is None:
            self._started.set()
        self.changed()

    def _end(self, ended: Exit) -> None:
        if not self._exit.done():
            self._exit.set_result(ended)
            self.out_of_touch = False
            self._tell(None)
