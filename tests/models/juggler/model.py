"""Has `IN_FLIGHT` jobs in flight (default 8): as tasks, or as threads with `THREADS=1`.

A job's parameters say what it does, in this order:

    say      Print this.
    gate     Wait for this file in the cache.
    seconds  Wait this long.
    pieces   Yield these, each `pause` seconds after the last. A piece "gate..." is waited for instead.
    do       "fail", "reject", or "crash"; an input that starts with "crash" crashes too.

With `deaf` it waits on through a cancel. Without `pieces` the result is a report. The cache's file `events`
gets a line for each load, and for each job's start and end.
"""

import asyncio
import os
import time

from shepherd.runner import BadInput, Model


class Juggler(Model):
    max_in_flight = int(os.environ.get("IN_FLIGHT", "8"))

    def load(self):
        self.identity = os.urandom(6).hex()
        self.running = set()
        self.record("load")

    if os.environ.get("THREADS"):

        def predict(self, job):
            steps = self.steps(job)
            return self.stream(job, steps) if "pieces" in job.params else list(self.stream(job, steps))[-1]

        def stream(self, job, steps):
            try:
                for step in steps:
                    if not isinstance(step, float):
                        yield step
                    elif job.cancelled and not job.params.get("deaf"):
                        raise InterruptedError
                    else:
                        time.sleep(min(step, 0.005))
            finally:
                steps.close()

    else:

        async def predict(self, job):
            stream = self.stream(job, self.steps(job))
            return stream if "pieces" in job.params else [step async for step in stream][-1]

        async def stream(self, job, steps):
            try:
                for step in steps:
                    if not isinstance(step, float):
                        yield step
                        continue
                    try:
                        await asyncio.sleep(step)
                    except asyncio.CancelledError:
                        if not job.params.get("deaf"):
                            raise
            finally:
                steps.close()

    def steps(self, job):
        """Seconds to wait, as floats, and values to give."""
        self.running.add(job.id)
        company = sorted(self.running)
        self.record(f"start {job.id}")
        try:
            if "say" in job.params:
                print(job.params["say"])
            if "gate" in job.params:
                yield from self.wait_for(job.params["gate"])
            yield from self.wait(job.params.get("seconds", 0))
            for piece in job.params.get("pieces", ()):
                yield from self.wait(job.params.get("pause", 0))
                yield from self.wait_for(piece) if str(piece).startswith("gate") else [piece]
            self.misbehave(job)
            if "pieces" not in job.params:
                yield {"runner": self.identity, "attempt": job.attempt, "running": company}
        finally:
            self.running.discard(job.id)
            self.record(f"{'cancelled' if job.cancelled else 'end'} {job.id}")

    def wait(self, seconds):
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            yield left

    def wait_for(self, gate):
        while not (self.cache / gate).exists():
            yield 0.005

    def misbehave(self, job):
        do = job.params.get("do")
        try:
            marked = job.bytes().startswith(b"crash")
        except BadInput:
            marked = False
        if do == "crash" or marked:
            os._exit(3)
        if do == "fail":
            raise ValueError("no good")
        if do == "reject":
            raise BadInput("that is no good")

    def record(self, event):
        with (self.cache / "events").open("a") as events:
            events.write(f"{event}\n")
