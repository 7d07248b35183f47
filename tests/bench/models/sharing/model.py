"""Takes 50 ms, or as long as its params say, and tells when it began and ended."""

import time

from shepherd.runner import Model


class Sharing(Model):
    def predict(self, job):
        start = time.monotonic()
        time.sleep(job.params.get("seconds", 0.05))
        return {"input": job.text(), "start": start, "end": time.monotonic()}
