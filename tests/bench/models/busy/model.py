"""Reverses its input in 20 ms. The output's first bytes are replaced by the times of its start and end."""

import struct
import time

from shepherd.runner import Model

STAMPS = struct.Struct("dd")


class Busy(Model):
    def predict(self, job):
        start = time.monotonic()
        data = job.bytes()[STAMPS.size :][::-1]
        time.sleep(max(0, start + 0.02 - time.monotonic()))
        return STAMPS.pack(start, time.monotonic()) + data
