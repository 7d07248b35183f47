"""The SQL that reads how a group's items ended, a page at a time and in the list's order."""

import json
from typing import NamedTuple

from shepherd.jobs import State
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.groups import records
from shepherd.ledger.lookup import FEW_FILES

SMALL = 64 * 1024
"""The largest output that comes with its item."""
_LONGEST_CAUSE = 2048


class Result(NamedTuple):
    name: str
    job: str | None
    """None for an item that was cancelled before it had a job."""
    state: str
    error_kind: str | None = None
    error_message: str | None = None
    size: int | None = None
    """Of the output that is named `output`, if there is one; and likewise the fields below."""
    content_type: str | None = None
    key: str | None = None
    data: bytes | None = None
    """If it is small, and in the ledger."""
    options: str | None = None
    """As JSON. An item without a job has only its own."""


class Page(NamedTuple):
    results: list[Result]
    last: int | None
    """The number of the item after which the next page begins. None at the end."""


def page(db: Connection, key: str, state: State | None, after: int) -> Page | None:
    """None if the group is gone. A page may be empty, and still not be the last."""
    if (group := records.by_key(db, key)) is None or group.state == "deleted":
        return None
    if after >= group.made:
        cancelled = group.stopped and state in (None, State.CANCELLED)
        items = records.items_after(db, group, after) if cancelled else []
        return Page(
            [Result(item[0], None, "cancelled", options=json.dumps(item[5] or {})) for item in items],
            after + len(items) if items else None,
        )
    if state is None or state is State.DONE:
        last = min(after + AT_ONCE, group.made)
        final = "state || '' = 'done'" if state else "finished_at IS NOT NULL"
        which, limit = f"{final} AND item_number <= ?", [last]
    else:  # These may be few and far between, and have an index of their own.
        last, which, limit = group.made, f"state = '{state}' AND state <> 'done'", []
    rows = db.execute(
        f"""
        SELECT item_name, id, state, error_kind, substr(error_message, 1, {_LONGEST_CAUSE}),
            size, content_type, storage_key, CASE WHEN size <= {SMALL} THEN data END, options, item_number
        FROM jobs LEFT JOIN files
            ON job = key AND role = 'output' AND position < {FEW_FILES} AND name = 'output'
        WHERE group_id = ? AND item_number > ? AND item_name IS NOT NULL AND {which}
        ORDER BY item_number LIMIT {AT_ONCE}
        """,
        [group.id, after, *limit],
    ).fetchall()
    return Page([Result._make(row[:-1]) for row in rows], rows[-1][-1] if len(rows) == AT_ONCE else last)
