"""Busy: the share of a sheep's time that is spent in the model, when every file travels through MinIO."""

import asyncio
import os
import struct

from tests.bench import services
from tests.bench.node import SHEEP, connect, expect, node
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import Run
from tests.bench.server import Server

JOBS, FEW_JOBS, SIZE = 200, 25, 256 * 1024
STAMPS = struct.Struct("dd")  # As in models/busy.


def measure(run: Run) -> Outcome:
    with services.minio() as minio, node("busy", storage=services.bucket(minio)) as server:
        asyncio.run(_round(server, FEW_JOBS))  # To warm up.
        rounds = [asyncio.run(_round(server, FEW_JOBS if run.quick else JOBS)) for _ in range(run.rounds)]
    ours, limit = Figure("in the model", "%", rounds), Figure("limit", "%", [100])
    return Outcome([limit, ours], [Target(ours, limit, ">=", 0.99)])


async def _round(server: Server, count: int) -> float:
    """Fill the queue while the sheep is drained, so that it never waits for the client."""
    inputs = [os.urandom(SIZE) for _ in range(count)]
    spans = []
    async with connect(server) as client:
        await client.drain(SHEEP)
        jobs = [await client.submit("busy", data) for data in inputs]
        await client.resume(SHEEP)
        await client.result(jobs[-1])  # Downloads would compete with what is being measured.
        for job, data in zip(jobs, inputs, strict=True):
            output = await client.result(job)
            expect(f"the output of job {job}", output[STAMPS.size :], data[STAMPS.size :][::-1])
            spans.append(STAMPS.unpack_from(output))
    starts, ends = zip(*spans, strict=True)
    return 100 * sum(end - start for start, end in spans) / (max(ends) - min(starts))
