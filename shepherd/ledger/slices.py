"""Work on many rows. Its intent is committed first; then any node carries it out, a slice in each commit.

A slice and the record of how far it got are one transaction, and transactions take turns. So nobody holds an
intent, and after a crash there is nothing to repair.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple, NoReturn

from shepherd.errors import Unavailable
from shepherd.ledger.database import Connection, Topic, Transact
from shepherd.ledger.rows import COLUMNS, Row
from shepherd.signals import wait_at_most

logger = logging.getLogger(__name__)

FILES_PER_JOB = 16
"""So many rows of files take as much of a commit's allowance as one job."""
_LEAST_COST = 4
_LOOK_EVERY = 1.0
_LONGEST_DELAY = 60.0
# One that is further off was put off before the clock stepped back.
_DUE = f"(due_at <= ledger_clock() OR due_at > ledger_clock() + {_LONGEST_DELAY})"


class Kind(StrEnum):
    MOVE = "move"
    """Queued jobs leave a version that their alias has left."""
    FAIL = "fail"
    """The queue of a version that cannot run fails."""
    FOLLOW = "follow"
    """The jobs that come after one which has ended are released, or fail."""
    PURGE = "purge"
    """A deleted job's rows go."""
    CANCEL = "cancel"
    """An owner's or a model's jobs are cancelled."""
    FEED = "feed"
    """A group queues more items than one commit could."""
    STOP = "stop"
    """A group's jobs are cancelled."""


class Intent(NamedTuple):
    kind: Kind
    subject: str


class More(NamedTuple):
    """What a step returns until its work is done."""

    progress: Any = None
    delay: float = 0
    """Seconds until there is more to do, up to a minute."""


Step = Callable[[Connection, str, Any], More | None]
"""Does one slice, given the subject and the progress. It takes what it spends from `db.allowance`."""


def intend(db: Connection, intent: Intent, progress: Any = None, pauses: str | None = None) -> None:
    """If it is under way already, it begins again."""
    db.execute(
        "INSERT INTO intents VALUES (?, ?, ?, ?, ledger_clock()) ON CONFLICT (kind, subject) "
        "DO UPDATE SET progress = excluded.progress, due_at = excluded.due_at",
        [intent.kind.value, intent.subject, json.dumps(progress), pauses],
    )
    db.intended = True


def take(db: Connection, clauses: str, parameters: Sequence[Any]) -> tuple[list[Row], bool]:
    """As many of the jobs `WHERE clauses` as the commit can afford, at least one; and whether more remain."""
    found = db.execute(
        f"SELECT (SELECT max(position) FROM files WHERE job = key AND role = 'input'), {COLUMNS} "
        f"FROM jobs WHERE {clauses} LIMIT ?",
        [*parameters, max(db.allowance, 1) + 1],
    ).fetchall()
    taken: list[Row] = []
    for inputs, *row in found:
        if taken and db.allowance <= 0:
            break
        db.allowance -= 1 + (inputs or 0) // FILES_PER_JOB
        taken.append(row)
    return taken, len(taken) < len(found)


def advance(db: Connection, intent: Intent, step: Step) -> bool:
    """Do a slice, if the commit can still afford one. Say whether there is more to do right now."""
    name, where = [intent.kind.value, intent.subject], "WHERE kind = ? AND subject = ?"
    if db.allowance <= 0:
        return True
    if (found := db.execute(f"SELECT progress, pauses FROM intents {where}", name).fetchone()) is None:
        return False
    more = step(db, intent.subject, json.loads(found[0]))
    db.allowance -= _LEAST_COST
    if more is None:
        db.execute(f"DELETE FROM intents {where}", name)
        if found[1] is not None:
            db.announce(Topic.QUEUE)
        return False
    db.execute(
        f"UPDATE intents SET progress = ?, due_at = ledger_clock() + ? {where}",
        [json.dumps(more.progress), min(more.delay, _LONGEST_DELAY), *name],
    )
    return not more.delay


class Slices:
    """Carries out all intents in turn, so that a long one holds up no other."""

    def __init__(
        self,
        steps: Mapping[Kind, Step],
        read: Transact,
        write: Transact,
        intended: asyncio.Event,
    ) -> None:
        self._steps = steps
        self._read = read
        self._write = write
        self._intended = intended

    async def finish(self, intent: Intent) -> None:
        """Return when it is done, or has to wait for something. It goes on if the caller does not."""
        while await self._write(partial(advance, intent=intent, step=self._steps[intent.kind])):
            pass

    async def run(self, shared: bool) -> NoReturn:
        """In a `shared` ledger, another node may leave intents behind at any time."""
        while True:
            self._intended.clear()
            waiting = True
            with suppress(Unavailable):
                due, waiting = await self._read(_due)
                if due:
                    await asyncio.gather(*map(self._advance, due))
                    continue
            await wait_at_most(self._intended, _LOOK_EVERY if waiting or shared else None)

    async def _advance(self, intent: Intent) -> None:
        try:
            await self._write(partial(advance, intent=intent, step=self._steps[intent.kind]))
        except Unavailable:
            raise
        except Exception:  # Ending the node would not help: the intent would be there at its next start.
            logger.exception("The ledger could not %s %s, and will try again.", *intent)
            await self._write(partial(advance, intent=intent, step=_put_off))


def _due(db: Connection) -> tuple[list[Intent], bool]:
    """Those that have waited longest; and whether there are any at all."""
    if not db.execute("SELECT 1 FROM intents LIMIT 1").fetchone():
        return [], False
    found = db.execute(f"SELECT kind, subject FROM intents WHERE {_DUE} ORDER BY due_at LIMIT 64")
    return [Intent(Kind(kind), subject) for kind, subject in found], True


def _put_off(db: Connection, subject: str, progress: Any) -> More:
    return More(progress, _LONGEST_DELAY)
