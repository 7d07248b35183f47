"""Tells a text's language by naive Bayes over runs of one to four characters.

Version 1 counts single letters. Runs also catch endings and short words, which tell related languages apart.
It learns from the model-written texts in `samples/`. Add a file there to teach it another language.
"""

import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

from shepherd.runner import BadInput, Job, Model

ENOUGH = 10_000  # Characters; more would take longer and not change the answer.
LONGEST = 4
SMOOTHING = 0.5


def runs(text: str) -> Counter[str]:
    words = re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", text[:ENOUGH]).lower())
    return Counter(
        word[start : start + length]
        for word in (f" {word} " for word in words)
        for length in range(1, LONGEST + 1)
        for start in range(len(word) - length + 1)
        if word[start : start + length] != " "
    )


class Language(Model):
    def load(self) -> None:
        samples = sorted(Path("samples").glob("*.txt"))
        self.counts = {path.stem: runs(path.read_text(encoding="utf-8")) for path in samples}
        self.known = set().union(*self.counts.values())

    def predict(self, job: Job) -> dict[str, object]:
        found = runs(job.text())
        if not found:
            raise BadInput("The text has no letters, so it has no language. Send a sentence or two.")
        scores = {language: self.score(found, counts) for language, counts in self.counts.items()}
        best = max(scores, key=scores.__getitem__)
        confidence = 1 / sum(math.exp(score - scores[best]) for score in scores.values())
        return {"language": best, "confidence": round(confidence, 2)}

    def score(self, found: Counter[str], counts: Counter[str]) -> float:
        """The text's log-likelihood, scaled down because runs overlap and so repeat the same evidence."""
        total = sum(counts.values()) + SMOOTHING * len(self.known)
        seen = found.keys() & self.known
        return sum(found[run] * math.log((counts[run] + SMOOTHING) / total) for run in seen) / LONGEST
