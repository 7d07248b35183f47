"""Who has used what."""

from collections.abc import Sequence
from dataclasses import dataclass

from shepherd import clock
from shepherd.documents import Document, timestamp
from shepherd.errors import Malformed
from shepherd.ledger import Ledger
from shepherd.ledger.usage import BY, Total

__all__ = ["BY", "Usage"]

USUAL_SPAN = 7 * 86400.0
MOST_ROWS = 20_000


@dataclass(frozen=True)
class Usage:
    ledger: Ledger

    async def report(
        self,
        since: float | None,
        until: float | None,
        by: Sequence[str],
        owner: str | None,
        model: str | None,
    ) -> list[Document]:
        until = clock.now() if until is None else until
        since = until - USUAL_SPAN if since is None else since
        totals = await self.ledger.usage(since, until, by, owner, model, MOST_ROWS + 1)
        if len(totals) > MOST_ROWS:
            raise Malformed(
                f"That is more than {MOST_ROWS:,} rows. Shorten the span, or divide it `by` less."
            )
        return [_document(total) for total in totals]


def _document(total: Total) -> Document:
    fields = total._asdict() | {"sheep_seconds": round(total.sheep_seconds, 6)}
    times = {name: timestamp(fields.pop(name)) for name in ("day", "hour")}
    return {name: time for name, time in times.items() if time} | fields
