"""First token and Streams: what the gateway adds to a server's stream, against calling the server itself."""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp

from tests.bench.node import PATIENCE, started
from tests.bench.outcome import Figure, Outcome, Target
from tests.bench.run import SOURCES, BenchError, Run, scratch
from tests.bench.server import Server, serving

STREAMS, PAUSE = 64, 0.01
_SERVER = [sys.executable, str(SOURCES / "servers/streaming.py")]


class Timing(NamedTuple):
    first: float
    """Seconds from the request to its first chunk."""
    delays: list[float]
    """For each chunk, from its sending to its arrival."""


def first_token(run: Run) -> Outcome:
    async def one_caller(server: Server, session: aiohttp.ClientSession) -> tuple[float, ...]:
        timings = [await _stream(server, session, 2) for _ in range(30 if run.quick else 200)]
        return (1000 * statistics.median(timing.first for timing in timings),)

    (ours,), (direct,) = _race(run, one_caller)
    figures = [Figure("Shepherd", "ms", ours), Figure("direct", "ms", direct)]
    limit = Figure("direct and 2 ms", "ms", [sample + 2 for sample in direct])
    return Outcome(figures, [Target(figures[0], limit, "<=", 1)])


def streams(run: Run) -> Outcome:
    chunks = 200 if run.quick else 1000

    async def many_callers(server: Server, session: aiohttp.ClientSession) -> tuple[float, ...]:
        async def caller(number: int) -> Timing:
            await asyncio.sleep(PAUSE * number / STREAMS)  # Real streams do not speak in step.
            return await _stream(server, session, chunks)

        began, spent = time.monotonic(), sum(server.process.cpu_times()[:2])
        delays = [
            delay for each in await asyncio.gather(*map(caller, range(STREAMS))) for delay in each.delays
        ]
        seconds, spent = time.monotonic() - began, sum(server.process.cpu_times()[:2]) - spent
        return (
            len(delays) / seconds,
            1000 * statistics.quantiles(delays, n=100)[-1],
            1e6 * spent / len(delays),
        )

    ours, direct = _race(run, many_callers)
    rates = [Figure("Shepherd", "chunks/s", ours[0]), Figure("direct", "chunks/s", direct[0])]
    delays = [Figure("Shepherd, p99 delay", "ms", ours[1]), Figure("direct, p99 delay", "ms", direct[1])]
    limit = Figure("direct and 10 ms", "ms", [sample + 10 for sample in direct[1]])
    return Outcome(
        [*rates, *delays, Figure("the node's CPU for a chunk", "µs", ours[2])],
        [Target(*rates, ">=", 0.98), Target(delays[0], limit, "<=", 1)],
    )


def _race(
    run: Run, measure: Callable[[Server, aiohttp.ClientSession], Awaitable[tuple[float, ...]]]
) -> list[list[tuple[float, ...]]]:
    """For Shepherd and then for the server by itself: the samples of each figure."""

    async def warm_and_measure(server: Server) -> tuple[float, ...]:
        async with aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout(PATIENCE)) as session:
            await asyncio.gather(*(_stream(server, session, 2) for _ in range(STREAMS)))
            return await measure(server, session)

    with _contestants() as order:
        samples: dict[Server, list[tuple[float, ...]]] = {server: [] for server in order}
        for _ in run.each_round(order):
            for server in order:
                samples[server].append(asyncio.run(warm_and_measure(server)))
    return [list(zip(*rounds, strict=True)) for rounds in samples.values()]


@contextmanager
def _contestants() -> Iterator[list[Server]]:
    entry = {"mode": "http", "command": [*_SERVER, "--port", "{port}"], "paths": ["/v1/*"]}
    with scratch() as folder, scratch() as other:
        config = {"models": {"streaming:1": {**entry, "max_in_flight": STREAMS}}}
        (folder / "shepherd.yaml").write_text(json.dumps(config))
        with started(folder) as node, serving("The server", _SERVER, other, ready="/") as direct:
            yield [node, direct]


async def _stream(server: Server, session: aiohttp.ClientSession, chunks: int) -> Timing:
    request = {"model": "streaming:1", "stream": True, "messages": [], "chunks": chunks, "pause": PAUSE}
    arrivals, began = [], time.monotonic()
    async with session.post("/v1/chat/completions", json=request) as reply:
        async for piece in reply.content.iter_any():
            arrivals.append((time.monotonic(), piece))
    rest, numbers, delays = b"", [], []
    for arrived, piece in arrivals:
        *events, rest = (rest + piece).split(b"\n\n")
        for event in events:
            number, _, sent = event.partition(b'"number":')[2].partition(b',"sent":')
            numbers.append(int(number) if sent else event)
            delays += [arrived - float(sent[:-1])] if sent else []
    if (reply.status, numbers, rest) != (200, [*range(chunks), b"data: [DONE]"], b""):
        raise BenchError(f"{server.name} answered {reply.status}, with {numbers[-3:]} and {rest[:500]!r}.")
    return Timing(arrivals[0][0] - began, delays)
