"""The SQL that gives a group its items, and that closes, stops, retries and deletes it.

Each function is given the group as the transaction has just read it. One that returns a bool says whether
the group's state allowed the change.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from shepherd import clock
from shepherd.groups import MOST_ITEMS, SHOWN, Group, GroupState, Intake, Item, Stop
from shepherd.jobs import Job, State, Target
from shepherd.ledger import chains, control, deletion, lookup, slices
from shepherd.ledger.database import AT_ONCE, Connection
from shepherd.ledger.deletion import Deleted
from shepherd.ledger.groups import cursor, records
from shepherd.ledger.slices import Intent, Kind, More

Routes = Mapping[str, tuple[Target, ...]]
_PAGES_AT_ONCE = 16


class Refusal(Enum):
    CLOSED = auto()
    TOO_MANY = auto()
    QUEUE_FULL = auto()


def store_pages(db: Connection, group: Group, pages: Sequence[Sequence[Item]]) -> bool:
    """A part of a list that is arriving."""
    if arriving := group.state is GroupState.ARRIVING:
        for items in pages:
            group = records.add_items(db, group, items)
        records.save(db, group.touched(clock.now()))
    return arriving


def start(db: Connection, group: Group, items: Sequence[Item]) -> Group | None:
    """Give it its id and its last items, and let it run. Return the group that has the id, perhaps another.

    None if the pages that it had stored have been given up.
    """
    if holder := records.by_id(db, group.id):
        return holder
    if group.listed:
        if (stored := records.by_key(db, group.key)) is None or stored.state is not GroupState.ARRIVING:
            return None
        db.execute("DELETE FROM job_groups WHERE key = ?", [group.key])
    group = records.add_items(db, group, items)._replace(state=GroupState.RUNNING).touched(clock.now())
    records.insert(db, group)
    cursor.change(db, group)
    return group


def extend(db: Connection, group: Group, items: Sequence[Item], since: str, until: str | None) -> bool:
    """Add what a listing found between two bookmarks, unless another node has. No `until` ends it."""
    if listing := is_listing(group) and group.bookmark == since:
        intake = Intake.CLOSED if until is None else Intake.LISTING
        cursor.change(db, records.add_items(db, group, items)._replace(bookmark=until or "", intake=intake))
    return listing


def fail(db: Connection, group: Group, error: str) -> bool:
    """The rest of its list cannot be read. The items that were listed still run."""
    if listing := is_listing(group):
        cursor.change(db, group._replace(error=error))
    return listing


def is_listing(group: Group) -> bool:
    return group.intake is Intake.LISTING and not (group.final or group.stopped or group.error)


def add(db: Connection, group: Group, chain: Sequence[Job], model: str, limit: int) -> Job | Refusal:
    """Add an item, which is the last of the jobs. Return it, or else the job that has its name or id."""
    item, number = chain[-1], group.listed + 1
    name = item.name or str(number)
    named = "SELECT id FROM jobs WHERE group_id = ? AND item_name = ? AND fingerprint IS NOT NULL"
    taken = db.execute(named, [group.id, name]).fetchone()
    if earlier := lookup.find(db, taken[0] if taken else item.id):
        return earlier
    if group.intake is not Intake.OPEN:
        return Refusal.CLOSED
    if number > MOST_ITEMS:
        return Refusal.TOO_MANY
    route = group.template.routes.get(model)
    if route is None or len(route) != len(chain):
        route = tuple(job.target for job in chain)
        _save_routes(db, group, {model: route})
    chain = [
        job._replace(
            target=target,
            alias=None,
            owner=group.owner,
            group=group.id,
            name=name if job is item else None,
            number=number,
        )
        for job, target in zip(chain, route, strict=True)
    ]
    if not chains.insert(db, chain, limit):
        return Refusal.QUEUE_FULL
    cursor.change(db, group._replace(listed=number, made=number).touched(clock.now()))
    return chain[-1]


def close(db: Connection, group: Group) -> bool:
    if group.intake is Intake.OPEN:
        cursor.change(db, group._replace(intake=Intake.CLOSED).touched(clock.now()))
    return group.intake is not Intake.LISTING


def stop(db: Connection, group: Group, why: Stop = Stop.CANCELLED) -> bool:
    """Its jobs are cancelled in slices. The rest of its list stays as it is, and counts as cancelled."""
    if running := group.state is GroupState.RUNNING:
        intake = Intake.CLOSED if group.intake is Intake.OPEN else group.intake
        cursor.change(db, group._replace(stopped=why, intake=intake, retry_after=None, due_at=None))
        slices.intend(db, Intent(Kind.STOP, group.id))
    return running


def cancel_items(db: Connection, group_id: str, progress: None) -> More | None:
    if (group := records.by_id(db, group_id)) is None or not group.stopped:
        return None
    return More() if _cancel_some(db, group) else None


def retry(db: Connection, group: Group, routes: Routes) -> None:
    """A group that a user wants again no longer expires."""
    if group.state in SHOWN and (group.failed or group.cancelled or group.stopped or group.error):
        _save_routes(db, group, routes)
        cursor.change(db, group._replace(stopped=Stop.NONE, error=None, retry_after=0, expires_at=None))


def delete(db: Connection, group: Group, before: float) -> bool:
    """If it had ended by then. From now on no request finds it; `purge` does the rest."""
    if ended := group.finished_at is not None and group.finished_at < before:
        records.save(db, group._replace(state=GroupState.DELETED))
    return ended


def give_up(db: Connection, group: Group) -> bool:
    """Delete it if its list is still arriving."""
    if arriving := group.state is GroupState.ARRIVING:
        records.save(db, group._replace(state=GroupState.DELETED, due_at=None))
    return arriving


def purge(db: Connection, group: Group) -> list[Deleted]:
    """A slice of what is left of a deleted group; with the last one, the group itself."""
    if group.state is not GroupState.DELETED or _cancel_some(db, group):  # A job may have been retried since.
        return []
    first = "SELECT key FROM jobs WHERE group_id = ? ORDER BY item_number LIMIT ?"
    if keys := [key for (key,) in db.execute(first, [group.id, AT_ONCE])]:
        return deletion.delete(db, keys, items=True)
    pages = "SELECT last FROM group_pages WHERE group_key = ? ORDER BY last LIMIT ?"
    if found := db.execute(pages, [group.key, _PAGES_AT_ONCE]).fetchall():
        db.execute("DELETE FROM group_pages WHERE group_key = ? AND last <= ?", [group.key, found[-1][0]])
        return []
    db.execute("DELETE FROM job_groups WHERE key = ?", [group.key])
    return [Deleted(group.key, group.id, {group.key})]


def time_out(db: Connection, group: Group, now: float) -> None:
    if group.due_at is None or group.due_at > now:
        return
    if group.state is GroupState.ARRIVING:
        give_up(db, group)
    elif group.expires_at is not None and group.expires_at <= now:
        stop(db, group, Stop.EXPIRED)
    elif group.intake is Intake.OPEN:
        close(db, group)
    else:
        records.save(db, group.touched(now))


def _cancel_some(db: Connection, group: Group) -> bool:
    """Say whether more may be left."""
    jobs, last = cursor.jobs_in(
        db, group.id, (State.QUEUED, State.RUNNING), 0, max(db.allowance, 1), files=True
    )
    control.cancel_jobs(db, jobs)
    return last is not None


def _save_routes(db: Connection, group: Group, routes: Routes) -> None:
    template = group.template._replace(routes={**group.template.routes, **routes})
    records.save_template(db, group._replace(template=template))
