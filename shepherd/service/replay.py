"""What a finished job has left of its run, read from storage a piece at a time."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shepherd.jobs import File, Job
from shepherd.service.jobs import Jobs
from shepherd.sheep.live import BODY, EVENTS, HEAD, MOST_AT_ONCE, PIECE, Reply
from shepherd.sheep.logs import JOB_LOG_HEAD, LONGEST_GAP, LineFinder, gap_note, read_gap

_BLOCK = 2 * PIECE
"""Each is a read of its own, so that a slow reader holds no connection to the store."""


class Replay:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def pieces(self, file: File, start: int) -> AsyncGenerator[bytes, None]:
        for offset in range(start, file.size, _BLOCK):
            block = await self._jobs.content(file, offset, _BLOCK)
            for at in range(0, len(block), PIECE):
                yield block[at : at + PIECE]

    async def reply(self, job: Job) -> tuple[Reply, File] | None:
        """An HTTP model's. The file holds its body from the reply's `start` on."""
        if (head := record(job, HEAD)) is None:
            return None
        output = next((file for file in job.outputs if file.name == "output"), None)
        body = record(job, BODY) or output or File(BODY, 0, "", None, b"")
        return Reply.restore(await self._jobs.content(head)), body

    async def emitted(self, job: Job, start: int) -> AsyncGenerator[tuple[int, list[bytes]], None]:
        """From that number on, or from the first that is kept. Each list comes with its first's number."""
        if (file := record(job, EVENTS)) is None:
            return
        first, newline, _ = (await self._jobs.content(file, 0, 32)).partition(b"\n")
        number, rest, left = int(first), b"", file.size - len(first) - len(newline)
        async with aclosing(self.pieces(file, file.size - left)) as pieces:
            async for piece in pieces:
                left -= len(piece)
                rest += piece if left else piece + b"\n"
                while b"\n" in rest:
                    *lines, rest = rest.split(b"\n", MOST_AT_ONCE)
                    if wanted := lines[max(start - number, 0) :]:
                        yield max(start, number), wanted
                    number += len(lines)

    async def log(self, file: File, start: int, tail: int | None) -> AsyncGenerator[bytes, None]:
        """What is kept of all that was written after the first `start` bytes, or its last `tail` lines."""
        if tail is not None:
            start = await self._start_of_last(file, tail)
        elif start > JOB_LOG_HEAD:
            dropped, length = read_gap(await self._jobs.content(file, JOB_LOG_HEAD, LONGEST_GAP))
            if (missed := JOB_LOG_HEAD + dropped - start) > 0:
                yield gap_note(missed)
            start = JOB_LOG_HEAD + length + max(-missed, 0)
        async with aclosing(self.pieces(file, start)) as pieces:
            async for piece in pieces:
                yield piece

    async def _start_of_last(self, file: File, lines: int) -> int:
        finder = LineFinder(lines)
        for stop in range(file.size, 0, -_BLOCK):
            start = max(stop - _BLOCK, 0)
            if (found := finder.look(await self._jobs.content(file, start, stop - start))) is not None:
                return start + found
        return 0


def record(job: Job, name: str) -> File | None:
    return next((file for file in job.records if file.name == name), None)
