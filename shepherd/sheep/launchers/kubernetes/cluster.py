"""The API server of the cluster that the node runs in, and the node's own pod there."""

import asyncio
import hashlib
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from shepherd.config.settings import PoolSettings
from shepherd.errors import Unavailable

logger = logging.getLogger(__name__)

Json = dict[str, Any]

NODE_LABEL = "shepherd.node"
DEADLINE = 10.0
_SWEEP_EVERY = 20.0
_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Refusal(Unavailable):
    def __init__(self, status: int, body: bytes) -> None:
        self.status, self.words = status, body[:1000].decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            self.words = json.loads(body)["message"]
        super().__init__(f"Kubernetes answers {status}: {self.words}")


class Access(NamedTuple):
    configuration: Any
    namespace: str
    pod: str


def in_cluster() -> Access:
    """This blocks: the client takes half a second to import."""
    try:
        from kubernetes_asyncio import client, config
    except ImportError:
        raise Unavailable("A kubernetes pool needs the extra: `pip install '.[kubernetes]'`.") from None
    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
        namespace = _NAMESPACE.read_text().strip()
    except (config.ConfigException, OSError) as error:
        raise Unavailable(
            f"A kubernetes pool needs its node to run in the cluster, with a service account: {error}"
        ) from None
    return Access(configuration, namespace, os.environ.get("SHEPHERD_POD") or socket.gethostname())


class Cluster:
    """It connects when it is first used. Every operation raises `Unavailable`, or its kind `Refusal`."""

    def __init__(self, access: Callable[[], Access] = in_cluster) -> None:
        self.wanted: set[str] = set()
        """The names of this node's pods. Any other with its label is swept away."""
        self._access = access
        self._client: Any = None
        self._me: Json | None = None
        self._connecting = asyncio.Lock()

    async def me(self) -> Json:
        """The node's own pod."""
        async with self._connecting:
            if self._client is None:
                configuration, *self._name = await asyncio.to_thread(self._access)
                from kubernetes_asyncio.client import ApiClient

                configuration.connection_pool_maxsize = 0  # Each pod is watched.
                self._client = ApiClient(configuration)
            self._me = self._me or await self.ask("GET", path_of(*self._name))
        return self._me

    async def owners(self, namespace: str) -> list[Json]:
        """Of a runner's pod. An owner must share its namespace, so elsewhere it is the chart's Role."""
        me = await self.me()
        if namespace == (home := me["metadata"]["namespace"]):
            return [owned_by(me)]
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles/{release_of(me)}.{home}"
        try:
            return [owned_by(await self.ask("GET", path))]
        except Refusal as refusal:
            if refusal.status not in (403, 404):
                raise
            return []

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def ask(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        async with self.open(method, path, body, DEADLINE, **query) as content:
            answer: Json = json.loads(await content.read())
        return answer

    @asynccontextmanager
    async def open(
        self, method: str, path: str, body: Json | None, deadline: float | None, **query: object
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """Only after `me`."""
        try:
            async with await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=deadline, connect=DEADLINE),
            ) as response:
                if response.status >= 300:
                    raise Refusal(response.status, await response.read())
                yield response.content
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(
                f"Kubernetes' API server cannot be used: {str(error) or 'no answer'}."
            ) from error

    async def watch(self, namespace: str, name: str) -> AsyncIterator[Json]:
        """The pod whenever it changes, through any outage, until it is gone."""
        path, only = path_of(namespace), f"metadata.name={name}"
        while True:
            with suppress(Unavailable):
                found = await self.ask("GET", path, fieldSelector=only)
                if not found["items"]:
                    return
                yield found["items"][0]
                since = {"watch": "true", "resourceVersion": found["metadata"]["resourceVersion"]}
                async with self.open("GET", path, None, 60, fieldSelector=only, **since) as lines:
                    async for line in lines:
                        if (event := json.loads(line))["type"] == "ERROR":
                            break
                        yield event["object"]
                        if event["type"] == "DELETED":
                            return
            await asyncio.sleep(0.5)

    async def delete(self, namespace: str, name: str, grace: int | None = None) -> None:
        """With a `grace` of 0 it is gone at once, whatever its machine says or does."""
        try:
            await self.ask("DELETE", path_of(namespace, name), {"gracePeriodSeconds": grace})
        except Refusal as refusal:
            if refusal.status != 404:
                raise

    async def keep_sweeping(self, pools: Callable[[], Iterable[PoolSettings]]) -> None:
        """Delete what the node left when it was killed, or could not delete in an outage."""
        namespaces: set[str | None] = set()
        while True:
            namespaces |= {pool.pods.namespace for pool in pools() if pool.pods}
            for namespace in namespaces:
                try:
                    await self.sweep(namespace)
                except Unavailable as error:
                    logger.warning("Leftover pods cannot be looked for. %s", error)
            await asyncio.sleep(_SWEEP_EVERY)

    async def sweep(self, namespace: str | None) -> None:
        me = await self.me()
        namespace = namespace or me["metadata"]["namespace"]
        found = await self.ask("GET", path_of(namespace), labelSelector=f"{NODE_LABEL}={label_of(me)}")
        for pod in (pod["metadata"] for pod in found["items"]):
            if pod["name"] not in self.wanted:
                await self.delete(namespace, pod["name"], 0 if "deletionTimestamp" in pod else None)


def path_of(namespace: str, pod: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{pod}".rstrip("/")


def owned_by(owner: Json) -> Json:
    """As its controller: `kubectl drain` refuses to evict a pod that has none."""
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    return kind | {key: owner["metadata"][key] for key in ("name", "uid")} | {"controller": True}


def release_of(node: Json) -> str:
    return str(node["metadata"].get("labels", {}).get("app.kubernetes.io/instance", ""))


def label_of(node: Json) -> str:
    """By its pod's name, which the pod that replaces it in a StatefulSet has too."""
    return hashlib.sha256("{namespace}/{name}".format(**node["metadata"]).encode()).hexdigest()[:16]
