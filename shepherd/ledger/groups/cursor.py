"""What follows, in the same commit, from a change to a group or its jobs: new counts, more jobs, its end.

A group that has items left always has a job in the queue, and the commit that takes one queues more. So
nobody holds a group, nothing polls it, and after a crash there is nothing to repair.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from shepherd import clock
from shepherd.groups import Group
from shepherd.jobs import File, Job, State, Step, make_chain
from shepherd.ledger import control, lookup, notices, queue, rows, slices
from shepherd.ledger.database import AT_ONCE, Connection, Topic
from shepherd.ledger.groups import records
from shepherd.ledger.slices import Intent, Kind
from shepherd.names import new_key

WINDOW = 2048
"""How many of its items a group keeps in the queue."""
_LONGEST_CHAIN = 16
"""More than the jobs that one item can be."""


def signal_of(group_id: str) -> str:
    """The name under which its end is told, among those of jobs."""
    return f"group/{group_id}"


def change(db: Connection, group: Group) -> None:
    """Write it, and have the commit draw the consequences."""
    records.save(db, group)
    db.tallies.setdefault(group.id, Counter())


def settle(db: Connection) -> None:
    for group_id in list(db.tallies):
        if (before := records.by_id(db, group_id)) is None:
            del db.tallies[group_id]
            continue
        group = _counted(db, before)
        if group.has_more and (wanted := _wanted(db, group)):
            if db.allowance > 0:
                more = _make if group.retry_after is None else _retry
                group = _counted(db, more(db, group, min(wanted, AT_ONCE)))
            if group.has_more and _wanted(db, group):
                slices.intend(db, Intent(Kind.FEED, group.id))
        records.save(db, group := group.settled(clock.now()))
        if group.final and not before.final:
            notices.post_group(db, group)
            db.announce(Topic.FINAL, [signal_of(group.id)])
            db.ended_groups.append(signal_of(group.id))


def feed(db: Connection, group_id: str, progress: None) -> None:
    """The commit's end does the work, and intends it again if there is more."""
    db.tallies.setdefault(group_id, Counter())


def jobs_in(
    db: Connection, group_id: str, states: Sequence[State], after: int, limit: int, *, files: bool = False
) -> tuple[list[Job], int | None]:
    """The jobs in those states, but `done`, of up to so many items; and the last item, if more may follow.

    An item comes with its pre-processing.
    """
    select = (
        "SELECT item_number, key FROM jobs WHERE group_id = ? AND state = ? AND state <> 'done' "
        "AND item_number > ? ORDER BY item_number LIMIT ?"
    )
    enough = limit + _LONGEST_CHAIN
    found = sorted(
        row for state in states for row in db.execute(select, [group_id, str(state), after, enough])
    )
    last = found[limit - 1][0] if len(found) >= limit else None
    keys = [key for number, key in found if last is None or number <= last]
    db.allowance -= len(keys)
    return lookup.by_keys(db, keys, files=files), last


def _counted(db: Connection, group: Group) -> Group:
    changes = db.tallies.pop(group.id, Counter())
    return group._replace(**{str(state): getattr(group, state) + count for state, count in changes.items()})


def _wanted(db: Connection, group: Group) -> int:
    """How many items to queue now. It waits until that is worth a commit's while."""
    if group.queued > WINDOW - AT_ONCE:
        return 0
    limits = queue.fullness(db, group.template.queue_limit, group.owner)
    room = min((most + 1) // 2 - queued for queued, most in limits)  # The rest is for single jobs.
    return max(min(WINDOW - group.queued, room), 0 if group.queued else 1)


def _retry(db: Connection, group: Group, limit: int) -> Group:
    """Each goes to the image that its version had when the retry was asked for."""
    jobs, last = jobs_in(db, group.id, (State.FAILED, State.CANCELLED), group.retry_after or 0, limit)
    digests = {target[:2]: target.digest for route in group.template.routes.values() for target in route}
    now = clock.now()
    control.requeue(
        db, jobs, [job.retried(digests.get(job.target[:2], job.target.digest), now) for job in jobs]
    )
    return group._replace(retry_after=last)


def _make(db: Connection, group: Group, limit: int) -> Group:
    items = records.items_after(db, group, group.made)
    made = group.made + min(limit, len(items))
    jobs = list(_jobs(group, items[:limit]))
    queue.insert(db, jobs)
    db.allowance -= len(jobs)
    db.execute("DELETE FROM group_pages WHERE group_key = ? AND last = ?", [group.key, made])
    return group._replace(made=made)


def _jobs(group: Group, items: Sequence[rows.Row]) -> Iterator[Job]:
    """They name no alias, so that neither a rollback nor a canary splits a group between versions."""
    template, inputs = group.template, tuple[File, ...]()
    for number, (name, content_type, content, params, model, own) in enumerate(items, group.made + 1):
        if isinstance(content, str):
            inputs = (File("input", len(data := content.encode()), content_type, None, data),)
        else:
            inputs = (File("input", content[1], content_type, content[0]),) if content else ()
        *steps, target = template.routes[model or template.model or ""]
        job = Job(
            key := new_key(),
            key,
            target,
            group.created_at,
            inputs,
            params or template.params,
            template.priority,
            template.pin,
            template.timeout,
            owner=group.owner,
            options=template.options._replace(**own) if own else template.options,
            group=group.id,
            name=name,
            number=number,
        )
        yield from make_chain(job, list(map(Step, steps))) if steps else (job,)
