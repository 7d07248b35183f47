"""Says which team a support ticket is for. It serves only from a snapshot in which `train.py` has run."""

import json
from pathlib import Path

from classifier import probabilities, stems

from shepherd.runner import BadInput, Job, Model


class Tickets(Model):
    def load(self) -> None:
        if not Path("weights.json").exists():
            raise RuntimeError("This version is untrained. Run train.py as a task, and serve its snapshot.")
        self.weights = json.loads(Path("weights.json").read_text())

    def predict(self, job: Job) -> dict[str, object]:
        if not (features := stems(job.text())):
            raise BadInput("The ticket has no words. Send a sentence or two.")
        chances = probabilities(self.weights, features)
        team = max(chances, key=chances.__getitem__)
        return {"team": team, "confidence": round(chances[team], 2)}
