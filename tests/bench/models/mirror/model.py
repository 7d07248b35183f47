"""Gives its input back as its output, without holding it in memory."""

import shutil

from shepherd.runner import Model


class Mirror(Model):
    def predict(self, job):
        shutil.copyfile(job.inputs / "input", job.outputs / "output")
