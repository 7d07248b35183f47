"""Answers with the JSON that it was sent."""

from shepherd.runner import Model


class Noop(Model):
    def predict(self, job):
        return job.json()
