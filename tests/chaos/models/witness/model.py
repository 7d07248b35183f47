"""A model whose outputs say which input, version and run made them. It notes every run in a journal."""

import hashlib
import json
import os
import time
from pathlib import Path

from shepherd.runner import BadInput, Model

FOLDER = Path(__file__).parent


class Witness(Model):
    max_batch = int(os.environ.get("MAX_BATCH", "1"))

    def load(self):
        self.journal = os.open(self.cache / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def predict_batch(self, jobs):
        return [self.testify(job) for job in jobs]

    def testify(self, job):
        nonce, params = os.urandom(8).hex(), job.params
        os.write(self.journal, f"{job.id} {nonce}\n".encode())
        if "seconds" in params:
            time.sleep(params["seconds"])  # Deaf to a cancel, so that its answer comes late.
        act = params.get("act")
        if act == "crash" or (act == "crash_once" and job.attempt == 1):
            os._exit(3)
        if act == "reject":
            return BadInput("told to reject")
        if act == "fail":
            return ValueError("told to fail")
        for name, size in params.get("files", {}).items():
            path = job.outputs / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(f"{nonce} {name}\n".encode().ljust(size, nonce[0].encode()))
        statement = {
            "job": job.id,
            "target": f"{FOLDER.parent.name}:{FOLDER.name}",
            "input": hashlib.sha256(job.bytes()).hexdigest(),
            "attempt": job.attempt,
            "nonce": nonce,
        }
        return json.dumps(statement).encode().ljust(params.get("size", 0))
