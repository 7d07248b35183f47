"""GPU: two versions of a real model, all-MiniLM-L6-v2, take turns on the first GPU. It has no targets."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from functools import partial

import pynvml

from shepherd.sheep.layout import discover_gpus
from tests.bench.environments import python_with
from tests.bench.node import Client, connect, furnish, node, started
from tests.bench.outcome import Figure, Outcome
from tests.bench.real_model import check_vector, sentences
from tests.bench.run import Run, scratch
from tests.bench.server import Server
from tests.examples.embedding import embed_directly

JOBS, FEW_JOBS, SENTENCES = 200, 5, 64


def measure(run: Run) -> Outcome:
    if not (gpus := discover_gpus()):
        return Outcome(skipped="This machine has no NVIDIA GPU.")
    [packages] = python_with(("onnxruntime-gpu[cuda,cudnn]",)).parents[1].glob("lib/*/site-packages")
    return on_device(run, {"gpus": [gpus[0].index]}, str(packages), partial(_used_mib, gpus[0].index))


def on_device(run: Run, where: dict, packages: str, used_mib: Callable[[], float]) -> Outcome:
    """`where` goes into the pool's section. With no `packages`, the model runs on the CPU."""
    texts = sentences(SENTENCES)
    work = _Work(json.dumps(texts).encode(), embed_directly(texts[:1])[0])

    def config(parked: int) -> dict:
        pool = {"type": "bare", "parked": parked, **where}
        return {"pools": {"gpu": pool}, "models": {"gpu": {"env": {"GPU_PACKAGES": packages}}}}

    with node("gpu", 2, **config(parked=1)) as server:
        figures = asyncio.run(_alternate(run, server, work))
    with scratch() as folder:
        furnish(folder, "noop")
        furnish(folder, "gpu", **config(parked=0))
        with started(folder) as server:
            return Outcome(figures + asyncio.run(_evict(server, work, used_mib)))


class _Work:
    def __init__(self, body: bytes, first_vector: Sequence[float]) -> None:
        self.body, self._first_vector = body, first_vector

    async def time(self, client: Client, version: int) -> float:
        start = time.perf_counter()
        answer = await client.predict(f"gpu:{version}", self.body)
        elapsed = time.perf_counter() - start
        self.span(answer)
        return 1000 * elapsed

    def span(self, answer: bytes) -> tuple[float, float]:
        """Check the answer, and say when the model began and ended."""
        fields = json.loads(answer)
        check_vector("Shepherd", fields["first"], self._first_vector)
        return fields["start"], fields["end"]


async def _alternate(run: Run, server: Server, work: _Work) -> list[Figure]:
    async with connect(server) as client:
        colds = [await work.time(client, version) for version in (1, 2)]
        wakes = [await work.time(client, version) for _ in range(run.rounds) for version in (1, 2)]
        awake = [await work.time(client, 2) for _ in range(run.rounds)]
        await client.drain("gpu-0")
        jobs = [await client.submit("gpu:2", work.body) for _ in range(FEW_JOBS if run.quick else JOBS)]
        await client.resume("gpu-0")
        await client.result(jobs[-1])
        starts, ends = zip(*[work.span(await client.result(job)) for job in jobs], strict=True)
    return [
        Figure("job with a cold start", "ms", colds),
        Figure("job with a wake", "ms", wakes),
        Figure("job while awake", "ms", awake),
        Figure("in the model", "%", [100 * (sum(ends) - sum(starts)) / (max(ends) - min(starts))]),
    ]


async def _evict(server: Server, work: _Work, used_mib: Callable[[], float]) -> list[Figure]:
    async with connect(server) as client:
        before = used_mib()
        await work.time(client, 1)
        loaded = used_mib() - before
        await client.predict("noop", b"[]")  # It takes the sheep, and never touches the GPU.
        evicted = used_mib() - before
    return [Figure("GPU memory, loaded", "MiB", [loaded]), Figure("GPU memory, evicted", "MiB", [evicted])]


def _used_mib(index: int) -> float:
    pynvml.nvmlInit()
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index)).used / 2**20
    finally:
        pynvml.nvmlShutdown()
