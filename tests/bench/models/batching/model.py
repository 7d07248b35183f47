"""Costs what a GPU does: much for a batch, and little for each job in it."""

import time

from shepherd.runner import Model


class Batching(Model):
    max_batch = 32

    def predict_batch(self, jobs):
        data = [job.json() for job in jobs]
        time.sleep(0.010 + 0.0002 * len(jobs))
        return data
