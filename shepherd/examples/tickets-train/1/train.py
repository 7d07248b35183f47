"""Trains on what `tickets-tidy` made, as a task, and leaves the weights beside `model.py`.

Parameters: `epochs`, `rate`, and `pause`, the seconds to rest after each epoch, for those who watch.
"""

import json
import math
import os
import random
import time
from pathlib import Path

from classifier import Weights, learn, probabilities, stems
from events import EventFile

JOB = Path(os.environ.get("SHEPHERD_WORKDIR", "/job"))

Tickets = list[tuple[list[str], str]]


def read(part: str) -> Tickets:
    rows = json.loads((JOB / "in" / f"{part}.json").read_text())
    return [(stems(row["text"]), row["team"]) for row in rows]


def measure(weights: Weights, tickets: Tickets) -> tuple[float, float]:
    """The mean cross-entropy, and the accuracy."""
    loss = right = 0.0
    for features, team in tickets:
        chances = probabilities(weights, features)
        loss -= math.log(max(chances[team], 1e-12))
        right += max(chances, key=chances.__getitem__) == team
    return loss / len(tickets), right / len(tickets)


def plot(losses: dict[str, list[float]]) -> None:
    series = [{"label": part, "x": list(range(1, len(y) + 1)), "y": y} for part, y in losses.items()]
    graph = {"name": "Loss", "x_axis": "epoch", "y_axis": "cross-entropy", "series": series}
    (JOB / "graphs.json").write_text(json.dumps([graph]))


def train(epochs: int = 30, rate: float = 0.05, pause: float = 0) -> None:
    data = {part: read(part) for part in ("train", "valid")}
    weights: Weights = {team: {} for _, team in data["train"]}
    losses: dict[str, list[float]] = {part: [] for part in data}
    boards = {part: EventFile(JOB / "out" / "logs" / part) for part in data}
    order = random.Random(0)

    for epoch in range(1, epochs + 1):
        for features, team in order.sample(data["train"], len(data["train"])):
            learn(weights, features, team, rate)
        for part, tickets in data.items():
            loss, accuracy = measure(weights, tickets)
            losses[part].append(loss)
            boards[part].add(epoch, loss=loss, accuracy=accuracy)
        plot(losses)
        print(f"epoch {epoch}: train loss {losses['train'][-1]:.3f}, valid loss {losses['valid'][-1]:.3f}")
        time.sleep(pause)

    # The job's folder is a mount, which a snapshot leaves out.
    Path(__file__).with_name("weights.json").write_text(json.dumps(weights))
    loss, accuracy = measure(weights, data["valid"])
    (JOB / "loss.json").write_text(json.dumps({"loss": round(loss, 3), "accuracy": round(accuracy, 3)}))


if __name__ == "__main__":
    train(**json.loads((JOB / "params.json").read_text()))
