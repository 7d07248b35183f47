"""Accepts a classic job, which may take the place of an earlier run, and may have failed already."""

from collections.abc import Sequence

from shepherd.jobs import Job
from shepherd.ledger import chains, deletion, queue
from shepherd.ledger.database import Connection
from shepherd.ledger.ledger import Ledger


async def accept(ledger: Ledger, chain: Sequence[Job], earlier: Job | None, limit: int) -> bool | None:
    """One transaction, so that the id always names one run or the other. It answers as `Ledger.accept`."""

    def work(db: Connection) -> bool | None:
        if not queue.has_room(db, len(chain), limit, chain[-1].owner):
            return None
        if earlier is not None:
            deletion.delete(db, [earlier.key])
        return chains.insert(db, chain)

    accepted = await ledger.writer.write(work)
    if accepted and chain[-1].state.final:
        ledger.writer.tell_of(chain[-1:])
    return accepted
