"""A fresh Shepherd node that serves one of the models in `models/`, and a client that accepts no surprise."""

import json
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiohttp

from tests.bench.run import SOURCES, BenchError, scratch
from tests.bench.server import Server, serving

PATIENCE = 120
"""Seconds. No request of any workload should take nearly as long."""
SHEEP = "cpu-0"
"""The one sheep of the default pool."""


@contextmanager
def node(model: str, versions: int = 1, **config: Any) -> Iterator[Server]:
    with scratch() as folder:
        furnish(folder, model, versions, **config)
        with started(folder) as server:
            yield server


def furnish(folder: Path, model: str, versions: int = 1, **config: Any) -> None:
    """Versions are named from 1. Whatever `config` leaves out has Shepherd's default."""
    for version in range(1, versions + 1):
        shutil.copytree(SOURCES / "models" / model, folder / "models" / model / str(version))
    (folder / "shepherd.yaml").write_text(json.dumps(config))


def started(folder: Path) -> AbstractContextManager[Server]:
    command = [sys.executable, "-m", "shepherd", "serve", "-c", folder / "shepherd.yaml"]
    return serving("Shepherd", command, folder, ready="/readyz")


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def predict(self, model: str, body: bytes) -> bytes:
        return await self._call("POST", "/v1/predict", body=body, model=model)

    async def submit(self, model: str, body: bytes, **query: str) -> str:
        reply = await self._call("POST", "/v1/jobs", body=body, status=202, model=model, **query)
        return json.loads(reply)["id"]

    async def submit_group(self, model: str, items: int) -> str:
        body = b'{"input": "item"}\n' * items
        return json.loads(await self._call("POST", "/v1/groups", body=body, status=202, model=model))["id"]

    async def cancel_group(self, group: str) -> None:
        await self._call("POST", f"/v1/groups/{group}/cancel")

    async def cancel_all(self, model: str) -> None:
        await self._call("POST", "/v1/cancellations", body=json.dumps({"model": model}).encode())

    async def outputs(self, group: str) -> list[Any]:
        lines = await self._call("GET", f"/v1/groups/{group}/results", state="done")
        return [json.loads(line)["output"] for line in lines.splitlines()]

    async def result(self, job: str) -> bytes:
        return await self._call("GET", f"/v1/jobs/{job}/result", wait=PATIENCE)

    async def drain(self, sheep: str) -> None:
        await self._call("POST", f"/v1/sheep/{sheep}/drain")

    async def resume(self, sheep: str) -> None:
        await self._call("POST", f"/v1/sheep/{sheep}/resume")

    async def loads(self) -> int:
        return sum(sheep["loads"] for sheep in json.loads(await self._call("GET", "/v1/sheep"))["sheep"])

    async def jobs(self, **query: str | int) -> list[dict[str, Any]]:
        return json.loads(await self._call("GET", "/v1/jobs", **query))["jobs"]

    async def count_done(self) -> int:
        count, position = 0, {}
        while True:
            page = json.loads(await self._call("GET", "/v1/jobs", state="done", limit=1000, **position))
            count += len(page["jobs"])
            if not page["next"]:
                return count
            position = {"cursor": page["next"]}

    async def _call(
        self, method: str, path: str, body: bytes | None = None, status: int = 200, **query: str | int
    ) -> bytes:
        try:
            async with self._session.request(method, path, params=query, data=body) as reply:
                content = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BenchError(f"Shepherd did not answer {method} {path}: {error!r}") from None
        if reply.status != status:
            raise BenchError(f"Shepherd answered {method} {path} with {reply.status}: {content[:1000]!r}")
        return content


@asynccontextmanager
async def connect(server: Server, token: str | None = None) -> AsyncIterator[Client]:
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=PATIENCE + 10)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession(
        server.url, connector=connector, timeout=timeout, headers=headers
    ) as session:
        yield Client(session)


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise BenchError(f"Shepherd gave {got!r:.200} as {what}, in place of {wanted!r:.200}.")
