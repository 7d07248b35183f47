"""Slow to load and free to wake, so that all the time a swap back takes is Shepherd's."""

import time
from pathlib import Path

from shepherd.runner import Model

VERSION = Path(__file__).parent.name


class SwapBack(Model):
    def load(self):
        time.sleep(2)
        self.awake, self.wakes = True, 0

    def sleep(self):
        self.awake = False

    def wake(self):
        self.awake = True
        self.wakes += 1

    def predict(self, job):
        assert self.awake, "a job came while the model was asleep"
        return f"{job.text()} on {VERSION} after {self.wakes} wakes"
