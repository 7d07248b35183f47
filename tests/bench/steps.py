"""Steps: how many of its own functions the node calls for one warm no-op job, and in how many files."""

import asyncio
import sys
import threading
from collections import Counter
from pathlib import Path

import uvloop

import shepherd
from shepherd.config import load_settings
from shepherd.node import open_node
from tests.bench.node import furnish
from tests.bench.outcome import Figure, Outcome
from tests.bench.run import Run, scratch

JOBS = 300
REQUEST = b"POST /v1/predict?model=noop HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\n\r\n[1]"
PACKAGE = str(Path(shepherd.__file__).parent)


def measure(run: Run) -> Outcome:
    with scratch() as folder:
        furnish(folder, "noop", listen="127.0.0.1:0")
        calls = uvloop.run(_count(folder / "shepherd.yaml"))
    each = {function: count for function, total in calls.items() if (count := round(total / JOBS))}
    files = {file for file, _ in each}
    return Outcome(
        [Figure("calls", "a job", [sum(each.values())]), Figure("files", "a job", [len(files)])], []
    )


async def _count(config: Path) -> Counter[tuple[str, str]]:
    """A coroutine counts each time that it is resumed."""
    calls, settings = Counter[tuple[str, str]](), load_settings(config)

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            calls[frame.f_code.co_filename, frame.f_code.co_qualname] += 1

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        async with open_node(settings, lambda: settings) as node:
            reader, writer = await asyncio.open_connection(*node.url.removeprefix("http://").split(":"))
            for _warm_up_and_then_count in range(2):
                calls.clear()
                for _ in range(JOBS):
                    writer.write(REQUEST)
                    await reader.readuntil(b"[1]")
            writer.close()
            return calls.copy()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
