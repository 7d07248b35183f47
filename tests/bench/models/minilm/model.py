"""Sentence embeddings, in batches."""

from encoder import Encoder

from shepherd.runner import Model


class MiniLM(Model):
    max_batch = 32

    def load(self):
        self.encoder = Encoder()

    def predict_batch(self, jobs):
        return self.encoder.answer([job.json() for job in jobs])
