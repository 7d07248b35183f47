"""Embeds a list of sentences, and says when it began and ended. Asleep, it gives up its session."""

import os
import sys
import time

from shepherd.runner import Model


class OnDevice(Model):
    def load(self):
        if packages := os.environ["GPU_PACKAGES"]:
            sys.path.insert(0, packages)
            import onnxruntime

            onnxruntime.preload_dlls()
        self.wake()

    def sleep(self):
        self.encoder = None

    def wake(self):
        from encoder import Encoder  # Only now is it known which build of ONNX Runtime it should find.

        provider = "CUDAExecutionProvider" if os.environ["GPU_PACKAGES"] else "CPUExecutionProvider"
        self.encoder = Encoder(provider=provider)

    def predict(self, job):
        start = time.monotonic()
        answers = self.encoder.answer([[sentence] for sentence in job.json()])
        return {"first": answers[0][1], "start": start, "end": time.monotonic()}
