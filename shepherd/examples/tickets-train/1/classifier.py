"""Softmax regression on the stems of a text's words."""

import math
import re

Weights = dict[str, dict[str, float]]
"""By team, and then by stem."""


def stems(text: str) -> list[str]:
    """Five letters are enough to match `charge` with `charged`, and `deliver` with `delivery`."""
    return sorted({word[:5] for word in re.findall(r"\w{3,}", text.lower())})


def probabilities(weights: Weights, features: list[str]) -> dict[str, float]:
    scores = {team: sum(row.get(stem, 0.0) for stem in features) for team, row in weights.items()}
    top = max(scores.values())
    odds = {team: math.exp(score - top) for team, score in scores.items()}
    total = sum(odds.values())
    return {team: each / total for team, each in odds.items()}


def learn(weights: Weights, features: list[str], answer: str, rate: float) -> None:
    """Take one step down the cross-entropy's gradient."""
    for team, probability in probabilities(weights, features).items():
        for stem in features:
            weights[team][stem] = weights[team].get(stem, 0.0) + rate * ((team == answer) - probability)
