"""Tells a text's language from how often it uses each letter.

It learns from the model-written texts in `samples/`. Add a file there to teach it another language.
"""

import math
import unicodedata
from collections import Counter
from pathlib import Path

from shepherd.runner import BadInput, Job, Model

ENOUGH = 10_000  # Characters; more would take longer and not change the answer.


def letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalpha, unicodedata.normalize("NFC", text[:ENOUGH]).lower()))


class Language(Model):
    def load(self) -> None:
        samples = sorted(Path("samples").glob("*.txt"))
        self.counts = {path.stem: letters(path.read_text(encoding="utf-8")) for path in samples}
        self.alphabet = set().union(*self.counts.values())

    def predict(self, job: Job) -> dict[str, object]:
        found = letters(job.text())
        if not found:
            raise BadInput("The text has no letters, so it has no language. Send a sentence or two.")
        scores = {language: self.score(found, counts) for language, counts in self.counts.items()}
        best = max(scores, key=scores.__getitem__)
        confidence = 1 / sum(math.exp(score - scores[best]) for score in scores.values())
        return {"language": best, "confidence": round(confidence, 2)}

    def score(self, found: Counter[str], counts: Counter[str]) -> float:
        """The text's log-likelihood. Adding one keeps a letter that a sample lacks from ruling it out."""
        total = sum(counts.values()) + len(self.alphabet)
        return sum(found[letter] * math.log((counts[letter] + 1) / total) for letter in self.alphabet)
