"""Slow to load and quick to run. Its answer names the version that gave it."""

import time
from pathlib import Path

from shepherd.runner import Model

VERSION = Path(__file__).parent.name


class Swaps(Model):
    def load(self):
        time.sleep(1)

    def predict(self, job):
        time.sleep(0.02)
        return f"{job.text()} on {VERSION}"
