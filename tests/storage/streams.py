"""Streams to write, as clients send them."""

import asyncio
import random

from shepherd.config.settings import MiB

LARGE = 17 * MiB + 3
"""More than two parts in S3."""


def noise(size):
    return random.Random(size).randbytes(size)


async def chunked(data, size=100_003):
    for at in range(0, len(data), size):
        yield data[at : at + size]


async def joined(chunks):
    return b"".join([chunk async for chunk in chunks])


class Stalled:
    """Sends its data, and then stays connected until it is released."""

    def __init__(self, data):
        self.data = data
        self.sent = asyncio.Event()
        self.release = asyncio.Event()

    async def __aiter__(self):
        yield self.data
        self.sent.set()
        await self.release.wait()
