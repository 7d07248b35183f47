"""What the callers were told, kept small enough for a million jobs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.chaos.orders import Order

FINAL = ("done", "failed", "cancelled")


class Sighting(NamedTuple):
    """What one reply said of a job. What it did not say is None."""

    job: str
    state: str
    target: str
    attempts: int | None = None
    error: str | None = None
    created_at: str | None = None
    finished_at: str | None = None
    size: int | None = None
    """Of the output named `output`."""
    nonce: str | None = None

    @classmethod
    def of(cls, document):
        return cls(
            document["id"],
            document["state"],
            f"{document['model']}:{document['version']}",
            document["attempts"],
            document["error"] and document["error"]["kind"],
            document["created_at"],
            document["finished_at"],
            next((file["size"] for file in document["outputs"] if file["name"] == "output"), None),
        )


class Answer(NamedTuple):
    """To a cancel or a retry."""

    status: int
    in_doubt: bool
    """An earlier copy of the request got no clear answer, and may have taken effect."""


@dataclass(slots=True)
class Story:
    """All that one order's caller saw, in order."""

    order: Order
    job: str | None = None
    doubts: int = 0
    """Submissions that got no clear answer. Without an own id, each may have made a job."""
    creations: int = 0
    """Replies that said that the job was new."""
    sightings: list[Sighting] = field(default_factory=list)
    cancel: Answer | None = None
    cancelled_at: int = 0
    """How many sightings came before the cancel's answer."""
    retry: Answer | None = None
    retried_at: int = 0
    """How many sightings came before the retry's answer."""


class Record:
    def __init__(self):
        self.stories: dict[int, Story] = {}
        self.glimpses: list[tuple[int, Sighting]] = []
        """By order: what others than its caller saw, at no known point of its story."""
        self.bulks = []
        self.counts = Counter()
        self.longest_wait = 0.0
        self.violations = defaultdict(list)

    def violate(self, rule, detail):
        self.violations[rule].append(detail)
