"""A model whose outputs say which input, version and run made them. It notes every run in a journal.

The file `target` names its version, and so whether it batches, or streams with several jobs in flight.
"""

import asyncio
import hashlib
import json
import os
import time
from pathlib import Path

from shepherd.runner import BadInput, Model

TARGET = Path(__file__).with_name("target").read_text()
PIECES = 4


def in_pieces(statement):
    size = -(-len(statement) // PIECES)
    return [statement[start : start + size] for start in range(0, len(statement), size)]


class Witness(Model):
    def load(self):
        self.journal = os.open(self.cache / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    if TARGET == "chatter:1":
        max_in_flight = 8

        async def predict(self, job):
            nonce = self.begin(job)
            for piece in in_pieces(self.statement(job, nonce)):
                yield piece
                await asyncio.sleep(job.params.get("seconds", 0.004) / PIECES)
            self.finish(job, nonce)

    elif TARGET == "chatter:2":
        max_in_flight = 4

        def predict(self, job):
            nonce = self.begin(job)
            for piece in in_pieces(self.statement(job, nonce)):
                yield piece
                time.sleep(job.params.get("seconds", 0.004) / PIECES)
            self.finish(job, nonce)

    else:
        max_batch = 8 if TARGET == "choir:1" else 1

        def predict_batch(self, jobs):
            return [self.testify(job) for job in jobs]

    def testify(self, job):
        nonce = self.begin(job)
        if seconds := job.params.get("seconds", 0.5 if TARGET == "laggard:2" else 0):
            time.sleep(seconds)  # Deaf to a cancel, so that its answer comes late.
        try:
            self.finish(job, nonce)
        except (BadInput, ValueError) as error:
            return error
        statement = self.statement(job, nonce)
        return statement if job.params.get("text") else statement.encode()

    def begin(self, job):
        nonce = os.urandom(8).hex()
        os.write(self.journal, f"{job.id} {nonce}\n".encode())
        if job.params.get("say"):
            print(f"began {job.id} {nonce}")
        return nonce

    def finish(self, job, nonce):
        act = job.params.get("act")
        if act == "crash" or (act == "crash_once" and job.attempt == 1):
            os._exit(3)
        if act == "reject":
            raise BadInput("told to reject")
        if act == "fail":
            raise ValueError("told to fail")
        for name, size in job.params.get("files", {}).items():
            path = job.outputs / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(f"{nonce} {name}\n".encode().ljust(size, nonce[0].encode()))
        if job.params.get("say"):
            print(f"ended {job.id} {nonce}")

    def statement(self, job, nonce):
        statement = {
            "job": job.id,
            "target": TARGET,
            "input": hashlib.sha256(job.bytes()).hexdigest(),
            "attempt": job.attempt,
            "nonce": nonce,
        }
        return json.dumps(statement).ljust(job.params.get("size", 0))
