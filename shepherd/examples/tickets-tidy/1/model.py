"""Turns a CSV file of support tickets, with the columns `team` and `text`, into a data set to train on.

`../tickets.csv` is a sample: model-written and model-labelled, with a few rows to clean up.
"""

import csv
import io
import json
from collections import defaultdict

from shepherd.runner import BadInput, Job, Model

HOLD_OUT = 5  # Every fifth ticket of each team is kept for validation.


class Tidy(Model):
    def predict(self, job: Job) -> dict[str, int]:
        reader = csv.DictReader(io.StringIO(job.text(), newline=""), restval="")
        try:
            rows = list(reader)
        except csv.Error as error:
            raise BadInput(f"Line {reader.line_num} is not CSV: {error}.") from None
        if not {"team", "text"} <= set(reader.fieldnames or ()):
            raise BadInput(
                "The file must be CSV, and its first line must name the columns `team` and `text`."
            )

        by_team: dict[str, list[str]] = defaultdict(list)
        seen = set()
        for row in rows:
            team, text = row["team"].strip().lower(), " ".join(row["text"].lower().split())
            # A repeat on both sides of the split would flatter the validation score.
            if team and text and text not in seen:
                seen.add(text)
                by_team[team].append(text)
        if len(by_team) < 2 or min(map(len, by_team.values())) < HOLD_OUT:
            raise BadInput(
                f"There must be two teams or more, each with {HOLD_OUT} different tickets or more."
            )

        parts: dict[str, list[dict[str, str]]] = {"train": [], "valid": []}
        for team, texts in by_team.items():
            for number, text in enumerate(texts, 1):
                parts["train" if number % HOLD_OUT else "valid"].append({"team": team, "text": text})
        for name, tickets in parts.items():
            (job.outputs / f"{name}.json").write_text(json.dumps(tickets))
        return {**{name: len(tickets) for name, tickets in parts.items()}, "dropped": len(rows) - len(seen)}
