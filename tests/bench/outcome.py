"""What a workload found: its figures, and the targets that they are held to."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    samples: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Target:
    """A bound on the ratio of two figures."""

    ours: Figure
    reference: Figure
    relation: Literal[">=", "<="]
    bound: float
    beyond: bool = False
    """A goal that is shown, but not promised."""

    @property
    def ratio(self) -> float:
        return self.ours.median / self.reference.median

    @property
    def met(self) -> bool:
        return self.ratio >= self.bound if self.relation == ">=" else self.ratio <= self.bound


@dataclass(frozen=True)
class Outcome:
    figures: Sequence[Figure] = ()
    targets: Sequence[Target] = ()
    skipped: str | None = None
    """Why it does not apply to this machine."""
    failure: str | None = None
    summary: str = ""
    seconds: float = 0


def ratio(ours: Figure, reference: Figure, name: str | None = None) -> Figure:
    """A ratio that is worth knowing, but has no target."""
    return Figure(name or f"{ours.name} / {reference.name}", "x", [ours.median / reference.median])
